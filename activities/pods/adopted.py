"""Binds and stops the pods of other controllers."""

from datetime import UTC, datetime

from activities.pods.bind import bind_to_node
from activities.pods.members import scale_down_protection
from muster.values.base import Json
from muster.values.pod_templates import pod_deadline
from scheduler.adoption.members import seat_of
from scheduler.adoption.spec import LSF_GPU_ALLOC, marks, uses_lsf
from scheduler.core.model.claims import ASSIGNED_DEVICES, format_uses
from scheduler.core.model.plan import Slot
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient, version_of
from scheduler.kube.errors import ApiError
from scheduler.live.view import ClusterView
from scheduler.protocol import StopOrder
from scheduler.records.pods import ADOPTED, ASSIGNED_GPUS, SLOT, JobPod
from scheduler.records.record import JobRecord

WITHDRAWN = "muster.sh/withdrawn"


async def bind_pod(
    kube: KubeClient, view: ClusterView, record: JobRecord, slot: Slot, pod: JobPod
) -> None:
    """Bind exactly the version of the pod that was seen."""
    place = record.allocation.active[slot]
    gpus = ",".join(map(str, place.gpus))
    annotations = {ADOPTED: f"{record.name}/{pod.uid}", SLOT: seat_of(slot)}
    if record.core_gang.minimum > 1:  # A lone pod may be a service's, which can move.
        annotations |= scale_down_protection(view, pod.raw)
    if gpus or ASSIGNED_GPUS in marks(pod.raw):
        annotations[ASSIGNED_GPUS] = gpus
    if pod.raw["spec"].get("resourceClaims"):
        annotations[ASSIGNED_DEVICES] = format_uses(place.devices)
    in_lsf = record.adoption.lsf or uses_lsf(marks(pod.raw))
    if (gpus and in_lsf) or LSF_GPU_ALLOC in marks(pod.raw):
        annotations[LSF_GPU_ALLOC] = gpus
    seen = await with_deadline(kube, pod.raw, record.status.run_limit)
    metadata = {"name": pod.name, "annotations": annotations, **unchanged(seen)}
    await bind_to_node(kube, record.namespace, metadata, place.node)


async def with_deadline(kube: KubeClient, pod: Json, run_limit: float | None) -> Json:
    """The kubelet then ends the pod, and its owner sees an ordinary failure."""
    if run_limit is None:
        return pod
    deadline = pod_deadline(pod["spec"], run_limit)
    if deadline == pod["spec"].get("activeDeadlineSeconds"):
        return pod
    change = {"metadata": unchanged(pod), "spec": {"activeDeadlineSeconds": deadline}}
    return await kube.patch(
        kinds.POD, pod["metadata"]["namespace"], pod["metadata"]["name"], change
    )


async def stop_pod(kube: KubeClient, record: JobRecord, known: JobPod) -> int:
    """Evict it if it is bound, and else see that no bind under way can land.

    Returns a version that shows the result.
    """
    namespace, pod = record.namespace, known.raw
    while not pod["spec"].get("nodeName"):
        mark = {WITHDRAWN: f"{record.allocation.number}.{version_of(pod)}"}
        change = {"metadata": {"annotations": mark, **unchanged(pod)}}
        try:
            return version_of(await kube.patch(kinds.POD, namespace, known.name, change))
        except ApiError as error:
            if error.code not in (404, 409, 422):
                raise
            current = await kube.get(kinds.POD, namespace, known.name)
            if current is None or current["metadata"]["uid"] != known.uid:
                return version_of(pod)
            if version_of(current) == version_of(pod):
                raise
            pod = current
    if known.deleting or not known.alive:
        return version_of(pod)
    await _mark_disrupted(kube, pod, record.allocation.order)
    return version_of(await kube.delete(kinds.POD, namespace, known.name, known.uid) or pod)


async def _mark_disrupted(kube: KubeClient, pod: Json, order: StopOrder | None) -> None:
    """As kube-scheduler does, so that a Job's podFailurePolicy can tell this from a failure."""
    message = f"muster: {order.message}" if order else "muster"
    condition = pod_condition("DisruptionTarget", "True", "PreemptionByScheduler", message)
    change = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": {"conditions": [condition]}}
    try:
        await patch_status(kube, pod, change)
    except ApiError as error:
        if error.transient:
            raise


def pod_condition(kind: str, status: str, reason: str, message: str) -> Json:
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }


async def patch_status(kube: KubeClient, pod: Json, change: Json) -> None:
    path = kinds.POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "status")
    await kube.request("PATCH", path, change, media="application/strategic-merge-patch+json")


def unchanged(obj: Json) -> Json:
    """The metadata that makes a write fail if the object has changed."""
    return {part: obj["metadata"][part] for part in ("uid", "resourceVersion")}
