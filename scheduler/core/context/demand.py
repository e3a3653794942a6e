"""What each queue's jobs use or could use, and on which nodes. Shares follow from it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from scheduler.core.accounting import AccountUsage
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.cache.charges import kept
from scheduler.core.context.limits import (
    CAPABILITY,
    GUARANTEE,
    POOL,
    Headroom,
    clamp_to_limits,
    headroom,
)
from scheduler.core.jobs import Entry, Footprint, want_of
from scheduler.core.model.resources import JOBS, Amounts, plus, total
from scheduler.core.placement import Cluster, PlacementRequest

QueueDemand = dict[str, dict[Footprint, Amounts]]
"""By queue, and then by where the jobs can run."""


def demand_of(
    cache: SchedulerCache,
    waiting: Sequence[Sequence[Entry]],
    limits_of: Callable[[Entry], list[Headroom]],
    accounts: AccountUsage,
) -> QueueDemand:
    """`waiting` has lists of identical jobs, of which only what their limits allow counts.

    The jobs that have no limits are not among them: the cache has their sum.
    """
    demand: QueueDemand = defaultdict(dict)
    for queue, amounts in cache.running.by_footprint().items():
        demand[queue] = dict(amounts)
    for (queue, footprint), sums in cache.unschedulable.demand.sums.items():
        demand[queue][footprint] = plus(demand[queue].get(footprint, {}), sums)

    def add(job: Entry, amounts: Amounts, times: int = 1) -> None:
        own, footprint = demand[job.filing.queue], job.footprint
        own[footprint] = plus(own.get(footprint, {}), amounts, times)

    for job in cache.leaving.values():
        add(job, job.leaving.amounts if job.leaving else {})
    lefts: dict[Hashable, Amounts] = {}
    for jobs in waiting:
        job, number = jobs[0], len(jobs)
        if limits := limits_of(job):
            limits = list(_blocking(cache, job, limits, accounts))
        if not limits:
            add(job, most_of(cache.cluster, job, want_of(job).request), number)
        while number and limits:
            limits = [h._replace(left=lefts.get((job.filing.queue, h.key), h.left)) for h in limits]
            request = clamp_to_limits(cache.cluster, want_of(job), want_of(job).request, limits)
            if request is None:
                break
            costs = [_cost(cache.cluster, job, request, limit) for limit in limits]
            times = min([number, *map(_times, costs, limits)])
            for cost, limit in zip(costs, limits, strict=True):
                left = {name: n - times * cost.get(name, 0) for name, n in limit.left.items()}
                lefts[job.filing.queue, limit.key] = left
            add(job, most_of(cache.cluster, job, request), times)
            number -= times
    return demand


def _blocking(
    cache: SchedulerCache, job: Entry, limits: Sequence[Headroom], accounts: AccountUsage
) -> Iterator[Headroom]:
    """The limits as they would be once the job had evicted all that it might."""
    filing = job.filing
    for limit in limits:
        if limit.region is not None or limit.reason == GUARANTEE:
            continue
        if limit.reason not in (CAPABILITY, POOL):
            yield limit
        elif filing.may_preempt and cache.running.any_below(filing.queue, filing.priority):
            continue
        elif limit.name == filing.queue:
            yield limit
        elif limit.reason == CAPABILITY:  # It may reclaim a parent's cap from its siblings.
            yield headroom(CAPABILITY, limit.name, limit.hard, accounts.of(filing.queue))


def _cost(cluster: Cluster, job: Entry, request: PlacementRequest, limit: Headroom) -> Amounts:
    pairs = zip(want_of(job).tasks, request.tasks, strict=True)
    pods = total(plus({}, limit.cost(cluster, task), wanted.maximum) for task, wanted in pairs)
    return pods | {JOBS: 1}


def _times(cost: Amounts, limit: Headroom) -> int:
    fitting = (n // cost[name] for name, n in limit.left.items() if cost.get(name))
    return int(max(1, min(fitting, default=1 << 62)))


def most_of(cluster: Cluster, job: Entry, request: PlacementRequest) -> Amounts:
    """All that the job would be charged if it had the whole request."""
    if job.gang.exclusive and (found := cluster.placer.place(request, [cluster.base])):
        return kept(cluster, zip(want_of(job).tasks, found, strict=True), job.nodes)
    if len(tasks := request.tasks) == 1:
        return plus({}, cluster.costs.most(tasks[0].shape), tasks[0].maximum)
    return total(plus({}, cluster.costs.most(task.shape), task.maximum) for task in request.tasks)
