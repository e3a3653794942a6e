"""Refuses a job at once if a claim that it names asks for what Muster cannot allocate."""

from activities.context import Context
from muster.errors import InvalidJob
from muster.models.job import Job
from scheduler.core.model.claims import read_claim_refs, read_claim_spec
from scheduler.core.placement.dra.catalog import refusal_of
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError


async def check_resource_claims(context: Context, job: Job) -> None:
    """One that does not exist yet is waited for, and checked when it does."""
    for task in job.tasks:
        for ref in read_claim_refs(job.namespace, task.template.get("spec") or {}):
            field = f"tasks[{task.name}].template.spec.resourceClaims[{ref.name}]"
            kind = kinds.RESOURCE_CLAIM if ref.shared else kinds.CLAIM_TEMPLATE
            try:
                stored = await context.kube.get(kind, job.namespace, ref.key.partition("/")[2])
            except ApiError as error:
                # A server that is starting says 404 too, but then the watch has listed before.
                if error.code != 404 or context.view.watches[kind].version:
                    raise
                raise InvalidJob(
                    f"this cluster does not serve {kind.api_version}", field=field
                ) from error
            if stored and (refusal := refusal_of(read_claim_spec(stored))):
                raise InvalidJob(f"{ref.title} {refusal}", field=field)
