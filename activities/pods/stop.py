"""Finds and deletes the pods that Muster created for a job."""

from activities.rendering.workspace import GRACE
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient, version_of
from scheduler.records.pods import JOB_LABEL, JobPod, read_job_pod
from scheduler.records.record import JobRecord


async def list_pods(kube: KubeClient, record: JobRecord) -> list[JobPod]:
    selector = {"labelSelector": f"{JOB_LABEL}={record.name}"}
    items, _ = await kube.list(kinds.POD, record.namespace, selector)
    return [pod for pod in map(read_job_pod, items) if pod and record.owns(pod)]


async def delete_pods(kube: KubeClient, pods: list[JobPod], grace: int | None = None) -> int:
    """Returns the highest version among the pods."""

    async def delete(pod: JobPod) -> int:
        if pod.deleting and grace is None:
            return version_of(pod.raw)
        namespace = pod.raw["metadata"]["namespace"]
        seconds = _own_grace(pod) if grace is None else grace
        return version_of(
            await kube.delete(kinds.POD, namespace, pod.name, pod.uid, seconds) or pod.raw
        )

    return max(await map_concurrently(delete, pods), default=0)


def _own_grace(pod: JobPod) -> int | None:
    """At least 1, since 0 would remove the pod without waiting for its containers to end."""
    text = (pod.raw["metadata"].get("annotations") or {}).get(GRACE, "")
    if not (text.isdecimal() and len(text) < 10):
        return None
    return max(min(int(text), pod.raw["spec"].get("terminationGracePeriodSeconds", 30)), 1)
