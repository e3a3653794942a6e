"""Starts a one-pod job of a burst with a single request, and no write for its fence.

The record is created with the fence open for that one request. Once its pod exists the request has
landed, so the record's next write closes the fence. A burst shares the checks of admission.
"""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from activities.context import Context
from activities.direct import fence
from activities.direct.deadlines import create_in_time, due_by, may_yet_land, refuses_late
from activities.direct.mutation import may_be_mutated
from activities.payloads import Launch
from activities.permits import Clearance
from activities.pods.members import rendered_pod
from activities.pods.pre_bind import needs_pre_bind
from muster.models.job import Job
from muster.values.base import Json
from scheduler.kube.client import KubeClient, version_of
from scheduler.kube.errors import ApiError
from scheduler.protocol import Mode
from scheduler.records.fence import ONE_REQUEST
from scheduler.records.record import JobRecord

_RECHECK_SECONDS = fence.WINDOW_SECONDS / 3
_USABLE_SECONDS = fence.WINDOW_SECONDS / 2
"""The rest of the window is for storing the record and sending the request."""


async def clearance_for(context: Context, job: Job) -> Clearance | None:
    """For a job that is about to be stored. None if it is to be bound in the usual way."""
    task = job.tasks[0]
    if job.size != 1 or task.total != 1 or job.sweep or job.pre_exec:
        return None
    if (burst := context.permits.note_arrival(job.namespace)) is None:
        return None
    launch = Launch(task=task.name, index=0, slot=0)
    pod = rendered_pod(job, launch, 1, Mode.MUSTER, context.file_agent)
    if needs_pre_bind(pod):
        return None
    if time.monotonic() >= burst.next_check_at:
        burst.next_check_at = time.monotonic() + _RECHECK_SECONDS
        burst.clearance = await _check_admission(context.kube, pod)
    clearance = burst.clearance
    fresh = clearance and 0 <= time.time() - clearance.checked_at < _USABLE_SECONDS
    return clearance if clearance and fresh and not clearance.may_be_mutated(pod) else None


async def _check_admission(kube: KubeClient, pod: Json) -> Clearance | None:
    began = time.time()
    try:
        mutated = await may_be_mutated(kube, pod["metadata"]["namespace"])
    except ApiError:
        return None
    return Clearance(began, mutated) if not mutated(pod) and await refuses_late(kube, pod) else None


async def start_lone_pod(
    context: Context,
    record: JobRecord,
    pod: Json,
    turn: Callable[[], AbstractAsyncContextManager[None]],
    is_as_granted: Callable[[Json], bool],
) -> int | None:
    """Returns the pod's version, or None once no request can land and the usual bind may go on."""
    try:
        async with turn():
            clearance = context.permits.take(record.uid)
            created = await _create(context.kube, pod, clearance) if clearance else None
    except ApiError as error:
        context.permits.suspend(record.namespace)  # The rest of the burst would meet the same.
        answered = not may_yet_land(error)
    else:
        if created and is_as_granted(created):
            return version_of(created)
        answered = clearance is not None
    if answered:
        await fence.close_fence(context, record, ONE_REQUEST.revision)
    else:
        await fence.settle(context, record)
    return None


async def _create(kube: KubeClient, pod: Json, clearance: Clearance) -> Json | None:
    # The check came before the write that opened the fence, so the window may count from it.
    deadline = clearance.checked_at + fence.WINDOW_SECONDS
    wanted = due_by(pod, deadline)
    if time.time() >= deadline or needs_pre_bind(pod) or clearance.may_be_mutated(wanted):
        return None
    return await create_in_time(kube, wanted)
