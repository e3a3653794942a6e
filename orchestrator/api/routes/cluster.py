"""The routes that report on queues and nodes."""

from muster.models.wire import NodeList, QueueList
from orchestrator.api.access import JOBS, NODES, QUEUES
from orchestrator.api.context import TheCaller, TheService, new_router

router = new_router("cluster")


@router.get("/queues")
async def list_queues(caller: TheCaller, service: TheService) -> QueueList:
    """A queue that belongs to a namespace shows only to those who may list jobs there."""
    await caller.require("list", QUEUES)
    queues = await service.jobs.queues()
    owners = (queue.namespace for queue in queues if queue.namespace)
    visible = {None, *await caller.permitted("list", JOBS, owners)}
    return QueueList(items=[queue for queue in queues if queue.namespace in visible])


@router.get("/nodes")
async def list_nodes(caller: TheCaller, service: TheService) -> NodeList:
    """Each node names only the jobs that the caller may list."""
    await caller.require("list", NODES)
    nodes = await service.jobs.nodes()
    owners = {key: key.partition("/")[0] for node in nodes for key in node.jobs}
    visible = await caller.permitted("list", JOBS, owners.values())
    if len(visible) < len(set(owners.values())):
        for node in nodes:
            node.jobs = [key for key in node.jobs if owners[key] in visible]
    return NodeList(items=nodes)
