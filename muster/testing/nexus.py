"""The stand-in's Nexus service, with the operations that `muster.workflow` calls."""

from typing import Any

from nexusrpc import OperationError, OperationErrorState
from nexusrpc.handler import StartOperationContext, service_handler, sync_operation
from temporalio import nexus
from temporalio.api.nexus.v1 import EndpointSpec, EndpointTarget
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from muster.workflow.nexus import SERVICE


@service_handler(name=SERVICE)
class ScriptedService:
    """Starts scripted jobs, and passes signals on to them."""

    @nexus.workflow_run_operation
    async def run_job(
        self, call: nexus.WorkflowRunOperationContext, job: Any
    ) -> nexus.WorkflowHandle[Any]:
        return await call.start_workflow("BatchJob", job, id=call.request_id)

    @sync_operation
    async def hold(self, call: StartOperationContext, selector: Any) -> None:
        await _signal(call, selector)

    @sync_operation
    async def release(self, call: StartOperationContext, selector: Any) -> None:
        await _signal(call, selector)

    @sync_operation
    async def requeue(self, call: StartOperationContext, selector: Any) -> None:
        await _signal(call, selector)

    @sync_operation
    async def modify(self, call: StartOperationContext, selector: Any) -> None:
        await _signal(call, selector, selector["change"])


async def _signal(call: StartOperationContext, selector: Any, *arguments: object) -> None:
    job = nexus.WorkflowHandle[Any].from_token(selector["operationToken"])
    handle = nexus.client().get_workflow_handle(job.workflow_id)
    try:
        await handle.signal(call.operation, args=arguments)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        ended = ApplicationError("the job has ended", type="JobConflict", non_retryable=True)
        raise OperationError(ended.message, state=OperationErrorState.FAILED) from ended


async def create_endpoint(client: Client, name: str, task_queue: str) -> None:
    """One that exists is left as it is."""
    worker = EndpointTarget.Worker(namespace=client.namespace, task_queue=task_queue)
    spec = EndpointSpec(name=name, target=EndpointTarget(worker=worker))
    try:
        await client.operator_service.create_nexus_endpoint(CreateNexusEndpointRequest(spec=spec))
    except RPCError as error:
        if error.status is not RPCStatusCode.ALREADY_EXISTS:
            raise
