"""Turns a right to evict into a hold and its evictions, if the job then fits."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from scheduler.core.accounting import Charge
from scheduler.core.backfill.reserved_starts import ReservedStart
from scheduler.core.context.context import want_of
from scheduler.core.context.job_iterator import Turn
from scheduler.core.jobs import Entry
from scheduler.core.model.plan import Eviction, Slot
from scheduler.core.preemption.search import Pool, Search
from scheduler.core.preemption.victims import EvictionBasis, VictimCandidate, allowance, victims_in
from scheduler.core.protections import protected_until

if TYPE_CHECKING:
    from scheduler.core.cycle import Cycle

_MOST_IN_VAIN = 10_000
"""After failed searches over this many candidates, the rest wait for the next pass."""


class EvictableJobs:
    """The jobs that some grounds cover and that no protection shields."""

    def __init__(self, cycle: "Cycle", grounds: Sequence[EvictionBasis]) -> None:
        self._cycle = cycle
        self.jobs: list[tuple[Entry, EvictionBasis]] = []
        self.emptied = cycle.settled.copy()
        self.more_at = math.inf
        """When a protection next ends."""
        for ground in grounds:
            for job in ground.jobs:
                # One plan never both grants to a job and evicts it.
                until = cycle.now if job.key in cycle.grants else protected_until(job, cycle.now)
                if until is not None:
                    self.more_at = min(self.more_at, until)
                elif job.running:
                    self.jobs.append((job, ground))
        self.emptied.release_all([job.running for job, _ in self.jobs if job.running])

    @cached_property
    def pool(self) -> Pool:
        victims = [v for job, ground in self.jobs for v in victims_in(self._cycle, job, ground)]
        budgets = {budget for victim in victims for budget in victim.budgets}
        return Pool(victims, {budget: allowance(self._cycle, budget) for budget in budgets})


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
    grounds: Sequence[EvictionBasis],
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
    candidates = cycle.remember(same_for or object(), lambda: EvictableJobs(cycle, grounds))
    cycle.retry(turn, candidates.more_at)
    turn.hopeless = not candidates.jobs or not cycle.fits(job, request, candidates.emptied)
    if turn.hopeless:
        return False
    world, victims = cycle.settled, []
    if not cycle.fits(job, request, world):
        if cycle.searched_in_vain > _MOST_IN_VAIN:
            cycle.retry(turn, cycle.now, on_any_change=True)
            return False
        selection = Search(cycle, job, request, candidates.pool).run(candidates.emptied)
        if selection is None:
            cycle.searched_in_vain += len(candidates.pool.cheapest)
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
        freed = [victim.charge for victim in victims if not claim.comes_after(victim.job)]
        if _binds(cycle, claim, job) and not claim.survives(charge, freed):
            cycle.retry(turn, cycle.claims.period(claim.job)[1], on_any_change=True)
            return False
    cycle.hold(job, want_of(job).members(found), _orders(job, victims))
    return True


def _binds(cycle: "Cycle", claim: ReservedStart, job: Entry) -> bool:
    """A reservation yields to a job that could evict its gang as soon as that had started."""
    holder = claim.job
    if holder.filing.queue == job.filing.queue:
        return holder.filing.priority >= job.filing.priority
    return cycle.shares.within(cycle.queue_of(holder), cycle.settled, claim.request.least)


def _orders(job: Entry, victims: Sequence[VictimCandidate]) -> tuple[Eviction, ...]:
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
