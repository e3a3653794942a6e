"""Tells when a job does better to wait for others to reach their run limits than to evict."""

import math
from collections.abc import Iterator

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.placement import PlacementRequest
from scheduler.core.preemption.planner import EvictionPlan, planner_of
from scheduler.core.preemption.reclaim import share_limits
from scheduler.core.preemption.search import Victims

LONG_RUN = 600.0
"""A job that would lose more seconds of work than this is evicted only as a last resort."""
PATIENCE = 3600.0
"""A job spares the victims of a long run if run limits free its room within so many seconds."""
_MOST_EQUALS = 16


def longest_lost(cycle: Cycle) -> float:
    """The longest run to evict at first. With no end in sight, sparing one only defers its loss."""
    return LONG_RUN if any(_ending(cycle, cycle.now + PATIENCE)) else math.inf


def plan_or_wait(
    cycle: Cycle, job: Entry, request: PlacementRequest, *, growing: bool
) -> tuple[EvictionPlan | None, bool]:
    """The best plan, and whether one that loses a long run was left unsought, to wait instead."""
    if (longest := longest_lost(cycle)) < math.inf:
        sparing = planner_of(cycle, longest)
        plan = sparing.best(job, request, growing=growing)
        if plan or not sparing.has_spared:
            return plan, False
        ended = cycle.remember(PATIENCE, lambda: _after_limits(cycle, cycle.now + PATIENCE))
        if ended and cycle.fits(job, request, ended):
            return None, True
    return planner_of(cycle, math.inf).best(job, request, growing=growing), False


def freed_as_soon(
    cycle: Cycle, job: Entry, request: PlacementRequest, victims: Victims
) -> float | None:
    """When the victims would have exited, if run limits free the room by then anyway."""
    until = _gone_by(cycle, victims)
    if (state := _after_limits(cycle, until)) is None:
        return None
    state.release_all([victim.charge for victim in victims if not victim.slots])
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
    ending = list(_ending(cycle, _gone_by(cycle, victims)))
    state.release_all([v.charge for v in victims if v.slots and v.job.running not in ending])
    queue = cycle.queue_of(job)
    levels = {queue.branch(cycle.queue_of(v.job))[-1] for v in victims if v.grounds}
    contested = {ground[0].resource for victim in victims for ground in victim.grounds}
    shares = list(share_limits(cycle, job, levels, contested, state)) if levels else []
    return cycle.find(job, request, [state], surplus=False, limits=shares) is not None


def _gone_by(cycle: Cycle, victims: Victims) -> float:
    return cycle.now + max((victim.grace for victim in victims), default=0.0)


def _after_limits(cycle: Cycle, until: float) -> ResourceState | None:
    """The state without the jobs that their limits have ended by then. None if there are none."""
    if not (ending := list(_ending(cycle, until))):
        return None
    state = cycle.settled.copy()
    state.release_all(ending)
    return state


def _ending(cycle: Cycle, until: float) -> Iterator[Charge]:
    for end, key in cycle.cache.running.by_end:
        if end > until:
            return
        job = cycle.cache.jobs[key]
        gone_by = job.started_at + job.limit + max(task.grace for task in job.gang.tasks)
        if job.running and cycle.now < gone_by <= until:
            yield job.running
