"""Creates the Services, NetworkPolicies, Secrets, ConfigMaps and claims that a job's pods need."""

from activities.rendering import build_companions
from activities.rendering.peers import SUBDOMAIN
from activities.volumes.claims import create_claims
from muster.errors import InvalidJob
from muster.models.job import Job
from muster.values.base import Json
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError, exceeds_quota
from scheduler.kube.kinds import Kind
from scheduler.records.record import JobRecord

NAME_TAKEN = "PodNameTaken"
KINDS = {
    kind.name: kind
    for kind in (
        kinds.SERVICE,
        kinds.SECRET,
        kinds.CONFIG_MAP,
        kinds.NETWORK_POLICY,
    )
}


async def check_names_are_free(kube: KubeClient, job: Job) -> None:
    """Refuse a job that would wait for its turn only to find another's object in its way."""
    for companion in build_companions(job):
        kind, name = KINDS[companion["kind"]], companion["metadata"]["name"]
        existing = kind is not kinds.NETWORK_POLICY and await kube.get(kind, job.namespace, name)
        if existing and not (_owner_uids(existing, job.name) or _may_share(existing, companion)):
            raise InvalidJob(
                f"the job needs a {kind.name} named {name}, and that name is taken", field="name"
            )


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
        uids = _owner_uids(existing, record.name)
        if record.uid in uids:
            return existing
        if _may_share(existing, obj):
            if shared := await _join(kube, kind, existing, record):
                return shared
            continue
        if not uids:
            if kind is kinds.NETWORK_POLICY:
                return existing  # As under Volcano, a user's own policy of that name stands.
            message = f"{kind.name} {name} exists already and is not this job's"
            raise ApiError(422, message, NAME_TAKEN if kind is kinds.POD else "")
        # An earlier job of this name left it, and the garbage collector has not got to it.
        await kube.delete(kind, record.namespace, name, existing["metadata"]["uid"])
    raise ApiError(429, f"an earlier job's {kind.name} {name} is still being deleted")


def _may_share(existing: Json, wanted: Json) -> bool:
    """Only a subdomain's Service. As under JobSet's controller, the user's own will do too."""
    if wanted.get("kind") != kinds.SERVICE.name or SUBDOMAIN not in wanted["spec"]["selector"]:
        return False
    owners = existing["metadata"].get("ownerReferences", ())
    if any(owner["kind"] == "PodGroup" for owner in owners):
        return bool(existing["spec"].get("selector") == wanted["spec"]["selector"])
    return bool(existing["spec"].get("clusterIP") == "None")


async def _join(kube: KubeClient, kind: Kind, shared: Json, record: JobRecord) -> Json | None:
    """It then stays until the last of its jobs has gone. None if it has changed meanwhile."""
    metadata = shared["metadata"]
    owners = metadata.get("ownerReferences", [])
    if not any(owner["kind"] == "PodGroup" for owner in owners):
        return shared
    joined = [*owners, record.owner_reference() | {"controller": False}]
    change = {"resourceVersion": metadata["resourceVersion"], "ownerReferences": joined}
    try:
        return await kube.patch(kind, record.namespace, metadata["name"], {"metadata": change})
    except ApiError as error:
        if error.code not in (404, 409):
            raise
    return None


def _owner_uids(obj: Json, job: str) -> list[str]:
    """Of the jobs of this name that own it."""
    owners = obj["metadata"].get("ownerReferences", ())
    return [owner["uid"] for owner in owners if (owner["kind"], owner["name"]) == ("PodGroup", job)]
