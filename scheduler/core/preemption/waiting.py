"""Tells when a job does better to wait for others to reach their run limits than to evict."""

import math
from dataclasses import replace

from scheduler.core.accounting import ResourceState
from scheduler.core.backfill.beyond_share import borrowed_by, is_outnumbered
from scheduler.core.cache.usage import dominant_share
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.resources import total
from scheduler.core.placement import PlacementRequest
from scheduler.core.preemption.planner import EvictionPlan, EvictionPlanner, planner_of
from scheduler.core.preemption.reclaim import share_limits
from scheduler.core.preemption.run_limits import (
    after_limits,
    any_end_by,
    ending_by,
    long_after_limits,
)
from scheduler.core.preemption.search import Victims
from scheduler.core.preemption.victims import cost_of

LONG_RUN = 180.0
"""A job that would lose more seconds of work than this is evicted only as a last resort."""
PATIENCE = 3600.0
"""A job spares the victims of a long run if run limits free its room within so many seconds."""
LONGEST_WAIT = 14400.0
"""Others may keep taking that room, so it waits for no more than this at a stretch."""
LONGEST_DRAIN = 900.0
"""An urgent job that waits has the first claim on room for so long after its submission."""
_MOST_SHARES = 2
"""With that claim, a queue's urgent jobs come to at most so many times its share."""
_SMALL_JOB = 1 / 32
"""An urgent job waits only if more work would be lost than it could do during the wait.
For that, no job counts as less than this part of the cluster."""
_MOST_EQUALS = 16


def longest_lost(cycle: Cycle, job: Entry, request: PlacementRequest) -> float:
    """The longest run that it may evict. With no room in sight, sparing only defers a loss."""
    if (later := _later(cycle)) is None:
        return math.inf
    if limits := cycle.headrooms(job, [later]):
        fits = cycle.fits_within(job, request, limits, later)
    else:
        fits = cycle.remember((PATIENCE, request), lambda: cycle.fits(job, request, later))
    return LONG_RUN if fits else math.inf


def plan_or_wait(
    cycle: Cycle, job: Entry, request: PlacementRequest, *, growing: bool
) -> tuple[EvictionPlan | None, float | None]:
    """The best plan. Or, if it waits for run limits instead, when it would stop waiting."""
    planner = planner_of(cycle, longest := longest_lost(cycle, job, request))
    room_in_sight = longest < math.inf
    plan = planner.best(job, request, growing=growing)
    if planner.has_spared and plan is None:
        if not is_urgent(cycle, job) and cycle.now < (until := _spares_until(cycle, job)):
            return None, until
        # An urgent or overdue job takes longer runs, as short as will do.
        while plan is None and planner.has_spared:
            planner = planner_of(cycle, longest := widened(longest))
            plan = planner.best(job, request, growing=growing)
        until = job.standing.submitted_at + PATIENCE
        if plan and cycle.now < until and _is_worth_a_wait(cycle, job, request, plan):
            # Once a victim has run too long for this search, a wider one may find a cheaper plan.
            oldest = max((victim.age for victim in plan.victims), default=0.0)
            return None, min(until, cycle.now + longest - oldest + 1)
    elif planner.has_spared and plan and plan.victims:
        harm = _passes_the_loss_on(cycle, job, plan)
        if harm or _loss(cycle, request, plan) > longest:
            other = planner_of(cycle, math.inf).best(job, request, growing=growing)
            if other and (harm or _loss(cycle, request, other) < _loss(cycle, request, plan)):
                plan, longest = other, math.inf
    if plan is None and room_in_sight and _borrows_instead(cycle, job, request):
        return None, drains_until(job)
    if plan and (ending := ending_by(cycle, _gone_by(cycle, plan.victims))):
        # Their room need not be taken from anybody, if it is free by the time the rest is.
        planner = EvictionPlanner(cycle, cycle.settled, longest, ending=ending)
        other = planner.best(job, request, growing=growing)
        if other and _end_with_the_evicted(cycle, other.victims):
            plan = min(plan, other, key=lambda each: cost_of(each.victims))
    return plan, None


