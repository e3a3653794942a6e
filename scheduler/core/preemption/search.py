"""Finds the cheapest allowed victims after whose exit a job fits.

That is NP-hard. The search first finds how bad the worst victim must be. Among those that are no
worse, greedy orders each give a set from which none can be spared. Where few candidates are left,
a bounded exhaustive search then finds the best set, or one that the greedy orders missed.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.placement import Cluster, PlacementRequest
from scheduler.core.preemption.clearing import NodeClearing
from scheduler.core.preemption.packing import PackingBound
from scheduler.core.preemption.victims import (
    VictimCandidate,
    VictimSet,
    cost_of,
    leaves_working_jobs,
)

Victims = Sequence[VictimCandidate]
_Options = list[tuple[VictimCandidate, VictimSet]]
"""The victims that may join a set, each with the set that this gives."""

_FEW_CANDIDATES = 40
_FEW_JOBS = 12
_MOST_TRIALS = 2000
"""Among few jobs, to find any set. Improving a set gets a tenth as many."""
_MOST_DOMAINS = 3
_FEW_TASKS = 8
_MOST_TASKS_PLACED = 512
"""A gang of more tasks is not placed again for each victim that it might do without."""


class Search:
    """One search. `fits` is a quick test of a state; `accepts` has the last word on a set."""

    def __init__(
        self,
        cluster: Cluster,
        request: PlacementRequest,
        state: ResourceState,
        fits: Callable[[ResourceState], bool],
        accepts: Callable[[Victims, ResourceState], bool],
        charge: Callable[[ResourceState], Charge | None],
        *,
        limited: bool,
    ) -> None:
        """`charge` places the job. `limited` says that a cap, quota or share is in its way."""
        self._charge, self._many_tasks = charge, len(request.tasks) > _FEW_TASKS
        self._anywhere = limited or request.depends_on_other_pods
        """Whether victims can help even on nodes that the job will not use."""
        self._cluster, self._request, self._before = cluster, request, state
        self._fits, self._accepts = fits, accepts
        self._state = state.copy()
        self._released: frozenset[VictimCandidate] = frozenset()
        self._most_trials = _MOST_TRIALS
        self._bound = PackingBound(request)
        self._tested: dict[frozenset[VictimCandidate], bool] = {}
        """The greedy orders and the exhaustive search keep coming upon the same sets."""

    def run(self, candidates: Victims) -> tuple[Victims, ResourceState] | None:
        """The victims, and the state without them."""
        candidates = sorted(candidates, key=_cheapest)
        if self._many_tasks or len({victim.job for victim in candidates}) > _FEW_JOBS:
            self._most_trials //= 20
        ends = [n for n, (a, b) in enumerate(pairwise(candidates), 1) if a.grade != b.grade]
        ends.append(len(candidates))
        low = bisect_left(ends, True, key=lambda end: self._suffice(_outermost(candidates[:end])))
        high, at, best = len(ends), low, None
        while low < high:
            if (found := self._among(candidates[: ends[at]], lowest=at == low)) is None:
                low = at + 1
            else:
                best, worst = found, cost_of(found)[0]
                high = bisect_left(ends, worst, key=lambda end: candidates[end - 1].grade)
            at = high - 1 if best is None else (low + high) // 2
        return None if best is None else (best, self._without(best))

    def _without(self, victims: Iterable[VictimCandidate]) -> ResourceState:
        wanted = frozenset(victims)
        if len(self._released) > 2 * len(wanted) + _FEW_JOBS:
            self._state, self._released = self._before.copy(), frozenset()
        self._state.charge_all([victim.charge for victim in self._released - wanted])
        self._state.release_all([victim.charge for victim in wanted - self._released])
        self._released = wanted
        return self._state

    def _suffice(self, victims: Iterable[VictimCandidate]) -> bool:
        if (enough := self._tested.get(wanted := frozenset(victims))) is None:
            state = self._without(wanted)
            enough = self._bound.allows(state.capacity) and self._fits(state)
            if len(wanted) <= _FEW_CANDIDATES:
                self._tested[wanted] = enough
        return enough

    def _works(self, victims: Victims) -> bool:
        return self._suffice(victims) and leaves_working_jobs(self._cluster, victims)

    def _among(self, candidates: Victims, *, lowest: bool) -> Victims | None:
        """`lowest` says that no set will do without one of the worst of these."""
        cluster, request, before = self._cluster, self._request, self._before.capacity
        gains = cluster.placer.gains(
            request, before, self._without(_outermost(candidates)).capacity
        )

        def has_gained(node: str, victims: Victims) -> bool:
            return node in cluster.placer.gains(request, before, self._without(victims).capacity)

        clearing = NodeClearing(cluster, request, before, candidates, gains, has_gained)
        best, domains = None, 0
        for steps in clearing.by_domain():
            if found := self._follow(steps, best):
                best, domains = found, domains + 1
            if domains == _MOST_DOMAINS:
                break
        cheapest = sorted(candidates, key=lambda v: v.lost_work) if self._anywhere else []
        best = self._follow(_then_each(clearing.by_node(), cheapest), best) or best
        best = self._follow(_then_each((), cheapest), best) or best
        if len(candidates) > _FEW_CANDIDATES or not (best or self._anywhere):
            nodes = {node for victim in best for node in victim.nodes} if best else None
            candidates = clearing.on(nodes)
        if best and lowest:
            most = cost_of(best)[1] * (1 + 1e-8)
            candidates = [victim for victim in candidates if victim.lost_work <= most]
            # Improving on it takes another candidate, and a trial for each to get to any set.
            if not len(best) < len(candidates) < self._most_trials // 10:
                return best
        return self._exhaustive(candidates, best) if len(candidates) <= _FEW_CANDIDATES else best

    def _follow(self, steps: Iterable[VictimSet], best: Victims | None) -> Victims | None:
        """The first of these growing sets that works, pared down, if that beats the best."""
        victims: Victims = ()
        tested = 0
        for step in steps:
            victims = step.victims
            if best is not None and len(victims) > 64 + 2 * len(best):
                return None
            if not tested <= len(victims) - 1 < tested + tested // 16:
                tested = len(victims)
                if self._works(victims):
                    break
        else:
            if not victims or not self._works(victims):
                return None
        return self._if_better(self._pared(victims), best)

    def _pared(self, victims: Victims) -> Victims:
        """Without every victim that the job can do without, the dearest first."""
        kept = sorted(victims, key=_cheapest, reverse=True)
        packings = _MOST_TASKS_PLACED // len(self._request.tasks) if self._many_tasks else len(kept)
        for victim in list(kept):
            rest = [other for other in kept if other is not victim]
            if self._many_tasks and not self._bound.allows(self._without(rest).capacity):
                continue
            if (packings := packings - 1) < 0:
                return self._beneath_places(kept)
            if self._works(rest):
                kept = rest
        return kept

    def _beneath_places(self, victims: Victims) -> Victims:
        """Without those that are in the way of none of the places that the job would get."""
        state = self._without(victims).copy()
        placed = self._charge(state)
        if placed is None:
            return victims
        state.charge(placed)
        free_on, kept = self._cluster.regions.free_on, []
        for victim in victims:
            if all(
                amount <= free_on(node, state.capacity).get(name, 0)
                for node, amounts in victim.nodes.items()
                for name, amount in amounts.items()
            ):
                state.charge(victim.charge)
            else:
                kept.append(victim)
        return kept if self._works(kept) else victims

    def _if_better(self, victims: Victims, best: Victims | None) -> Victims | None:
        better = best is None or cost_of(victims) < cost_of(best)
        return victims if better and self._accepts(victims, self._without(victims)) else None

    def _exhaustive(self, candidates: Victims, best: Victims | None) -> Victims | None:
        """Decide on each candidate in turn, the dearest first, trying first to spare it."""
        order = sorted(candidates, key=lambda v: (v.whole, _cheapest(v)), reverse=True)
        trials = self._most_trials // (1 if best is None else 10)
        bound = None if best is None else cost_of(best)[:4]
        stack: list[tuple[VictimSet, Victims, _Options | None]] = [(VictimSet(), order, None)]
        while stack and trials > 0:
            chosen, undecided, allowed = stack.pop()
            if bound is not None and cost_of(chosen.victims)[:4] > bound:
                continue
            if allowed is None:
                allowed = [(v, grown) for v in undecided if (grown := chosen.plus(v))]
            undecided = [victim for victim, _ in allowed]
            trials -= 1
            if not self._suffice(_outermost([*chosen.victims, *undecided])):
                continue
            if not allowed:
                if self._works(chosen.victims) and (
                    better := self._if_better(self._pared(chosen.victims), best)
                ):
                    best, bound = better, cost_of(better)[:4]
                continue
            # Sparing a part spares its equals that follow it: taking those instead is no better.
            first, grown = allowed[0]
            stack.append((grown, undecided[1:], None))
            stack.append((chosen, (), [each for each in allowed[1:] if not _alike(first, each[0])]))
        return best


def _then_each(steps: Iterable[VictimSet], victims: Victims) -> Iterator[VictimSet]:
    """The steps, and then one more of the victims at a time."""
    chosen = VictimSet()
    for chosen in steps:
        yield chosen
    for victim in victims:
        if grown := chosen.plus(victim):
            yield (chosen := grown)


def _outermost(victims: Collection[VictimCandidate]) -> list[VictimCandidate]:
    """Without the parts of jobs that are among them whole."""
    whole = {victim.job for victim in victims if victim.whole}
    return [v for v in victims if v.whole or not v.slots or v.job not in whole]


def _alike(first: VictimCandidate, other: VictimCandidate) -> bool:
    return first.job is other.job and _traits(first) == _traits(other)


def _traits(victim: VictimCandidate) -> object:
    pods = [(each.shape, each.labels, each.places) for each in victim.charge.pod_sets]
    return victim.whole, victim.age, victim.takes, pods


def _cheapest(victim: VictimCandidate) -> tuple[object, ...]:
    newest = -victim.job.standing.submitted_at
    return victim.grade, victim.lost_work, victim.grace, len(victim.slots), newest, victim.job.key
