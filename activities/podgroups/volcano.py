"""Keeps a handed-off job's PodGroup such that Volcano can start the pods that exist."""

from collections import Counter

from activities.context import Context
from activities.payloads import Launch, Ticket
from activities.podgroups.build import group_spec
from activities.pods.stop import list_pods
from muster.values.base import Json
from scheduler.protocol import Fate
from scheduler.records.pods import JobPod
from scheduler.records.record import Edit, JobRecord

_ROLE = "volcano.sh/task-spec"


async def prepare_group(
    context: Context, ticket: Ticket, record: JobRecord, launches: list[Launch]
) -> None:
    """Call it once the launched pods exist, and before their gates are lifted.

    Volcano starts none of a group's pods until `minMember` of them could run or have succeeded.
    A hook runs alone, a task may wait for another, and earlier rounds leave succeeded pods.
    """
    spec = group_spec(record.gang)
    if record.gang.minimum > 1 or any(launch.hook for launch in launches):
        released = {launch.pod_name(record.name) for launch in launches if not launch.deferred}
        pods = await list_pods(context.kube, record)
        free = _roles(
            [p for p in pods if p.alive and not p.deleting and (not p.gated or p.name in released)]
        )
        if not free:
            return
        done = _roles([pod for pod in pods if pod.fate is Fate.SUCCEEDED])
        minimum = min(record.request.minimum or record.gang.minimum, free.total())
        minima = spec["minTaskMember"] | {
            task: wanted.minimum for task, wanted in (record.request.demand or {}).items()
        }
        spec["minMember"] = minimum + done.total()
        spec["minTaskMember"] = {
            task: needed + done[task]
            for task, most in minima.items()
            if (needed := min(most, free[task]))
        }

    def change(current: JobRecord) -> Edit | None:
        stored: Json = current.raw["spec"]
        wanted = {part: spec[part] for part in ("minMember", "minTaskMember", "minResources")}
        if current.finished or all(stored.get(part, {}) == wanted[part] for part in wanted):
            return None
        gone = dict.fromkeys(stored.get("minTaskMember") or ())
        return Edit(spec=wanted | {"minTaskMember": gone | spec["minTaskMember"]})

    await context.update(ticket, change)


def _roles(pods: list[JobPod]) -> Counter[str]:
    return Counter(pod.raw["metadata"]["annotations"].get(_ROLE, "") for pod in pods)
