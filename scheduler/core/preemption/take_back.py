"""Tells whether a waiting job would at once take back the room that another is about to get."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from muster.models.controls import Preemption
from scheduler.core.accounting import ResourceState
from scheduler.core.cache.pending import EquivalenceClass
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, Filing, want_of
from scheduler.core.model.resources import Amounts, counted_as, total
from scheduler.core.placement import Placement, PlacementRequest
from scheduler.core.policy.queues import Queue
from scheduler.core.preemption.own_queue import surplus_of
from scheduler.core.preemption.planner import Entrant, EvictionPlanner
from scheduler.core.preemption.reclaim import share_limits, sizes_of
from scheduler.core.preemption.search import Victims
from scheduler.core.preemption.victims import VictimCandidate, without_count
from scheduler.core.preemption.waiting import longest_lost, takes_long_runs, widened
from scheduler.core.protections import may_preempt_from, protected_until

_MOST_SEARCHES = 8
_MOST_PLACEMENTS = 256


def taken_back_by(
    cycle: Cycle, job: Entry, placement: Placement, state: ResourceState, victims: Victims = ()
) -> Entry | None:
    """A waiting job that would evict pods from these places, were they granted in this state.

    A sweep's running elements are never taken for an equal, so new ones do not start in its way.
    """
    size = len(job.standing.members) + sum(map(len, placement))
    rivals = list(_equals(cycle, job)) if size > max(1, job.minimum) else []
    if cycle.contested:
        rivals += owners(cycle, job, cycle.charge(job, placement).amounts, state, preempting=True)
    if (unschedulable := cycle.cache.unschedulable).is_crowded and not job.gang.in_turn:
        # A job with no victims seldom gains some by another's start, and finding out is costly.
        rivals = [each for each in rivals if not unschedulable.lacks_victims(each)]
    if not rivals:
        return None
    entrant = _entrant(cycle, job, placement, victims)
    evictable = protected_until(entrant.job, cycle.now) is None
    state, searches = state.copy(), 0
    state.release_all([job.running] if job.running else [])
    state.charge_all([entrant.job.running] if entrant.job.running else [])
    for job_class in sorted(rivals, key=cycle.best_rank):
        rival = job_class.jobs[0]
        gives_way = job.gang.in_turn and rival.filing.queue == job.filing.queue
        if not gives_way and not (evictable and may_preempt_from(rival) <= cycle.now):
            continue
        request = cycle.request(rival, past_drains=True)  # This very start may end a drain.
        if request is None or _all_start(cycle, job, job_class, request, state):
            continue
        if gives_way:
            unprotected = replace(entrant.job, gang=replace(job.gang, preemption=Preemption()))
            planner = EvictionPlanner(cycle, state, 0.0, entrant._replace(job=unprotected))
            plan = planner.plan(rival, request, [surplus_of([unprotected])])
        else:
            longest = longest_lost(cycle, rival, request)
            planner = EvictionPlanner(cycle, state, longest, entrant)
            plan = planner.best(rival, request, growing=job_class.want.surplus)
            while plan is None and planner.has_spared and takes_long_runs(cycle, rival, planner):
                planner = EvictionPlanner(cycle, state, longest := widened(longest), entrant)
                plan = planner.best(rival, request, growing=job_class.want.surplus)
        if (
            plan
            and any(_is_new(cycle, entrant, victim) for victim in plan.victims)
            and not cycle.reserved_starts.barring(
                rival, plan.placement, [(v.job, v.charge) for v in plan.victims]
            )
        ):
            return rival
        if (searches := searches + 1) == _MOST_SEARCHES:
            break
    return None


def _is_new(cycle: Cycle, entrant: Entrant, victim: VictimCandidate) -> bool:
    if victim.job.key == entrant.job.key and not entrant.slots.isdisjoint(victim.slots):
        return True
    return bool(victim.grounds) and (
        victim.job.key in cycle.grants or victim.job.started_at == cycle.now
    )


def owners(
    cycle: Cycle, job: Entry, amounts: Amounts, state: ResourceState, *, preempting: bool = False
) -> Sequence[EquivalenceClass]:
    """The waiting jobs of other queues that are within a share which the job would borrow from.

    With `preempting`, also those that would be once they had evicted in their own queues.
    """
    shares, queue = cycle.shares, cycle.queue_of(job)
    beyond = {level: shares.beyond(level, state, amounts) for level in queue.lineage[:-1]}
    pooled = {name for q in queue.lineage for pool in q.spec.pools for name in pool.deserved}
    if not pooled and not any(beyond.values()):
        return ()

    def work_out() -> list[EquivalenceClass]:
        lent = {level: names | pooled for level, names in beyond.items()}
        return list(_owners(cycle, queue, lent, state, preempting))

    if state is not cycle.settled:
        return work_out()
    return cycle.remember((owners, queue, preempting, *map(frozenset, beyond.values())), work_out)


def _owners(
    cycle: Cycle,
    queue: Queue,
    lent: Mapping[Queue, set[str]],
    state: ResourceState,
    preempting: bool,
) -> Iterator[EquivalenceClass]:
    """`lent` has, for each level of the borrower's queue, the resources that it would borrow."""

    def claims(other: Queue) -> list[tuple[str, int, float]]:
        """Each resource that the other queue might take back, with its use and its share."""
        if other.spec.namespace or other in queue.lineage or queue in other.lineage:
            return []
        level = other.branch(queue)[-1]
        used, share = level.usage(state), cycle.shares.deserved[level]
        return [(r, used.get(r, 0), share.get(r, math.inf)) for r in lent[queue.branch(other)[-1]]]

    def lefts(filing: Filing) -> list[tuple[str, float]]:
        """What such a job may take of each of those."""
        if (key := filing.queue) not in by_queue:
            by_queue[key] = claims(cycle.cache.policies.tree.queues[key])
        freed = _yielding(cycle, filing) if preempting and by_queue[key] else {}
        return [(r, share - used + freed.get(r, 0)) for r, used, share in by_queue[key]]

    by_queue: dict[str, list[tuple[str, int, float]]] = {}
    by_priority: dict[tuple[str, int], list[tuple[str, float]]] = {}
    for job_class in cycle.cache.pending.classes.values():
        filing = job_class.filing
        if (own := by_priority.get(key := (filing.queue, filing.priority))) is None:
            own = by_priority[key] = lefts(filing)
        for name, left in own:
            need = job_class.want.request.least_counted
            if need[name] <= left if name in need else name in counted_as(need):
                if cycle.reach(job_class):
                    yield job_class
                break


