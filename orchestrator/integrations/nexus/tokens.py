"""The tokens of `run_job` operations. Each is only its workflow's id, which anyone can encode."""

import re
from typing import Any

from nexusrpc import HandlerError, HandlerErrorType
from temporalio import worker
from temporalio.nexus import WorkflowHandle

from scheduler.records.origin import digest

_WORKFLOW_ID = re.compile(r"nexus/[0-9a-f]{32}")
NOT_A_TOKEN = "operationToken: it is not the token of a run_job"


def workflow_id_for(request_id: str) -> str:
    """Nobody else can guess it, and so nobody else can make the token that cancels it."""
    return f"nexus/{digest(request_id)}"


def workflow_id_in(token: str) -> str | None:
    """None unless it names a workflow that `run_job` started."""
    try:
        workflow_id = WorkflowHandle[Any].from_token(token).workflow_id
    except (TypeError, ValueError):
        return None
    return workflow_id if _WORKFLOW_ID.fullmatch(workflow_id) else None


class CancelGuard(worker.Interceptor):
    """A cancel does not say who sent it, and the SDK cancels any workflow that its token names."""

    def intercept_nexus_operation(
        self, next: worker.NexusOperationInboundInterceptor
    ) -> worker.NexusOperationInboundInterceptor:
        return _GuardedCancel(next)


class _GuardedCancel(worker.NexusOperationInboundInterceptor):
    async def execute_nexus_operation_cancel(
        self, input: worker.ExecuteNexusOperationCancelInput
    ) -> None:
        if not workflow_id_in(input.token):
            raise HandlerError(NOT_A_TOKEN, type=HandlerErrorType.NOT_FOUND)
        await self.next.execute_nexus_operation_cancel(input)