def widened(longest: float) -> float:
    """The longest run that the next search may take, after one that found too few victims."""
    return 2 * longest if longest < PATIENCE else math.inf


def takes_long_runs(cycle: Cycle, job: Entry, planner: EvictionPlanner) -> bool:
    """Whether it is urgent, now or in the planner's state, or has waited long enough."""
    return (
        is_urgent(cycle, job)
        or job.filing.priority > planner.usual_priority()
        or cycle.now >= _spares_until(cycle, job)
    )


def _spares_until(cycle: Cycle, job: Entry) -> float:
    job_class = cycle.cache.pending.class_of(job)
    earlier = cycle.cache.unschedulable.spares_until(job_class) if job_class else math.inf
    return min(earlier, cycle.now + LONGEST_WAIT)


def is_urgent(cycle: Cycle, job: Entry) -> bool:
    """Whether it outranks most running jobs."""
    return job.filing.priority > cycle.cache.running.usual_priority()


def drains_until(job: Entry) -> float:
    return job.standing.submitted_at + LONGEST_DRAIN


def goes_first(cycle: Cycle, job: Entry, request: PlacementRequest) -> bool:
    """Whether, while it waits for run limits, it gets room before every queue's lower jobs."""
    return (
        cycle.now < drains_until(job)
        and not want_of(job).surplus
        and is_urgent(cycle, job)
        and _may_borrow(cycle, job, request)
    )


def _may_borrow(cycle: Cycle, job: Entry, request: PlacementRequest) -> bool:
    """A queue must not win the cluster by calling all its jobs urgent."""
    if not cycle.contested:
        return True
    need, running = cycle.need(job, request), cycle.cache.running
    priority, holders = job.filing.priority, [cycle.cache.jobs[key] for key in cycle.holds]
    holders = [each for each in holders if each.filing.priority >= priority]
    for level in cycle.queue_of(job).lineage[:-1]:
        uses = (running.use_by_priority(queue.key).items() for queue in level.subtree())
        urgent = [amounts for use in uses for each, amounts in use if each >= priority]
        held = [cycle.holds[e.key].amounts for e in holders if level in cycle.queue_of(e).lineage]
        used = total([*urgent, *held])
        for name, share in cycle.shares.deserved[level].items():
            if name in need and used.get(name, 0) + need[name] > _MOST_SHARES * share:
                return False
    return not is_outnumbered(cycle, job, request, borrowed_by(cycle, job, request))


def _borrows_instead(cycle: Cycle, job: Entry, request: PlacementRequest) -> bool:
    """Whether a job with too few victims goes first too, as its queue's turn may be long in coming.

    That is of use only if its queue has long runs. Else the owners would take the room back.
    """
    running, queue = cycle.cache.running, job.filing.queue
    if not (cycle.contested and is_urgent(cycle, job)):
        return False
    young = running.unsaved_from(queue, cycle.now - LONG_RUN)
    return (
        len(young) < len(running.by_queue.get(queue, ()))
        and (cycle.any_above_share or running.any_yield(queue, job.filing.priority))
        and goes_first(cycle, job, request)
    )


def _is_worth_a_wait(
    cycle: Cycle, job: Entry, request: PlacementRequest, plan: EvictionPlan
) -> bool:
    """Whether the loss is great, or other jobs' limits keep the whole wait shorter than it."""
    if (loss := _loss(cycle, request, plan, _SMALL_JOB)) > PATIENCE:
        return True
    until = job.standing.submitted_at + loss
    victims = {victim.job for victim in plan.victims}
    others = [each for each in ending_by(cycle, until) if each not in victims]
    if not others or not _may_borrow(cycle, job, request):
        return False
    state = cycle.settled.copy()
    state.release_all([each.running for each in others if each.running])
    return cycle.fits(job, request, state)


