"""Asks Temporal what has become of the workflow that owns a job's record."""

from datetime import timedelta
from enum import Enum, auto

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from scheduler.protocol import Owner
from scheduler.records.record import Edit, JobRecord

RPC_TIMEOUT = timedelta(seconds=10)
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class OwnerState(Enum):
    """What Temporal knows of a record's workflow."""

    RUNNING = auto()
    CLOSED = auto()
    LOST = auto()
    """It has never heard of it. That says nothing of the job: it may be the wrong Temporal."""


async def owner_state(temporal: Client, owner: Owner) -> OwnerState:
    """An outage raises RPCError."""
    return (await find_owner(temporal, owner))[0]


async def find_owner(
    temporal: Client, owner: Owner
) -> tuple[OwnerState, WorkflowExecutionDescription | None]:
    """Also returns the workflow's last known run. A reset or a retry is the same workflow."""
    if owner.namespace != temporal.namespace:
        return OwnerState.LOST, None
    run = await describe(temporal, owner.workflow_id)
    if run and run.raw_info.first_run_id in ("", owner.first_run_id):
        return OwnerState.RUNNING if run.status in _OPEN else OwnerState.CLOSED, run
    # The id has been started again, either after the owner closed or after it was lost.
    run = run and await describe(temporal, owner.workflow_id, owner.run_id)
    return OwnerState.CLOSED if run else OwnerState.LOST, run


def change_of_owner(record: JobRecord, owner: Owner) -> Edit:
    """It counts as a write, so that the old owner notices if it ever comes back."""
    request = record.request.model_copy(update={"serial": record.request.serial + 1})
    return Edit(owner=owner, request=request, stranded="")


async def describe(
    temporal: Client, workflow_id: str, run_id: str | None = None
) -> WorkflowExecutionDescription | None:
    try:
        handle = temporal.get_workflow_handle(workflow_id, run_id=run_id)
        return await handle.describe(rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        return None
