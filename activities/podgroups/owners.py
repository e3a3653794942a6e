"""Asks Temporal whether a job's workflow is still there."""

from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from scheduler.protocol import Owner

RPC_TIMEOUT = timedelta(seconds=10)
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def owner_has_closed(temporal: Client, owner: Owner) -> bool:
    """True only on Temporal's own word. An outage or a missing namespace raises RPCError."""
    if owner.namespace != temporal.namespace:
        return False
    try:
        latest = await temporal.get_workflow_handle(owner.workflow_id).describe(
            rpc_timeout=RPC_TIMEOUT
        )
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        # A missing namespace gives the same code as a missing workflow.
        request = DescribeNamespaceRequest(namespace=owner.namespace)
        await temporal.workflow_service.describe_namespace(request, timeout=RPC_TIMEOUT)
        return True
    first_run = latest.raw_info.first_run_id
    replaced = bool(first_run) and first_run != owner.first_run_id
    return replaced or latest.status not in _OPEN
