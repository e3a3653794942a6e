"""Clears a job that has no workflow, and removes one that has finished."""

import time
from collections.abc import Collection
from datetime import UTC, datetime

from pydantic import ValidationError
from temporalio.client import (
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
)

from activities.context import Context
from activities.direct.fence import settle
from activities.podgroups.owners import RPC_TIMEOUT
from activities.pods.stop import delete_pods, list_pods
from activities.volumes.claims import release_claims
from muster.models import timeline
from muster.models.status import JobStatus, Phase
from scheduler.protocol import ABANDONED
from scheduler.records.record import Edit, JobRecord

_CAUSES: dict[WorkflowExecutionStatus | None, str] = {
    WorkflowExecutionStatus.TERMINATED: "its workflow was terminated",
    WorkflowExecutionStatus.TIMED_OUT: "its workflow timed out",
    WorkflowExecutionStatus.CANCELED: "its workflow was cancelled",
}


async def close_after(
    context: Context, record: JobRecord, run: WorkflowExecutionDescription
) -> bool:
    """`abandon` for a workflow that has closed. If etcd has forgotten its result, that is kept."""
    cause = _CAUSES.get(run.status, "its workflow ended without it")
    ending = await _final_status(context, record, run)
    return await abandon(context, record, cause, ending, run.run_id)


async def _final_status(
    context: Context, record: JobRecord, run: WorkflowExecutionDescription
) -> JobStatus | None:
    if run.status not in (WorkflowExecutionStatus.COMPLETED, WorkflowExecutionStatus.FAILED):
        return None
    handle = context.temporal.get_workflow_handle(run.id, run_id=run.run_id)
    try:
        result = await handle.result(follow_runs=False, rpc_timeout=RPC_TIMEOUT)
    except WorkflowFailureError as failure:
        result = next(iter(getattr(failure.cause, "details", ())), None)
    try:
        status = JobStatus.model_validate(result)
    except ValidationError:
        return None
    return status if status.finished_at and status.name == record.name else None


async def abandon(
    context: Context,
    record: JobRecord,
    cause: str,
    ending: JobStatus | None = None,
    run_id: str | None = None,
) -> bool:
    """Take one step in clearing a job that has no workflow. Returns True when it is cleared."""

    def enter(phase: Phase, current: JobRecord) -> Edit | None:
        begun = current.status.reason == ABANDONED
        if current.finished or (begun and not phase.final):
            return None
        if ending and phase.final:
            return Edit(status=ending, allocation=current.allocation.cleared())
        now, status = datetime.now(UTC), current.status.model_copy(deep=True)
        message = status.message if begun else f"Cleared because {cause}."
        timeline.enter(status, now, phase, ABANDONED, message)
        if not phase.final:
            return Edit(status=status, allocation=current.allocation.stopped(time.time()))
        status.finished_at, status.pods.running, status.run_id = now, 0, run_id
        return Edit(status=status, allocation=current.allocation.cleared())

    stopping = await context.store.update(
        record.key, record.uid, lambda r: enter(Phase.STOPPING, r)
    )
    if stopping.finished:
        return True
    pods = await list_pods(context.kube, record)
    await context.archive.collector.secure(pods)
    await delete_pods(context.kube, pods)
    if await settle(context, stopping) or any(pod.alive for pod in pods):
        return False
    await context.store.update(record.key, record.uid, lambda r: enter(Phase.CANCELLED, r))
    return True


async def purge(context: Context, record: JobRecord, claims: Collection[str] | None) -> None:
    """Remove a finished job with these of its volume claims, or with all if None.

    The garbage collector takes its Services, Secrets and pages of results.
    """
    if not record.adopted:
        await delete_pods(context.kube, await list_pods(context.kube, record))
        await release_claims(context.kube, record.namespace, record.name, claims)
    await context.store.delete(record)
