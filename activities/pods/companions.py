"""Creates the Services, NetworkPolicies, Secrets, ConfigMaps and claims that a job's pods need."""

from activities.pods.claims import create_claims
from activities.rendering import build_companions
from muster.models.job import Job
from muster.values.base import Json
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError, exceeds_quota
from scheduler.kube.kinds import Kind
from scheduler.records.record import JobRecord

KINDS = {
    kind.name: kind
    for kind in (
        kinds.SERVICE,
        kinds.SECRET,
        kinds.CONFIG_MAP,
        kinds.NETWORK_POLICY,
    )
}


async def create_companions(kube: KubeClient, job: Job, record: JobRecord) -> None:
    await create_claims(kube, job)
    for companion in build_companions(job):
        metadata = {**companion["metadata"], "ownerReferences": [record.owner_reference()]}
        owned = {**companion, "metadata": metadata}
        await create_owned(kube, KINDS[companion["kind"]], owned, record)


async def create_owned(kube: KubeClient, kind: Kind, obj: Json, record: JobRecord) -> Json:
    """Create it, or return the one that this job made before."""
    name = obj["metadata"]["name"]
    for _ in range(3):
        try:
            return await kube.create(kind, obj)
        except ApiError as error:
            # Quotas are checked first, and this very object may be what fills one.
            taken = error.reason == "AlreadyExists"
            if not (
                taken or (exceeds_quota(error) and await kube.get(kind, record.namespace, name))
            ):
                raise
        if (existing := await kube.get(kind, record.namespace, name)) is None:
            continue
        owners = existing["metadata"].get("ownerReferences", ())
        uids = [o["uid"] for o in owners if (o["kind"], o["name"]) == ("PodGroup", record.name)]
        if record.uid in uids:
            return existing
        if not uids:
            if kind is kinds.NETWORK_POLICY:
                return existing  # As under Volcano, a user's own policy of that name stands.
            raise ApiError(422, f"{kind.name} {name} exists already and is not this job's")
        # An earlier job of this name left it, and the garbage collector has not got to it.
        await kube.delete(kind, record.namespace, name, existing["metadata"]["uid"])
    raise ApiError(429, f"an earlier job's {kind.name} {name} is still being deleted")