def _end_with_the_evicted(cycle: Cycle, victims: Victims) -> bool:
    """A hold can count on a run limit only for as long as its victims may take to exit."""
    until = _gone_by(cycle, victims)
    return any(v.slots for v in victims) and all(v.job.gone_by <= until for v in victims if v.ends)


def _loss(
    cycle: Cycle, request: PlacementRequest, plan: EvictionPlan, least: float = 1e-9
) -> float:
    """The victims' lost work, as seconds of a job of this size."""
    size = dominant_share(request.least, cycle.cluster.allocatable)
    return sum(victim.lost_work for victim in plan.victims) / max(size, least)


def _later(cycle: Cycle) -> ResourceState | None:
    """The state at the end of a job's patience. None if no job reaches its limit by then."""

    def work_out() -> ResourceState | None:
        ends = any_end_by(cycle, cycle.now + PATIENCE)
        return long_after_limits(cycle, PATIENCE) if ends else None

    return cycle.remember(PATIENCE, work_out)


def _passes_the_loss_on(cycle: Cycle, job: Entry, plan: EvictionPlan) -> bool:
    """Whether a victim could not wait for run limits itself, and so might evict the spared."""
    later = _later(cycle)
    assert later is not None
    stopped = [victim for victim in plan.victims if victim.whole]
    state, until = later.copy(), cycle.now + PATIENCE
    state.release_all([v.charge for v in stopped if not cycle.now < v.job.gone_by <= until])
    state.charge(cycle.charge(job, plan.placement))
    for victim in stopped[:_MOST_EQUALS]:
        standing = replace(victim.job.standing, members={}, leaving={})
        again = replace(victim.job, standing=standing, running=None, leaving=None)
        again.want = again.find_want(cycle.cluster)
        if (
            again.want
            and not again.filing.problem
            and not cycle.fits(again, again.want.request, state)
        ):
            return True
    return False


def freed_as_soon(
    cycle: Cycle, job: Entry, request: PlacementRequest, victims: Victims
) -> float | None:
    """When the victims would have exited, if run limits free the room by then anyway."""
    until = _gone_by(cycle, victims)
    if not any_end_by(cycle, until):
        return None
    state = after_limits(cycle, until)
    state.release_all([v.charge for v in victims if not (v.slots or v.ends)])
    for reserved in cycle.reserved_starts.all():
        if reserved.start <= until and reserved.concerns(job):
            state.charge(reserved.pin())
    if not cycle.fits(job, request, state) or _serve_an_equal(cycle, job, request, victims, state):
        return None
    return until


def _serve_an_equal(
    cycle: Cycle, job: Entry, request: PlacementRequest, victims: Victims, state: ResourceState
) -> bool:
    """Whether the state is too small for all the jobs like this one, and the victims would help."""
    job_class = cycle.cache.pending.class_of(job)
    if job_class is None or len(job_class.jobs) == 1:
        return False
    for _ in job_class.jobs[:_MOST_EQUALS]:
        if (found := cycle.find(job, request, [state], surplus=False)) is None:
            break
        state.charge(cycle.charge(job, found))
    else:
        return False
    ending = ending_by(cycle, _gone_by(cycle, victims))
    state.release_all([v.charge for v in victims if v.slots and v.job not in ending])
    queue = cycle.queue_of(job)
    levels = {queue.branch(cycle.queue_of(v.job))[-1] for v in victims if v.grounds}
    contested = {ground[0].resource for victim in victims for ground in victim.grounds}
    shares = list(share_limits(cycle, job, levels, contested, state)) if levels else []
    return cycle.find(job, request, [state], surplus=False, limits=shares) is not None


def _gone_by(cycle: Cycle, victims: Victims) -> float:
    return cycle.now + max((victim.grace for victim in victims), default=0.0)
