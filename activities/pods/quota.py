"""Makes room under a `count/pods` quota, which counts pods that have ended too."""

from activities.context import Context
from activities.payloads import BindInput
from activities.pods.stop import delete_pods, list_pods
from scheduler.kube.client import version_of
from scheduler.protocol import Fate
from scheduler.records.allocation import slots_of
from scheduler.records.record import JobRecord


async def delete_ended_pods(
    context: Context, record: JobRecord, wanted: BindInput, most: int
) -> int:
    """Delete some that the workflow has done with, and return how many.

    The oldest go first, and failed ones last.
    """
    pods = await list_pods(context.kube, record)
    launching = {launch.pod_name(record.name) for launch in wanted.launches}
    # A busy slot with no live pod holds one whose end the workflow has yet to hear of.
    unheard = slots_of(wanted.busy) - {pod.slot for pod in pods if pod.alive}
    done = [
        pod
        for pod in pods
        if not (pod.alive or pod.deleting or pod.name in launching)
        and (pod.round < wanted.round or pod.slot not in unheard)
    ]
    done.sort(key=lambda pod: (pod.fate is not Fate.SUCCEEDED, version_of(pod.raw)))
    await context.archive.collector.secure(done[:most])
    await delete_pods(context.kube, done[:most])
    return len(done[:most])
