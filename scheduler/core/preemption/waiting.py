"""Tells when a job does better to wait for others to reach their run limits than to evict."""

import math
from collections.abc import Iterator

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.placement import PlacementRequest
from scheduler.core.preemption.planner import EvictionPlan, planner_of
from scheduler.core.preemption.search import Victims

LONG_RUN = 600.0
"""A job that would lose more seconds of work than this is evicted only as a last resort."""
PATIENCE = 1800.0
"""A job spares the victims of a long run if run limits free its room within so many seconds."""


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
    until = cycle.now + max((victim.grace for victim in victims), default=0.0)
    if (state := _after_limits(cycle, until)) is None:
        return None
    state.release_all([victim.charge for victim in victims if not victim.slots])
    for reserved in cycle.reserved_starts.all():
        if reserved.start <= until and reserved.concerns(job):
            state.charge(reserved.pin())
    return until if cycle.fits(job, request, state) else None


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
