"""Creates a job's PodGroup already admitted, which saves the writes of an offer and a claim.

No compare-and-swap guards a create, and it may land after its room has gone to another job. So the
grant is provisional: only the step that saw it stored in time may use it, and any other revokes it.
"""

import time
from datetime import timedelta

from activities.context import Context
from activities.direct.fence import settle
from activities.direct.lone import clearance_for
from activities.payloads import Checkpoint, QueueInput
from activities.pods.stop import list_pods
from activities.validation.validator import ValidatedJob
from muster.models import timeline
from muster.models.job import Job
from muster.models.status import Phase
from muster.values.base import Json
from scheduler.compression import pack
from scheduler.live.store import RecordTooLarge
from scheduler.live.waker import awaits_first_offer
from scheduler.protocol import ADMITTED, WAITING, StopOrder
from scheduler.records.allocation import Allocation
from scheduler.records.fence import ONE_REQUEST, Fence
from scheduler.records.record import Edit, JobRecord, group_status

_NO_PROGRESS = pack(Checkpoint(tasks={}))
_WITHDRAWN = StopOrder(reason="GrantWithdrawn", message="Its room was taken back as it started.")


async def create_record(
    context: Context, validated: ValidatedJob, queued: QueueInput, pod_group: Json
) -> tuple[JobRecord, bool]:
    """Also returns whether it is admitted: this replica leads, and its next pass found room."""
    job, view, began = validated.job, context.view, time.monotonic()
    record = JobRecord(pod_group | {"metadata": pod_group["metadata"] | {"uid": ""}})
    hopeful = not queued.again and awaits_first_offer(record) and _may_start_at_once(context, job)
    clearance = await clearance_for(context, job) if hopeful and validated.shapes_are_real else None
    if not (hopeful and _may_start_at_once(context, job)):  # The check may have taken a while.
        return await context.store.create(pod_group), False
    try:
        with view.drafts.proposing(record) as draft:
            grant = await draft.decision()
            waited = time.monotonic() - began
            fence = ONE_REQUEST if clearance else None
            stored = await context.store.create(
                _admitted(pod_group, record, grant, waited, fence) if grant else pod_group
            )
    except RecordTooLarge:  # The leader then cuts its grant, or fails it for that reason.
        return await context.store.create(pod_group), False
    if grant and clearance:
        context.permits.issue(stored.uid, clearance)
    return (stored, True) if draft.kept else (await revoke_unused(context, stored), False)


def _may_start_at_once(context: Context, job: Job) -> bool:
    return (
        context.view.drafts.accepts(job.key)
        and job.key not in context.view.jobs
        # A job whose record cannot be updated could not be stopped. An offer would have shown that.
        and job.namespace in context.store.writable
        # Pods are placed by their volume claims, which are created after the record.
        and not job.volumes
        and not (job.deadline and job.deadline.timestamp() <= time.time())
    )


def _admitted(
    pod_group: Json, draft: JobRecord, grant: Allocation, waited: float, fence: Fence | None
) -> Json:
    # The timeline goes by the workflow's clock.
    at = draft.status.timeline[-1].time + timedelta(seconds=waited)
    status = draft.status.model_copy(update={"attempts": 1})
    timeline.enter(status, at, Phase.ADMITTED, *ADMITTED)
    edit = Edit(
        allocation=grant,
        applied=grant.number,
        request=draft.request.model_copy(update={"provisional": True}),
        status=status,
        checkpoint=_NO_PROGRESS,
        direct_start=fence,
    )
    metadata = pod_group["metadata"] | {"annotations": draft.annotations | edit.annotations()}
    shown = {"status": group_status(status)} if "status" in pod_group else {}
    return pod_group | {"metadata": metadata} | shown


async def revoke_unused(context: Context, record: JobRecord) -> JobRecord:
    """Put a provisionally admitted job back in the queue, unless a pod shows that it got going.

    As in any stop, the record is closed before its pods are listed, in case a bind is under way.
    """

    def close(current: JobRecord) -> Edit | None:
        allocation = current.allocation
        if not _is_provisional(current) or allocation.stopping:
            return None
        return Edit(
            allocation=allocation.with_eviction(allocation.members, _WITHDRAWN, time.time())
        )

    def reopen(current: JobRecord) -> Edit | None:
        if not (_is_provisional(current) and current.allocation.stopping):
            return None
        queued = {"phase": Phase.QUEUED, "reason": WAITING[0], "message": WAITING[1]}
        undone = {"attempts": 0, "timeline": current.status.timeline[:-1]}
        return Edit(
            allocation=current.allocation.cleared(),
            applied=current.allocation.number,
            request=current.request.model_copy(update={"provisional": False}),
            status=current.status.model_copy(update=queued | undone),
        )

    for change in (close, reopen):
        if change is reopen and _is_provisional(record):
            await settle(context, record)
        if not _is_provisional(record) or await list_pods(context.kube, record):
            break
        record = await context.store.update(record.key, record.uid, change)
    return record


def _is_provisional(record: JobRecord) -> bool:
    """The leader ends an abandoned job by its status alone, and leaves its request."""
    return record.request.provisional and record.status.phase is Phase.ADMITTED
