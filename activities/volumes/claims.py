"""The volume claims that a job creates. They belong to its name, and outlast each run.

No PodGroup owns them, so nothing that removes a record can take the data along.
"""

from collections.abc import Collection

from activities.rendering.companions import build_claims
from muster.models.job import Job
from muster.values.base import Json
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.live.view import ClusterView
from scheduler.records.pods import JOB_LABEL

_MADE_FOR = "muster.sh/volume-of"


async def create_claims(kube: KubeClient, job: Job) -> None:
    """Create them, or take up those that an earlier run of the name left."""
    missing = []
    for claim in build_claims(job):
        name = claim["metadata"]["name"]
        # A quota is checked before the name, and would refuse to create a claim that exists.
        if (existing := await kube.get(kinds.VOLUME_CLAIM, job.namespace, name)) is None:
            claim["metadata"]["labels"][_MADE_FOR] = job.name
            missing.append(claim)
        elif not _is_of(existing, job.name):
            raise ApiError(422, f"PersistentVolumeClaim {name} exists and is not this job's")
        elif "deletionTimestamp" in existing["metadata"]:
            raise ApiError(429, f"an earlier PersistentVolumeClaim {name} is still being deleted")
        else:
            await set_owner(kube, existing, None)
    for claim in missing[1:]:  # So that a job that is refused leaves none behind.
        await kube.create(kinds.VOLUME_CLAIM, claim, {"dryRun": "All"})
    for claim in missing:
        await kube.create(kinds.VOLUME_CLAIM, claim)


async def claims_of(kube: KubeClient, namespace: str, job: str) -> list[Json]:
    claims, _ = await kube.list(
        kinds.VOLUME_CLAIM, namespace, {"labelSelector": f"{JOB_LABEL}={job}"}
    )
    return [claim for claim in claims if _is_of(claim, job)]


async def set_owner(kube: KubeClient, claim: Json, owner: Json | None) -> None:
    metadata, owners = claim["metadata"], [owner] if owner else None
    if (metadata.get("ownerReferences") or None) != owners:
        labels = {_MADE_FOR: metadata["labels"][JOB_LABEL]}
        change = {"metadata": {"uid": metadata["uid"], "labels": labels, "ownerReferences": owners}}
        await kube.patch(kinds.VOLUME_CLAIM, metadata["namespace"], metadata["name"], change)


async def release_claims(
    kube: KubeClient, namespace: str, job: str, doomed: Collection[str] | None
) -> int:
    """Delete the `doomed` claims (None is all), and make the rest outlive the job's record.

    Returns how many it deleted.
    """
    deleted = 0
    for claim in await claims_of(kube, namespace, job):
        metadata = claim["metadata"]
        if doomed is None or metadata["name"] in doomed:
            await kube.delete(kinds.VOLUME_CLAIM, namespace, metadata["name"], metadata["uid"])
            deleted += 1
        elif _owned_by_record(claim, job):
            await set_owner(kube, claim, None)
    return deleted


def changed_claim_warnings(view: ClusterView, job: Job) -> list[str]:
    """A claim's spec is fixed once it exists, so a later run cannot have its own."""
    warnings = []
    for claim in build_claims(job):
        name = claim["metadata"]["name"]
        kept = view.objects[kinds.VOLUME_CLAIM].get(f"{job.namespace}/{name}")
        if kept and _is_of(kept, job.name) and not claim["spec"].items() <= kept["spec"].items():
            warnings.append(
                f"volumes: claim {name} is kept from an earlier run, with that run's spec; "
                "`muster delete` removes the job and its claims"
            )
    return warnings


def _is_of(claim: Json, job: str) -> bool:
    labels = claim["metadata"].get("labels") or {}
    return labels.get(_MADE_FOR) == job or _owned_by_record(claim, job)


def _owned_by_record(claim: Json, job: str) -> bool:
    """As the first release made them."""
    owners = claim["metadata"].get("ownerReferences") or ()
    return any((owner["kind"], owner["name"]) == ("PodGroup", job) for owner in owners)
