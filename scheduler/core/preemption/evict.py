"""Turns a plan of evictions into a hold and its orders, unless the job does better to wait."""

from muster.models.reasons import JobRef, Phrase
from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.plan import Eviction, Slot
from scheduler.core.placement import PlacementRequest
from scheduler.core.preemption.planner import EvictionPlan
from scheduler.core.preemption.search import Victims
from scheduler.core.preemption.take_back import taken_back_by
from scheduler.core.preemption.waiting import freed_as_soon

_MOST_IN_VAIN = 10_000
"""After failed searches over this many candidates, the rest wait for the next pass."""


def may_search(cycle: Cycle, turn: Turn) -> bool:
    """Whether to look for victims in this turn."""
    if turn.backfill or cycle.cache.unschedulable.lacks_victims(turn.job_class):
        return False
    if cycle.now < turn.job.standing.evicts_from:
        turn.failure.retry(turn.job.standing.evicts_from)
        return False
    if cycle.searched_in_vain > _MOST_IN_VAIN:
        turn.failure.inconclusive = True
        cycle.wake(cycle.now)
        return False
    return True


def may_carry_out(
    cycle: Cycle, turn: Turn, request: PlacementRequest, plan: EvictionPlan | None
) -> bool:
    """Whether there is a plan with nothing against it. If not, notes when to try again."""
    job, failure, reserved_starts = turn.job, turn.failure, cycle.reserved_starts
    failure.retry(cycle.unprotected_at)
    if plan is None:
        return False
    if (until := freed_as_soon(cycle, job, request, plan.victims)) is not None:
        failure.retry(until)
        failure.deferred = True
        return False
    reserved_starts.all()
    freed = [(victim.job, victim.charge) for victim in plan.victims]
    if reserved := reserved_starts.barring(job, plan.placement, freed):
        failure.inconclusive = True
        cycle.wake(reserved_starts.period(reserved.job)[1])
        return False
    if taken_back_by(cycle, job, plan.placement, plan.state, plan.victims):
        failure.inconclusive = True
        return False
    return True


def carry_out(cycle: Cycle, job: Entry, plan: EvictionPlan) -> None:
    evictions = _orders(job, plan.victims)
    for victim in plan.victims:
        if victim.basis is None and not victim.ends:
            cycle.hold(victim.job, {})
    cycle.hold(job, want_of(job).members(plan.placement), evictions)


def _orders(job: Entry, victims: Victims) -> tuple[Eviction, ...]:
    slots: dict[str, list[Slot]] = {}
    for victim in victims:
        slots.setdefault(victim.job.key, []).extend(victim.slots)
    bases = {victim.job.key: (victim.job, victim.basis) for victim in victims if victim.basis}
    return tuple(
        Eviction(
            key,
            tuple(sorted(slots[key])),
            basis.reason,
            Phrase("Made way for {job}: {why}.", job=JobRef(job.key), why=basis.explain(victim)),
        )
        for key, (victim, basis) in sorted(bases.items())
    )
