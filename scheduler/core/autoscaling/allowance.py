"""How many pods a job could run if it had the nodes: its limits, apart from the cluster's size."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from scheduler.core.accounting import ResourceState
from scheduler.core.autoscaling.node_terms import node_terms
from scheduler.core.context.context import SchedulingContext
from scheduler.core.context.earmarks import booking_key, less
from scheduler.core.context.limits import (
    BORROWING,
    GUARANTEE,
    POOL,
    SHARE,
    Headroom,
    headroom,
    headrooms,
)
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.resources import JOBS, Amounts, plus, total
from scheduler.core.model.scale_up import PodsWanted, ScaleUp
from scheduler.core.placement import Cluster, NodeRestrictions, NodeSet, PlacementRequest
from scheduler.core.policy.accounts import Account, AccountKind


class Allowed(NamedTuple):
    """A request that the job's limits allow, and what it would take from each of them."""

    wanted: tuple[PodsWanted, ...]
    costs: dict[Hashable, Amounts]


def may_ask(context: SchedulingContext, job: Entry) -> bool:
    """Whether the job is in line for room, and could use a node that does not exist yet.

    An autoscaler sees an adopted gang's pods by itself.
    """
    return _could_use_new_nodes(context, job, _restrictions_now(context, job))


def _restrictions_now(context: SchedulingContext, job: Entry) -> NodeRestrictions:
    """A Reservation's selector covers new nodes too."""
    own = job.filing.restrictions
    reserved = tuple(each.nodes for each in context.excluding(job))
    return own._replace(outside=own.outside + reserved) if reserved else own


def _could_use_new_nodes(
    context: SchedulingContext, job: Entry, restrictions: NodeRestrictions
) -> bool:
    gang = job.gang
    tied = gang.reservation is not None or gang.rules.candidate_nodes is not None
    return (
        context.cache.pending.class_of(job) is not None
        and not (tied or job.standing.pods_exist)
        and _has_terms(context.cluster, job, restrictions)
    )


def could_run_on_new_nodes(context: SchedulingContext, job: Entry) -> bool:
    """Whether the job could ever ask for nodes, once the others under its limits have ended."""
    restrictions = job.filing.restrictions
    if not (context.cache.config.autoscaling and _could_use_new_nodes(context, job, restrictions)):
        return False
    unused = ScaleUpAllowance(context, ResourceState({}, context.cluster.empty))
    return isinstance(unused.check(job, want_of(job).request), Allowed)


def outstanding(job: Entry, scale_up: ScaleUp) -> PlacementRequest | None:
    """What the job still lacks of its request. None if nothing, or if that is no longer enough."""
    want, has = want_of(job), pods_by_task(job)
    counts = []
    for task, wanted in zip(want.tasks, want.request.tasks, strict=True):
        lacking = scale_up.target.get(task.name, 0) - has[task.name]
        counts.append(max(0, min(lacking, scale_up.pods.get(task.name, 0), wanted.maximum)))
        if counts[-1] < wanted.minimum:
            return None
    return want.request.capped(counts) if sum(counts) >= want.request.minimum else None


def pods_by_task(job: Entry) -> Counter[str]:
    return Counter(slot.task for slot in job.standing.members)


def cut_to(context: SchedulingContext, job: Entry, pods: int) -> PlacementRequest:
    """The job's request for about so many pods, with its minimum and whole partitions."""
    request = want_of(job).request
    pods = max(pods, request.minimum)
    while pods < request.maximum:
        if cut := context.clamp(job, request, [headroom(SHARE, "", {"pods": pods}, {})]):
            return cut
        pods *= 2
    return request


class ScaleUpAllowance:
    """Shares the caps and quotas out among requests, so that together they pass none."""

    def __init__(self, context: SchedulingContext, state: ResourceState | None = None) -> None:
        self._context, self._state = context, state
        self._spent: dict[Hashable, Amounts] = {}

    def take(self, job: Entry, request: PlacementRequest) -> Allowed | None:
        """As much of the request as is allowed. None if its minimum is not."""
        found = self.check(job, request)
        if isinstance(found, Headroom):
            return None
        spent = self._spent  # Replaced, so that a copy of the allowance spends by itself.
        self._spent = spent | {key: plus(spent.get(key, {}), n) for key, n in found.costs.items()}
        return found

    def check(self, job: Entry, request: PlacementRequest) -> Allowed | Headroom:
        """The same without taking it, or else the limit that is in the way."""
        context = self._context
        restrictions = job.filing.restrictions if self._state else _restrictions_now(context, job)
        limits = [self._left(job, limit) for limit in self._limits(job)]
        for nodes, whole in self._pool_limits(job):
            limit = self._left(job, whole)
            if not context.clamp(job, request, [limit]):
                restrictions = restrictions._replace(outside=(*restrictions.outside, nodes))
                if not _has_terms(context.cluster, job, restrictions):
                    return limit
            elif _could_enter(context.cluster, job, restrictions, nodes):
                limits.append(limit)
        if (allowed := context.clamp(job, request, limits)) is None:
            alone = (each for each in limits if not context.clamp(job, request, [each]))
            return next(alone, limits[0])
        tasks = [
            (task, wanted.maximum)
            for task, wanted in zip(want_of(job).tasks, allowed.tasks, strict=True)
            if wanted.maximum
        ]
        costs = {
            booking_key(job, limit): {JOBS: 1}
            | total(plus({}, limit.cost(context.cluster, task), pods) for task, pods in tasks)
            for limit in limits
        }
        wanted = tuple(
            PodsWanted(task.name, pods, node_terms(context.cluster, task.shape, restrictions))
            for task, pods in tasks
        )
        return Allowed(wanted, costs)

    def _left(self, job: Entry, limit: Headroom) -> Headroom:
        return less(limit, self._spent.get(booking_key(job, limit), {}))

    def _limits(self, job: Entry) -> Iterator[Headroom]:
        """Shares by weight, and room beside guarantees, grow with the cluster: they are no cap."""
        cache, state = self._context.cache, self._state or self._context.settled
        for limit in headrooms(cache, job, state, lambda queue: queue.listed_share):
            of_nodes = limit.reason == GUARANTEE and limit.name == cache.policies.tree.root.key
            of_pool = limit.reason == POOL or (limit.reason == BORROWING and limit.part)
            if not (of_nodes or of_pool):
                yield limit._replace(region=None)

    def _pool_limits(self, job: Entry) -> Iterator[tuple[NodeSet, Headroom]]:
        """Those of pools that have no nodes yet too, which scheduling leaves out."""
        state = self._state or self._context.settled
        for queue in self._context.queue_of(job).lineage:
            for pool in queue.spec.pools:
                if pool.capability:
                    used = state.of(Account(AccountKind.POOL, queue.key, pool.name))
                    yield pool.nodes, headroom(POOL, queue.key, pool.capability, used, pool.name)
                account = Account(AccountKind.PROTECTED, queue.key, pool.name)
                if pool.deserved and (account, pool.nodes) in job.filing.accounts.pools:
                    used = state.of(account)
                    yield pool.nodes, headroom(BORROWING, queue.key, pool.deserved, used, pool.name)


def _has_terms(cluster: Cluster, job: Entry, restrictions: NodeRestrictions) -> bool:
    return all(node_terms(cluster, task.shape, restrictions) for task in want_of(job).tasks)


def _could_enter(
    cluster: Cluster, job: Entry, restrictions: NodeRestrictions, nodes: NodeSet
) -> bool:
    inside = restrictions._replace(inside=(*restrictions.inside, nodes))
    return any(node_terms(cluster, task.shape, inside) for task in want_of(job).tasks)
