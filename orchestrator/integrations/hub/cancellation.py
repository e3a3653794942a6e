"""Tells a caller that has given up on its job from an attempt that has merely ended."""

from temporalio import activity
from temporalio.api.enums.v1 import EventType
from temporalio.client import Client, WorkflowExecutionStatus

from activities.podgroups.owners import RPC_TIMEOUT

_CUT_SHORT = (
    WorkflowExecutionStatus.CANCELED,
    WorkflowExecutionStatus.TERMINATED,
    WorkflowExecutionStatus.TIMED_OUT,
)


async def caller_gave_up(temporal: Client) -> bool:
    """For an activity that has just been cancelled.

    A cancel request arrives only in the answer to a heartbeat, and by then the caller has often
    closed. Temporal then says "not found", as it does to an attempt that has timed out. Only the
    caller's history tells the two apart.
    """
    details, info = activity.cancellation_details(), activity.info()
    if details and details.cancel_requested:
        return True
    if not (details and details.not_found and info.workflow_id):
        return False
    caller = temporal.get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
    described = await caller.describe(rpc_timeout=RPC_TIMEOUT)
    # A reset terminates the run, but the new run will attach to the job.
    reset = described.raw_description.workflow_extended_info.reset_run_id
    cut_short = described.status in _CUT_SHORT and not reset
    scheduled, cancelled, timed_out = None, False, False
    async for event in caller.fetch_history_events(rpc_timeout=RPC_TIMEOUT):
        if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
            if event.activity_task_scheduled_event_attributes.activity_id == info.activity_id:
                scheduled, cancelled, timed_out = event.event_id, False, False
        elif event.activity_task_cancel_requested_event_attributes.scheduled_event_id == scheduled:
            cancelled = True
        elif event.activity_task_timed_out_event_attributes.scheduled_event_id == scheduled:
            timed_out = True
    return cancelled or (cut_short and not timed_out)
