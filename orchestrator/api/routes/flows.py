"""The routes for pipelines. Submitting a JobFlow creates one."""

from typing import Annotated

from fastapi import Query

from muster.models.flows import FlowList, FlowStatus
from muster.models.wire import MAX_WAIT_SECONDS
from orchestrator.api.context import (
    JobToDelete,
    JobToRead,
    ListedNamespace,
    TheCaller,
    TheService,
    new_router,
    shown,
    visible,
)

_FLOW = "/flows/{namespace}/{name}"

router = new_router("flows")


@router.get("/flows")
async def list_flows(
    namespace: ListedNamespace, caller: TheCaller, service: TheService
) -> FlowList:
    flows = await service.flows.latest(namespace)
    return FlowList(items=await visible(caller, flows, lambda flow: flow.namespace))


@router.get(_FLOW)
async def get_flow(flow: JobToRead, caller: TheCaller, service: TheService) -> FlowStatus:
    return await shown(caller, await service.flows.status(*flow))


@router.get(f"{_FLOW}/wait")
async def wait_for_flow(
    flow: JobToRead,
    caller: TheCaller,
    service: TheService,
    timeout: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds.")] = 30,
) -> FlowStatus:
    """Answers when the flow has ended, or after the timeout with its status then."""
    return await shown(caller, await service.flows.wait(*flow, timeout))


@router.delete(_FLOW)
async def cancel_flow(flow: JobToDelete, caller: TheCaller, service: TheService) -> FlowStatus:
    """Cancels its running jobs, and starts no more."""
    return await shown(caller, await service.flows.cancel(*flow))
