"""Places a job within the limits that it uses more or less of according to where it goes.

Placement knows nothing of limits. So where its answer breaks one, it is asked again with the
limit's nodes closed, but for as much room as the limit allows.
"""

from collections.abc import Iterator, Sequence

from scheduler.core.cache.charges import kept, within
from scheduler.core.context.limits import Headroom, region_of
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.resources import ANY_GPU, CLAIMED_GPU, DEVICE_CLASS, Amounts, plus
from scheduler.core.placement import Cluster, NodeCapacity, Placement, PlacementRequest


def place_within(
    cluster: Cluster,
    job: Entry,
    request: PlacementRequest,
    limits: Sequence[Headroom],
    capacities: Sequence[NodeCapacity],
    *,
    surplus: bool = True,
    sparing: NodeCapacity | None = None,
) -> Placement | None:
    """Like `Placer.place`, for a request that `clamp_to_limits` has already cut."""
    found = cluster.placer.place(request, capacities, surplus=surplus, sparing=sparing)
    regional = [limit for limit in limits if limit.region is not None]
    while found and (broken := next((h for h in regional if excess(cluster, job, h, found)), None)):
        regional.remove(broken)
        confine = _whole_nodes if job.gang.exclusive else _on_any_gpus
        for confined in confine(cluster, job, request, broken, found, capacities[0]):
            narrower = [*capacities, confined]
            found = cluster.placer.place(request, narrower, surplus=surplus, sparing=sparing)
            if found and not excess(cluster, job, broken, found):
                capacities = narrower
                break
        else:
            return None
    return found


def excess(cluster: Cluster, job: Entry, limit: Headroom, placement: Placement) -> set[str]:
    """The resources of which these places take more than the limit has left."""
    tasks = list(zip(want_of(job).tasks, placement, strict=True))
    if limit.region is None:
        cost: Amounts = {}
        for task, places in tasks:
            cost = plus(cost, limit.cost(cluster, task), len(places))
    else:
        cost = kept(cluster, within(cluster, tasks, limit.region), job.nodes)
    return _beyond(cost, limit.left)


def _beyond(cost: Amounts, left: Amounts) -> set[str]:
    return {name for name, amount in cost.items() if amount > left.get(name, amount)}


def _on_any_gpus(
    cluster: Cluster,
    job: Entry,
    request: PlacementRequest,
    limit: Headroom,
    found: Placement,
    capacity: NodeCapacity,
) -> Iterator[NodeCapacity]:
    """Try the found places, and then larger GPUs, of which the same memory is a smaller part."""
    yield from _pods(cluster, job, request, limit, found, capacity)
    if any(cluster.costs.varies(task.shape) for task in request.tasks):
        for smaller in cluster.regions.with_smaller_gpus():
            larger = cluster.regions.confined(capacity, smaller, [ANY_GPU], {})
            if places := cluster.placer.place(request, [capacity, larger]):
                yield from _pods(cluster, job, request, limit, places, capacity)


def _pods(
    cluster: Cluster,
    job: Entry,
    request: PlacementRequest,
    limit: Headroom,
    found: Placement,
    capacity: NodeCapacity,
) -> Iterator[NodeCapacity]:
    """Leave room for as many of the found pods as the limit allows, the most needed first."""
    region, left = limit.region or 0, limit.left
    footprints = dict(zip(job.gang.tasks, job.footprint, strict=True))
    pods = []
    for task, wanted, places in zip(want_of(job).tasks, request.tasks, found, strict=True):
        can_leave = bool(region_of(cluster, (footprints[task],), ()) & ~region)
        pods += [
            (can_leave, number >= wanted.minimum, task, place)
            for number, place in enumerate(places)
            if cluster.regions.includes(region, place.node)
        ]
    allowed: dict[str, Amounts] = {}
    cut: str | None = None
    for _, _, task, place in sorted(pods, key=lambda pod: pod[:2]):
        cost = kept(cluster, [(task, [place])], ())
        if not _beyond(cost, left):
            left = {name: amount - cost.get(name, 0) for name, amount in left.items()}
            own = task.shape.amounts | (
                cluster.costs.amounts(task.shape, [place]) if place.devices else {}
            )
            allowed[place.node] = plus(allowed.get(place.node, {}), own)
        elif place.devices:
            cut = cut or place.node
    if cut is None:
        yield cluster.regions.confined(capacity, region, limit.left, allowed)
        return
    # Pods with claims may do with other devices, or with fewer of these, in the same region.
    rest = {name: max(0, n) for name, n in left.items() if name.startswith(DEVICE_CLASS)}
    if ANY_GPU in left:
        rest[CLAIMED_GPU] = max(0, left[ANY_GPU]) // 1000
    exceeded = excess(cluster, job, limit, found)
    with_rest = allowed | {cut: plus(allowed.get(cut, {}), rest)}
    yield cluster.regions.confined(capacity, region, exceeded, with_rest)
    yield cluster.regions.confined(capacity, region, limit.left, allowed)


def _whole_nodes(
    cluster: Cluster,
    job: Entry,
    request: PlacementRequest,
    limit: Headroom,
    found: Placement,
    capacity: NodeCapacity,
) -> Iterator[NodeCapacity]:
    """Leave open as many nodes as the limit pays for, in a few likely orders."""
    regions, own = cluster.regions, job.nodes
    pods = cluster.placer.gains(request, None, capacity)
    nodes = sorted(node for node in pods if regions.includes(limit.region or 0, node))
    costs = {node: {} if node in own else regions.allocatable(node) for node in nodes}
    size = {
        node: max(cost.get(name, 0) / max(1, left) for name, left in limit.left.items())
        for node, cost in costs.items()
    }
    used = {place.node for places in found for place in places}
    for order in (
        sorted(nodes, key=lambda node: node not in used),
        sorted(nodes, key=lambda node: (size[node] / pods[node], size[node])),
        sorted(nodes, key=lambda node: (-pods[node], size[node])),
    ):
        left, allowed = limit.left, {}
        for node in order:
            if not _beyond(costs[node], left):
                left = {name: amount - costs[node].get(name, 0) for name, amount in left.items()}
                allowed[node] = {"pods": request.maximum}
        yield regions.confined(capacity, limit.region or 0, ["pods"], allowed)
