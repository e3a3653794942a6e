"""Works out whom a job may evict, and has the search choose among them. It decides nothing."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, TypeVar

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.context.limits import Headroom, is_unlimited
from scheduler.core.context.regional import excess
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.model.plan import Slot
from scheduler.core.model.resources import (
    ANY_GPU,
    GPU,
    PLUGIN_GPU,
    Amounts,
    counted_as,
    total,
)
from scheduler.core.placement import Placement, PlacementRequest
from scheduler.core.policy.queues import Queue
from scheduler.core.preemption.own_queue import holders_behind, own_bases
from scheduler.core.preemption.reclaim import (
    Borrower,
    grounds_against,
    share_limits,
    sizes_of,
)
from scheduler.core.preemption.search import Search, Victims
from scheduler.core.preemption.victims import (
    EvictionBasis,
    VictimCandidate,
    VictimSet,
    cost_of,
    ending_room,
    held_room,
    victims_in,
)
from scheduler.core.protections import protected_until

T = TypeVar("T")


class EvictionPlan(NamedTuple):
    """Victims, and the job's places once they have gone."""

    victims: Victims
    placement: Placement
    state: ResourceState
    """Without the victims, and without the job."""


class Entrant(NamedTuple):
    """A job as it would be after a grant that has not been made."""

    job: Entry
    slots: set[Slot]
    displaced: set[str]
    """The jobs that it would evict, or whose holds it would take."""


class _Means(NamedTuple):
    """What a queue's jobs with the same rights could free, whatever they ask for."""

    inside: Amounts
    """The most in their own queue."""
    borrowers: list[Borrower]
    floors: dict[Queue, list[tuple[str, int, float]]]
    """For each level: a resource, its use however much were evicted within it, and its share."""


