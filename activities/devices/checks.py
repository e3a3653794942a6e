"""Refuses a job at once if a claim that it names asks for what it cannot have."""

from collections import Counter

from activities.context import Context
from muster.errors import InvalidJob
from muster.models.job import Job
from muster.values.base import Json
from scheduler.core.model import claims
from scheduler.core.placement.dra.catalog import NEEDS_EXTRA, has_cel, refusal_of
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.protocol import Mode


async def check_resource_claims(context: Context, job: Job, mode: Mode) -> None:
    """One that does not exist yet is waited for, and checked when it does."""
    sharers = Counter[str]()
    for task in job.tasks:
        for ref in claims.read_claim_refs(job.namespace, task.template.get("spec") or {}):
            field = f"tasks[{task.name}].template.spec.resourceClaims[{ref.name}]"
            if mode is Mode.MUSTER and not has_cel():
                raise InvalidJob(f"{ref.title} {NEEDS_EXTRA}", field=field)
            sharers[ref.key] += task.replicas if ref.shared and not job.sweep else 0
            if mode is Mode.MUSTER and sharers[ref.key] > claims.MOST_CONSUMERS:
                most = f"Kubernetes lets at most {claims.MOST_CONSUMERS} pods share"
                raise InvalidJob(f"{most} {ref.title}", field=field)
            kind = kinds.RESOURCE_CLAIM if ref.shared else kinds.CLAIM_TEMPLATE
            try:
                stored = await context.kube.get(kind, job.namespace, ref.key.partition("/")[2])
            except ApiError as error:
                # A server that is starting says 404 too, but then the watch has listed before.
                if error.code != 404 or context.view.watches[kind].version:
                    raise
                if mode is not Mode.MUSTER:
                    return  # Another scheduler may serve an older version.
                raise InvalidJob(
                    f"this cluster does not serve {kind.api_version}", field=field
                ) from error
            if stored and (refusal := _refusal(context, job.namespace, stored, mode)):
                raise InvalidJob(f"{ref.title} {refusal}", field=field)


def _refusal(context: Context, namespace: str, claim: Json, mode: Mode) -> str | None:
    if mode is Mode.MUSTER:
        return refusal_of(claims.read_claim_spec(claim))
    if claims.wants_admin_access(claim) and not context.tenancy.policy(namespace).privileged:
        return "has adminAccess, which reaches others' devices and needs the policy `privileged`"
    return None
