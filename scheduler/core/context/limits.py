"""Hard limits on a job: queue capabilities, other queues' guarantees and ResourceQuotas."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from scheduler.core.accounting import ResourceState
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.jobs import Entry, Want
from scheduler.core.model.gang import GangTask
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.model.quotas import Quota, QuotaAccount
from scheduler.core.model.resources import GPU, PLUGIN_GPU, Amounts, plus, total
from scheduler.core.placement import PlacementRequest
from scheduler.core.policy.queues import Queue

CAPABILITY = "QueueCapabilityExceeded"
QUOTA = "QuotaExceeded"
GUARANTEE = "GuaranteedToOthers"


class Headroom(NamedTuple):
    """What one limit still allows. A resource that it does not list is unlimited."""

    reason: str
    name: str
    hard: Amounts
    left: Amounts
    quota: Quota | None = None
    gpu_cost: Callable[[PodShape], int] | None = None
    """Set if it limits the GPUs that Muster assigns."""

    def cost(self, task: GangTask) -> Amounts:
        """What one pod of the role takes from it."""
        amounts = task.shape.amounts
        if self.gpu_cost and (thousandths := self.gpu_cost(task.shape)):
            amounts = amounts | {GPU: thousandths}
        if self.quota is None:
            return amounts
        return amounts | dict(task.limits) if self.quota.covers(task.scope) else {}


def headrooms(cache: SchedulerCache, job: Entry, state: ResourceState) -> Iterator[Headroom]:
    tree, namespace = cache.policies.tree, job.gang.namespace
    lineage = tree.queues[job.filing.queue].lineage
    for queue in lineage:
        if hard := queue.spec.capability:
            yield _limit(cache, CAPABILITY, queue.key, hard, queue.usage(state))
    quotas = {} if job.standing.pods_exist else cache.policies.quotas.get(namespace, {})
    for quota in quotas.values():
        scopes = [scope for scope in cache.scopes[namespace] if quota.covers(scope)]
        used = total(state.of(QuotaAccount(namespace, scope)) for scope in scopes)
        yield _limit(cache, QUOTA, f"{namespace}/{quota.name}", quota.hard, used, quota)
    if tree.guaranteed:
        yield from _beside_guarantees(cache, lineage, state)


def _limit(
    cache: SchedulerCache,
    reason: str,
    name: str,
    hard: Amounts,
    used: Amounts,
    quota: Quota | None = None,
) -> Headroom:
    """A limit on the device plugin's GPUs covers Muster's too, unless those have their own."""
    left, cost = _left(hard, used), cache.cluster.gpu_cost
    if GPU in hard:
        return Headroom(reason, name, hard, left, quota, cost)
    if PLUGIN_GPU not in hard or not (used.get(GPU) or cache.cluster.allocatable.get(GPU)):
        return Headroom(reason, name, hard, left, quota)
    spare = 1000 * left[PLUGIN_GPU] - used.get(GPU, 0)
    return Headroom(
        reason,
        name,
        hard | {GPU: 1000 * hard[PLUGIN_GPU]},
        left | {GPU: spare, PLUGIN_GPU: spare // 1000},
        quota,
        lambda shape: cost(shape) + 1000 * shape.amounts.get(PLUGIN_GPU, 0),
    )


def _left(hard: Amounts, used: Amounts) -> Amounts:
    return {name: amount - used.get(name, 0) for name, amount in hard.items()}


def _beside_guarantees(
    cache: SchedulerCache, lineage: Sequence[Queue], state: ResourceState
) -> Iterator[Headroom]:
    """What is left under each ceiling once other queues' unused guarantees are set aside."""
    unused: dict[Queue, Amounts] = {}
    committed: dict[Queue, Amounts] = {}
    root = lineage[-1]
    for queue in reversed(list(root.subtree())):
        below = total([state.of(queue.key), *(committed[child] for child in queue.children)])
        promised = {} if queue is root else queue.spec.guarantee
        unused[queue] = {name: n for name, n in _left(promised, below).items() if n > 0}
        committed[queue] = plus(below, unused[queue])
    own: Amounts = {}
    for queue in lineage:
        if queue is not lineage[0] and (queue is root or queue.spec.capability):
            inner = total(unused[each] for each in queue.subtree() if each is not queue)
            names = [name for name, amount in inner.items() if amount > own.get(name, 0)]
            free = _left(queue.spec.capability, queue.usage(state))
            for name in names if queue is root else ():
                idle = cache.cluster.usable(name, state.capacity)
                free[name] = min(idle, free.get(name, idle))
            free = {name: max(0, free[name]) for name in names if name in free}
            left = {name: max(0, n - inner[name]) + own.get(name, 0) for name, n in free.items()}
            yield Headroom(GUARANTEE, queue.key, free, left, gpu_cost=cache.cluster.gpu_cost)
        own = plus(own, unused[queue])


def clamp_to_limits(
    want: Want, request: PlacementRequest, limits: Sequence[Headroom]
) -> PlacementRequest | None:
    """The request cut to what the limits allow, or None if they do not allow its minimum."""
    if not limits:
        return request
    lefts = [headroom.left for headroom in limits]
    costs = [[headroom.cost(task) for headroom in limits] for task in want.tasks]
    counts = [0] * len(costs)

    def take(index: int, most: int) -> int:
        most = min(most, request.tasks[index].maximum - counts[index])
        for cost, left in zip(costs[index], lefts, strict=True):
            most = min([most, *(left[name] // n for name, n in cost.items() if name in left)])
        if most <= 0:
            return 0
        counts[index] += most
        for at, cost in enumerate(costs[index]):
            lefts[at] = {name: n - most * cost.get(name, 0) for name, n in lefts[at].items()}
        return most

    def strain(index: int) -> float:
        pairs = zip(costs[index], lefts, strict=True)
        parts = (n / max(1, left[r]) for cost, left in pairs for r, n in cost.items() if r in left)
        return max(parts, default=0.0)

    if any(
        take(index, task_request.minimum) < task_request.minimum
        for index, task_request in enumerate(request.tasks)
    ):
        return None
    missing = request.minimum - sum(counts)
    for index in sorted(range(len(costs)), key=strain) if missing > 0 else ():
        missing -= take(index, missing)
    if missing > 0:
        return None
    for index, task_request in enumerate(request.tasks):
        take(index, task_request.maximum)
    return request.capped(counts)