def _yielding(cycle: Cycle, filing: Filing) -> Amounts:
    """The most that a job could free in its own queue."""
    running, queue, priority = cycle.cache.running, filing.queue, filing.priority
    if not running.any_yield(queue, priority):
        return {}

    def work_out() -> Amounts:
        lower = [use for each, use in running.use_by_priority(queue).items() if each < priority]
        elastic = [e for e in running.elastic[queue].values() if e.filing.priority == priority]
        return total([*lower, sizes_of(elastic).total])

    return cycle.remember((_yielding, queue, priority), work_out)


def _equals(cycle: Cycle, job: Entry) -> Iterator[EquivalenceClass]:
    """The waiting minima of its own queue that its surplus makes way for."""
    filing = job.filing
    for job_class in cycle.cache.pending.classes.values():
        other = job_class.filing
        if (
            other.queue == filing.queue
            and other.priority >= filing.priority
            and not job_class.want.surplus
            and any(each.key != job.key for each in job_class.jobs[:2])
            and cycle.reach(job_class)
            and not (job.gang.in_turn and _has_had_more(cycle, other, filing))
        ):
            yield job_class


def _has_had_more(cycle: Cycle, other: Filing, own: Filing) -> bool:
    """Whether fair share puts the other's jobs behind."""
    if other.group is None or own.group is None or other.priority > own.priority:
        return False
    return cycle.use_of(other.group) > cycle.use_of(own.group)


def _entrant(cycle: Cycle, job: Entry, placement: Placement, victims: Victims) -> Entrant:
    standing, slots = job.standing, want_of(job).members(placement)
    started_at = standing.started_at if standing.members else cycle.now
    members = {**standing.members, **slots}
    grown = replace(job, standing=replace(standing, members=members, started_at=started_at))
    grown.running = cycle.cache.charge_of(grown, members, ())
    return Entrant(grown, set(slots), {victim.job.key for victim in victims})


def _all_start(
    cycle: Cycle,
    job: Entry,
    rivals: EquivalenceClass,
    request: PlacementRequest,
    state: ResourceState,
) -> bool:
    """Charge to the state those of the rivals that fit it by right. False if some are left."""
    rival, queue = rivals.jobs[0], cycle.queue_of(job)
    levels = cycle.queue_of(rival).branch(queue)[-1:]
    size = request.maximum if levels else request.minimum
    pods = size * (len(rivals.jobs) - (cycle.cache.pending.class_of(job) is rivals))
    borrowed = cycle.shares.above(queue.branch(levels[0])[-1], state) if levels else ()
    for _ in range(_MOST_PLACEMENTS):
        if pods < request.minimum:
            break
        limits = list(share_limits(cycle, rival, levels, borrowed, state)) if levels else []
        found = cycle.find(rival, request, [state], surplus=bool(levels), limits=limits)
        if found is None:
            return False
        if cycle.reserved_starts.barring(rival, found, ()):
            break
        state.charge(without_count(cycle.charge(rival, found), rival))
        pods -= sum(map(len, found))
    return True
