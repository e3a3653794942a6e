"""Turns a right to evict into a hold and its evictions, if the job then fits."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

from muster.models.reasons import JobRef, Phrase
from scheduler.core.accounting import Charge
from scheduler.core.backfill.reserved_starts import ReservedStart
from scheduler.core.context.context import want_of
from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.model.plan import Eviction, Slot
from scheduler.core.preemption.budgets import allowance
from scheduler.core.preemption.search import Pool, Search
from scheduler.core.preemption.victims import EvictionBasis, VictimCandidate, victims_in
from scheduler.core.protections import protected_until

_MOST_IN_VAIN = 10_000
"""After failed searches over this many candidates, the rest wait for the next pass."""


class EvictableJobs:
    """The jobs that may be evicted on some basis, and that no protection shields."""

    def __init__(self, cycle: Cycle, bases: Sequence[EvictionBasis]) -> None:
        self._cycle = cycle
        self.jobs: list[tuple[Entry, EvictionBasis]] = []
        self.emptied = cycle.settled.copy()
        self.more_at = math.inf
        """When a protection next ends."""
        for basis in bases:
            for job in basis.jobs:
                # One plan never both grants to a job and evicts it.
                until = cycle.now if job.key in cycle.grants else protected_until(job, cycle.now)
                if until is not None:
                    self.more_at = min(self.more_at, until)
                elif job.running:
                    self.jobs.append((job, basis))
        self.emptied.release_all([job.running for job, _ in self.jobs if job.running])

    @cached_property
    def pool(self) -> Pool:
        victims = [v for job, basis in self.jobs for v in victims_in(self._cycle, job, basis)]
        budgets = {budget for victim in victims for budget in victim.budgets}
        return Pool(victims, {budget: allowance(self._cycle.cache, budget) for budget in budgets})


def may_evict(cycle: Cycle, turn: Turn) -> bool:
    searched = cycle.cache.unschedulable.lacks_victims(turn.job_class)
    return not (searched or turn.backfill or turn.job_class.want.surplus)


def may_preempt(cycle: Cycle, turn: Turn) -> bool:
    """Whether the job's own terms let it preempt or reclaim now."""
    job = turn.job
    if not may_evict(cycle, turn) or not job.filing.may_preempt:
        return False
    allowed_at = job.standing.submitted_at + (job.gang.preemption.delay or 0)
    if job.gang.preemption.delay and cycle.now < allowed_at:
        oldest = turn.job_class.jobs[0].standing.submitted_at + job.gang.preemption.delay
        turn.failure.retry(oldest if oldest > cycle.now else allowed_at)
        return False
    return True


def evict_for(
    cycle: Cycle,
    turn: Turn,
    bases: Sequence[EvictionBasis],
    *,
    same_for: Hashable = None,
    accepts: Callable[[Charge], bool] | None = None,
) -> bool:
    """Evict the cheapest victims that let the job start, and hold their room for it.

    Calls with an equal `same_for` share one list of candidates. `accepts` may veto the hold.
    """
    job, request = turn.job, cycle.request(turn.job)
    if request is None or not cycle.reach(turn.job_class):
        return False
    candidates = cycle.remember(same_for or object(), lambda: EvictableJobs(cycle, bases))
    turn.failure.retry(candidates.more_at)
    turn.hopeless = not candidates.jobs or not cycle.fits(job, request, candidates.emptied)
    if turn.hopeless:
        return False
    state, victims = cycle.settled, []
    if not cycle.fits(job, request, state):
        if cycle.searched_in_vain > _MOST_IN_VAIN:
            turn.failure.inconclusive = True
            cycle.wake(cycle.now)
            return False
        selection = Search(cycle, job, request, candidates.pool).run(candidates.emptied)
        if selection is None:
            cycle.searched_in_vain += len(candidates.pool.cheapest)
            return False
        state, victims = selection.state, list(selection.chosen)
    found = cycle.find(job, request, [state], surplus=False)
    if found is None:
        return False
    charge = cycle.charge(job, found)
    if accepts is not None and not accepts(charge):
        return False
    reserved_starts = cycle.reserved_starts.outlasted_by(job, cycle.reserved_starts.all())
    for reserved in reserved_starts:
        freed = [victim.charge for victim in victims if not reserved.comes_after(victim.job)]
        if _binds(cycle, reserved, job) and not reserved.survives(charge, freed):
            turn.failure.inconclusive = True
            cycle.wake(cycle.reserved_starts.period(reserved.job)[1])
            return False
    cycle.hold(job, want_of(job).members(found), _orders(job, victims))
    return True


def _binds(cycle: Cycle, reserved: ReservedStart, job: Entry) -> bool:
    """A reservation yields to a job that could evict its gang as soon as that had started."""
    holder = reserved.job
    if holder.filing.queue == job.filing.queue:
        return holder.filing.priority >= job.filing.priority
    return cycle.shares.within(cycle.queue_of(holder), cycle.settled, reserved.request.least)


def _orders(job: Entry, victims: Sequence[VictimCandidate]) -> tuple[Eviction, ...]:
    slots: dict[str, list[Slot]] = {}
    for victim in victims:
        slots.setdefault(victim.job.key, []).extend(victim.slots)
    return tuple(
        Eviction(
            key,
            tuple(sorted(slots[key])),
            victim.basis.reason,
            Phrase(
                "Made way for {job}: {why}.",
                job=JobRef(job.key),
                why=victim.basis.explain(victim.job),
            ),
        )
        for key, victim in sorted({victim.job.key: victim for victim in victims}.items())
    )
