"""Creates a job's pod under a name that an earlier pod of the job may still have."""

import asyncio

from activities.context import Context, superseded
from activities.payloads import Ticket
from activities.pods.companions import create_owned
from activities.pods.stop import delete_pods
from muster.values.base import Json
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.records.pods import NAME_SUFFIX, ROUND, read_job_pod, read_suffix
from scheduler.records.record import JobRecord

_PAUSES = (0.0, 0.1, 0.2, 0.4, 0.8, 1.6)


async def create_member(context: Context, ticket: Ticket, record: JobRecord, wanted: Json) -> Json:
    """Create it, or return it if it was made before. A bind that runs late gets no newer pod."""
    for pause in _PAUSES:
        pod = await create_owned(context.kube, kinds.POD, wanted, record)
        if _generation(pod) == _generation(wanted):
            return pod
        if _generation(pod) > _generation(wanted):
            raise superseded(ticket)
        if earlier := read_job_pod(pod):
            await context.archive.collector.secure([earlier])
            await delete_pods(context.kube, [earlier])
        await asyncio.sleep(pause)
    raise ApiError(429, f"an earlier pod named {wanted['metadata']['name']} has not gone yet")


def _generation(pod: Json) -> tuple[int, int]:
    annotations = pod["metadata"]["annotations"]
    return int(annotations[ROUND]), read_suffix(annotations.get(NAME_SUFFIX, ""))[1]
