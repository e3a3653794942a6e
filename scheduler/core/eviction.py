"""Turns a right to evict into a hold and its evictions, if the job then fits."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from scheduler.core.claims import Claim
from scheduler.core.contract import Eviction, Slot
from scheduler.core.disruption import DisruptionBudget
from scheduler.core.jobs import Entry
from scheduler.core.lineup import Turn
from scheduler.core.outlook import want_of
from scheduler.core.protections import protected_until
from scheduler.core.search import Search
from scheduler.core.victims import Ground, Victim, allowance, victims_in
from scheduler.core.world import Charge, World

if TYPE_CHECKING:
    from scheduler.core.cycle import Cycle


@dataclass(slots=True)
class Candidates:
    victims: list[Victim]
    emptied: World
    allowances: dict[DisruptionBudget, int]
    more_at: float
    """When a protection next ends."""


def may_evict(turn: Turn) -> bool:
    return not (turn.cohort.no_victims or turn.backfill or turn.cohort.want.surplus)


def may_preempt(cycle: "Cycle", turn: Turn) -> bool:
    """Whether the job's own terms let it preempt or reclaim now."""
    job = turn.job
    if not may_evict(turn) or not job.filing.may_preempt:
        return False
    allowed_at = job.standing.submitted_at + (job.gang.preemption.delay or 0)
    if job.gang.preemption.delay and cycle.now < allowed_at:
        oldest = turn.cohort.jobs[0].standing.submitted_at + job.gang.preemption.delay
        cycle.retry(turn, oldest if oldest > cycle.now else allowed_at)
        return False
    return True


def evict_for(
    cycle: "Cycle",
    turn: Turn,
    grounds: Sequence[Ground],
    *,
    same_for: Hashable = None,
    accepts: Callable[[Charge], bool] | None = None,
) -> bool:
    """Evict the cheapest victims that let the job start, and hold their room for it.

    Calls with an equal `same_for` share one list of candidates. `accepts` may veto the hold.
    """
    job, request = turn.job, cycle.request(turn.job)
    if request is None or not cycle.reach(turn.cohort):
        return False
    candidates = cycle.candidates.get(same_for) or _gather(cycle, grounds)
    if same_for is not None:
        cycle.candidates[same_for] = candidates
    cycle.retry(turn, candidates.more_at)
    if not candidates.victims or not cycle.fits(job, request, candidates.emptied):
        return False
    world, victims = cycle.settled, []
    if not cycle.fits(job, request, world):
        search = Search(cycle, job, request, candidates.allowances)
        selection = search.run(candidates.victims, candidates.emptied)
        if selection is None:
            return False
        world, victims = selection.world, list(selection.chosen)
    found = cycle.find(job, request, [world], surplus=False)
    if found is None:
        return False
    charge = cycle.charge(job, found)
    if accepts is not None and not accepts(charge):
        return False
    claims = cycle.claims.outlasted_by(job, cycle.claims.all())
    for claim in claims:
        freed = [victim.charge for victim in victims if victim.job.key not in claim.ended]
        if _binds(cycle, claim, job) and not claim.survives(charge, freed):
            cycle.retry(turn, cycle.claims.period(claim.job)[1], on_any_change=True)
            return False
    cycle.hold(job, want_of(job).members(found), _orders(job, victims))
    return True


def _binds(cycle: "Cycle", claim: Claim, job: Entry) -> bool:
    """A reservation yields to a job that could evict its gang as soon as that had started."""
    holder = claim.job
    if holder.filing.queue == job.filing.queue:
        return holder.filing.priority >= job.filing.priority
    return cycle.shares.within(cycle.queue_of(holder), cycle.settled, claim.request.least)


def _gather(cycle: "Cycle", grounds: Sequence[Ground]) -> Candidates:
    found = Candidates([], cycle.settled.copy(), {}, math.inf)
    for ground in grounds:
        for job in ground.jobs:
            # One plan never both grants to a job and evicts it.
            until = cycle.now if job.key in cycle.grants else protected_until(job, cycle.now)
            if until is not None:
                found.more_at = min(found.more_at, until)
            elif job.running:
                found.victims += victims_in(cycle, job, ground)
                found.emptied.release(job.running)
    for budget in {budget for victim in found.victims for budget in victim.budgets}:
        found.allowances[budget] = allowance(cycle, budget)
    return found


def _orders(job: Entry, victims: Sequence[Victim]) -> tuple[Eviction, ...]:
    slots: dict[str, list[Slot]] = {}
    for victim in victims:
        slots.setdefault(victim.job.key, []).extend(victim.slots)
    return tuple(
        Eviction(
            key,
            tuple(sorted(slots[key])),
            victim.ground.reason,
            f"Made way for {job.key}: {victim.ground.explain(victim.job)}.",
        )
        for key, victim in sorted({victim.job.key: victim for victim in victims}.items())
    )
