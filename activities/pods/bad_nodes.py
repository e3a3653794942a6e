"""Keeps a retry off the node on which its pod failed."""

from activities.payloads import Launch, Seen
from muster.values.base import Json
from scheduler.core.model.node_affinity import PREFERRED
from scheduler.kube import kinds
from scheduler.kube.client import version_of
from scheduler.live.view import ClusterView
from scheduler.protocol import Fate, Mode
from scheduler.records.allocation import numbers_by_task
from scheduler.records.pods import JobPod, container_statuses
from scheduler.records.record import JobRecord

_MOST_NODES = 64
_KARPENTERS = "karpenter.sh/nodepool"


async def add_node_news(
    seen: Seen, view: ClusterView, record: JobRecord, pods: dict[str, JobPod]
) -> None:
    """Tell a job that has had failures whose fault they were, and whether it could move."""
    failed = [pods[name] for name, pod in seen.changes.items() if pod.fate is Fate.FAILED]
    if not (failed or record.request.avoid):
        return
    seen.bad_nodes = view.exclusions.proved_bad(record.key, record.submitter)[:_MOST_NODES]
    if len(failed) > 1:
        seen.first_failed = min(failed, key=_failed_at).unique_name
    nodes = {*record.request.avoid, *(pod.place.node for pod in failed if pod.place)}
    active = record.allocation.active
    if record.mode is not Mode.MUSTER or record.allocation.stopping:
        return
    seen.slots_on = {
        node: slots
        for node in sorted(nodes)[:_MOST_NODES]
        if (slots := numbers_by_task(slot for slot, at in active.items() if at.node == node))
    }
    if tasks := sorted({task for slots in seen.slots_on.values() for task in slots}):
        seen.room_elsewhere = await view.query(
            lambda core: [task for task in tasks if core.has_room(record.key, task, nodes)]
        )


def _failed_at(pod: JobPod) -> tuple[str, int]:
    ends = (
        status.get("state", {}).get("terminated") or {} for status in container_statuses(pod.raw)
    )
    times = (end.get("finishedAt") or "" for end in ends if end.get("exitCode"))
    return min(times, default=""), version_of(pod.raw)


def steer_away(pod: Json, launch: Launch, record: JobRecord, view: ClusterView) -> None:
    """Where another scheduler places the pod, ask it to prefer other nodes."""
    if record.mode is Mode.MUSTER:
        return
    excluded = view.exclusions.of(record.key, record.submitter)
    nodes = [launch.avoid, *record.request.avoid]
    nodes += [each.node for each in excluded if each.state != "OnTrial"]
    present = view.objects[kinds.NODE]
    names = [name for name in dict.fromkeys(nodes) if f"/{name}" in present][:_MOST_NODES]
    # Karpenter adds no node for a pod whose affinity names nodes, even as a preference.
    if not names or any(
        _KARPENTERS in (n["metadata"].get("labels") or ()) for n in present.values()
    ):
        return
    # A requirement on a field takes one value.
    fields = [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in names]
    affinity = pod["spec"].get("affinity") or {}
    own = affinity.get("nodeAffinity") or {}
    terms = [*(own.get(PREFERRED) or ()), {"weight": 100, "preference": {"matchFields": fields}}]
    pod["spec"]["affinity"] = affinity | {"nodeAffinity": own | {PREFERRED: terms}}
