"""The routes that report on queues and nodes."""

from typing import Annotated

from fastapi import Query

from muster.manifests.checks.names import is_name
from muster.models.reports import NodeExclusion, QueueReport
from muster.models.wire import NodeList, QueueList
from orchestrator.api.access import JOBS, NODES, QUEUES, Caller
from orchestrator.api.context import TheCaller, TheService, new_router
from orchestrator.service import Service
from scheduler.tenancy.pod_security import listed

router = new_router("cluster")


@router.get("/queues")
async def list_queues(
    caller: TheCaller,
    service: TheService,
    mine: Annotated[
        bool, Query(description="Only those of the caller's namespaces. It takes no other right.")
    ] = False,
) -> QueueList:
    """A queue that belongs to a namespace shows only to those who may list jobs there."""
    if mine:
        return QueueList(items=await _own_queues(caller, service))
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
    by_node = await _visible_exclusions(caller, service)
    for node in nodes:
        node.exclusions = by_node.get(node.name)
    return NodeList(items=nodes)


@router.post("/nodes/{name}/put-back")
async def put_node_back(name: str, caller: TheCaller, service: TheService) -> NodeList:
    """Ends a node's time aside, and forgets its failures. It takes the right to uncordon one."""
    await caller.require("patch", NODES)
    await service.context.node_health.put_back(name)
    return NodeList(items=[node for node in await service.jobs.nodes() if node.name == name])


async def _visible_exclusions(caller: Caller, service: Service) -> dict[str, list[NodeExclusion]]:
    """Those for one namespace show to its readers. Other tenants' jobs are not named."""
    items = service.view.exclusions.items
    namespaces = {each.namespace for each in items if each.namespace}
    namespaces.update(key.partition("/")[0] for each in items for key in each.jobs or ())
    visible = await caller.permitted("list", JOBS, namespaces)
    sees_all = bool(items) and await caller.may("list", JOBS)
    by_node: dict[str, list[NodeExclusion]] = {}
    for each in items:
        jobs = each.jobs and [key for key in each.jobs if key.partition("/")[0] in visible]
        shown = each.namespace in visible if each.namespace else each.user in (None, caller.name)
        if (shown or sees_all) and jobs != []:
            by_node.setdefault(each.node, []).append(each.model_copy(update={"jobs": jobs}))
    return by_node


async def _own_queues(caller: Caller, service: Service) -> list[QueueReport]:
    """Those that the caller's namespaces own, have jobs in, or are given by name in the policy."""
    queues, jobs = await service.jobs.queues(), service.jobs.list()
    tenancy = service.context.tenancy
    owned = {(queue.namespace, queue.name) for queue in queues if queue.namespace}
    known = {job.namespace for job in jobs} | {namespace for namespace, _ in owned}
    mine = await caller.permitted("list", JOBS, known.union(filter(is_name, tenancy.patterns)))
    used = {
        job.status.queue
        for job in jobs
        if job.namespace in mine
        and ((job.namespace, job.status.queue) not in owned or job.gang.queue_scope == "Cluster")
    }
    policies = map(tenancy.policy, filter(tenancy.manages, mine))
    given = {pattern for policy in policies for pattern in policy.queues} - {"*"}
    return [
        queue
        for queue in queues
        if queue.namespace in mine
        or (not queue.namespace and (queue.name in used or listed(queue.name, given)))
    ]