class EvictionPlanner:
    """Plans evictions in one state, which must not change while the planner is in use."""

    def __init__(
        self,
        cycle: Cycle,
        state: ResourceState,
        longest: float,
        entrant: Entrant | None = None,
        ending: Collection[Entry] = (),
    ) -> None:
        """It spares the jobs that would lose more than `longest` seconds of work.

        The room of the `ending` jobs can be had without evicting them.
        """
        self._ending = {job: ending_room(job) for job in ending}
        self._cycle, self._state, self._longest, self._entrant = cycle, state, longest, entrant
        self.has_spared = False
        self._memo: dict[Hashable, Any] = {}

    def best(self, job: Entry, request: PlacementRequest, *, growing: bool) -> EvictionPlan | None:
        """The cheapest way to make room by reclaim, by preemption, or by both."""
        cycle, filing = self._cycle, job.filing
        own = []
        if self._entrant or cycle.cache.running.any_yield(filing.queue, filing.priority):
            own = own_bases(cycle, job, self._jobs(filing.queue), self._remember, growing=growing)
        held = self._without_eviction(job)
        means = self._remember((filing.queue, *own, *held), lambda: self._means(job, own, held))
        best = None
        for bases, levels, contested in self._ways_to_reclaim(job, request, means):
            plan = self.plan(job, request, [*bases, *own], levels, contested)
            if plan and (best is None or cost_of(plan.victims) < cost_of(best.victims)):
                best = plan
        # Its own queue alone may do better, as no share then binds it.
        only_reclaims = best and all(victim.grounds for victim in best.victims)
        if not only_reclaims and self._could_cover(request, [means.inside]):
            plan = self.plan(job, request, own)
            if plan and (best is None or cost_of(plan.victims) <= cost_of(best.victims)):
                best = plan
        return best

    def plan(
        self,
        job: Entry,
        request: PlacementRequest,
        bases: Sequence[EvictionBasis],
        levels: Collection[Queue] = (),
        contested: Collection[str] = (),
    ) -> EvictionPlan | None:
        """Among these jobs, within the shares of these levels of the contested resources."""
        cycle, state = self._cycle, self._state
        held = self._without_eviction(job)
        if not held and not any(map(self._exposed, bases)):
            return None

        def shares(after: ResourceState) -> list[Headroom]:
            return list(share_limits(cycle, job, levels, contested, after)) if levels else []

        def fits(after: ResourceState) -> bool:
            limits = [*cycle.headrooms(job, [after]), *shares(after)]
            return cycle.fits_within(job, request, limits, after)

        def place(after: ResourceState) -> Placement | None:
            return cycle.find(job, request, [after], surplus=False, limits=shares(after))

        def charge(after: ResourceState) -> Charge | None:
            return cycle.charge(job, places) if (places := place(after)) else None

        def accepts(victims: Victims, after: ResourceState) -> bool:
            return not any(victim.grounds for victim in victims) or bool(
                (found := place(after)) and self._is_just(job, request, found, victims, after)
            )

        if not fits(self._emptied(bases, held)):
            return None
        found: tuple[Victims, ResourceState] | None = (), state
        if not fits(state):
            victims = [victim for basis in bases for victim in self._victims(basis)]
            limits = [*cycle.headrooms(job, [state]), *shares(state)]
            limited = any(h.region for h in limits) or not cycle.clamp(job, request, limits)
            search = Search(cycle.cluster, request, state, fits, accepts, charge, limited=limited)
            found = search.run([*held, *victims])
            cycle.searched_in_vain += 0 if found else len(victims)
        placement = place(found[1]) if found else None
        return EvictionPlan(found[0], placement, found[1]) if found and placement else None

    def _is_just(
        self,
        job: Entry,
        request: PlacementRequest,
        placement: Placement,
        victims: Victims,
        after: ResourceState,
    ) -> bool:
        """Judge a reclaim on the resources that these very places lack."""
        cycle, cluster, queue = self._cycle, self._cycle.cluster, self._cycle.queue_of(job)
        lacking = cluster.regions.overflows(request, placement, self._state.capacity)
        for limit in cycle.headrooms(job, [self._state]):
            lacking |= excess(cluster, job, limit, placement)
        contested, chosen = counted_as(lacking), VictimSet.of(victims)
        levels = {queue.branch(cycle.queue_of(v.job))[-1] for v in victims if v.grounds}
        return bool(chosen and chosen.is_just(contested)) and not any(
            excess(cluster, job, limit, placement)
            for limit in share_limits(cycle, job, levels, contested, after)
        )

    def _means(self, job: Entry, own: Sequence[EvictionBasis], held: Victims) -> _Means:
        cycle, queue = self._cycle, self._cycle.queue_of(job)
        inside = total([*map(self._most, own), *(victim.charge.amounts for victim in held)])
        borrowers = self._remember(queue, lambda: list(self._borrowers(queue)))
        floors = {}
        for level in {borrower.level for borrower in borrowers}:
            freed: list[Mapping[str, float]] = [inside]
            freed += [b.most for b in borrowers if level in b.level.lineage[1:]]
            used = level.usage(self._state)
            floors[level] = [
                (r, used.get(r, 0) - int(sum([each.get(r, 0) for each in freed])), share)
                for r, share in cycle.shares.deserved[level].items()
            ]
        return _Means(inside, borrowers, floors)

    def _ways_to_reclaim(
        self, job: Entry, request: PlacementRequest, means: _Means
    ) -> Iterator[tuple[list[EvictionBasis], set[Queue], set[str]]]:
        """Whom to reclaim from, and the levels and resources whose shares then bind the job."""
        if not means.borrowers:
            return
        cycle, need = self._cycle, request.least_counted
        lost = {
            level: {r for r, used, share in floors if r in need and used + need[r] > share}
            for level, floors in means.floors.items()
        }
        open_to = [b for b in means.borrowers if not b.resources <= lost[b.level]]
        if not (open_to and self._could_cover(request, [means.inside, *[b.most for b in open_to]])):
            return
        queue, limited = cycle.queue_of(job), None if is_unlimited(cycle.cache, job) else job
        certain, possible = self._remember(
            (request, limited), partial(cycle.contention, job, request, self._state)
        )
        open_to = [borrower for borrower in open_to if not certain & lost[borrower.level]]
        levels = [level for level in queue.lineage if any(b.level is level for b in open_to)]
        sure = {q for q in levels if not certain & cycle.shares.beyond(q, self._state, need)}
        unsure = [level for level in levels if level not in sure]
        tried: list[list[EvictionBasis]] = [[]]
        for names in (certain, possible):
            for some in (c for n in range(len(unsure) + 1) for c in combinations(unsure, n)):
                allowed = [b for b in open_to if b.level in sure or b.level in some]
                bases = {b: x for b in allowed if (x := b.basis(names - lost[b.level]))}
                if list(bases.values()) not in tried:
                    tried.append(list(bases.values()))
                    yield tried[-1], {borrower.level for borrower in bases}, certain

    def _borrowers(self, owner: Queue) -> Iterator[Borrower]:
        cycle, entrant = self._cycle, self._entrant
        if owner.spec.namespace is not None or not (entrant or cycle.any_above_share):
            return
        keys = {*cycle.cache.running.by_queue, *([entrant.job.filing.queue] if entrant else ())}
        for key in sorted(keys):
            queue = cycle.cache.policies.tree.queues.get(key)
            related = queue is None or queue in owner.lineage or owner in queue.lineage
            if queue and not related:
                branch = queue.branch(owner)
                grounds = self._remember(
                    branch, partial(grounds_against, cycle, self._state, branch, self._above_share)
                )
                if grounds and (jobs := self._jobs(key)):
                    level = owner.branch(queue)[-1]
                    yield self._remember(
                        (branch, level),
                        partial(Borrower, cycle, self._state, level, branch, grounds, jobs),
                    )

    def _above_share(self, queue: Queue) -> set[str]:
        return self._remember(
            (queue, "above"), lambda: self._cycle.shares.above(queue, self._state)
        )

    def _could_cover(self, request: PlacementRequest, freed: Sequence[Mapping[str, float]]) -> bool:
        """A test of totals that spares most searches that would fail."""
        free = self._state.capacity.total
        for name, amount in request.least_counted.items():
            left: float = amount
            left -= free(GPU) + 1000 * free(PLUGIN_GPU) if name == ANY_GPU else free(name)
            if left > 0 and left > sum([each.get(name, 0) for each in freed]):
                return False
        return True

    def _remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = work_out()
        result: T = self._memo[key]
        return result

    def _jobs(self, queue: str) -> list[Entry]:
        def work_out() -> list[Entry]:
            cycle, entrant = self._cycle, self._entrant
            running = cycle.cache.running.by_queue.get(queue, {})
            if self._longest < math.inf:
                jobs = cycle.cache.running.unsaved_from(queue, cycle.now - self._longest)
            else:
                jobs = list(running.values())
            spares = len(jobs) < len(running)
            if entrant and entrant.job.filing.queue == queue:
                jobs = [*(job for job in jobs if job.key != entrant.job.key), entrant.job]
            if spares and self._longest:
                # An urgent job does not go in the place of a long run.
                self.has_spared, usual = True, self.usual_priority()
                jobs = [job for job in jobs if job.filing.priority <= usual]
            if self._ending:
                jobs = [job for job in jobs if job not in self._ending]
            return [job for job in jobs if job.key not in entrant.displaced] if entrant else jobs

        return self._remember((queue, "jobs"), work_out)

    def usual_priority(self) -> float:
        """An entrant's start may change which jobs are urgent, itself included."""
        cache, entrant = self._cycle.cache, self._entrant
        if entrant is None or cache.jobs[entrant.job.key].running:
            return cache.running.usual_priority()
        return cache.running.usual_priority(entrant.job.filing.priority)

    def _without_eviction(self, job: Entry) -> list[VictimCandidate]:
        """The room that it can have for the asking: lower holders', and ending jobs'."""
        cycle, displaced = self._cycle, self._entrant.displaced if self._entrant else ()
        return [*self._ending.values()] + [
            self._remember(holder, partial(held_room, holder, cycle.holds[holder.key]))
            for holder in holders_behind(cycle, job)
            if holder.key not in displaced
        ]

    def _exposed(self, basis: EvictionBasis) -> list[Entry]:
        """The jobs that no protection shields."""

        def work_out() -> list[Entry]:
            cycle, jobs = self._cycle, []
            for job in basis.jobs:
                # One plan never both grants to a job and evicts it.
                granted = job.key in cycle.grants and not self._entrant
                if (until := cycle.now if granted else protected_until(job, cycle.now)) is None:
                    jobs.append(job)
                else:
                    cycle.unprotected_at = min(cycle.unprotected_at, until)
            return jobs

        return self._remember((basis, "exposed"), work_out)

    def _most(self, basis: EvictionBasis) -> dict[str, int]:
        return self._remember((basis, "most"), lambda: sizes_of(self._exposed(basis)).total)

    def _emptied(self, bases: Sequence[EvictionBasis], held: Victims) -> ResourceState:
        def work_out() -> ResourceState:
            jobs, state = (
                [job for basis in bases for job in self._exposed(basis)],
                self._state.copy(),
            )
            state.release_all([job.running for job in jobs if job.running])
            state.release_all([victim.charge for victim in held])
            return state

        return self._remember((*bases, *(victim.job for victim in held), "emptied"), work_out)

    def _victims(self, basis: EvictionBasis) -> list[VictimCandidate]:
        def work_out() -> list[VictimCandidate]:
            cycle, entrant, jobs = self._cycle, self._entrant, self._exposed(basis)
            if entrant is None or entrant.job not in jobs:
                return victims_in(cycle, jobs, basis)
            others = victims_in(cycle, (job for job in jobs if job is not entrant.job), basis)
            return others + victims_in(cycle, [entrant.job], basis, entrant.slots)

        return self._remember(basis, work_out)


def planner_of(cycle: Cycle, longest: float) -> EvictionPlanner:
    """The planner for the settled state, shared until the next decision."""
    key = EvictionPlanner, longest
    return cycle.remember(key, lambda: EvictionPlanner(cycle, cycle.settled, longest))
