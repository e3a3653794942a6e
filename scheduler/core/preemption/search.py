"""Finds the cheapest victims after whose exit a job fits.

That is NP-hard. A few greedy orders each give a set from which no victim can be spared, and among
few candidates a bounded exhaustive search then looks for a cheaper one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice

from scheduler.core.accounting import ResourceState
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry
from scheduler.core.model.disruption import DisruptionBudget
from scheduler.core.placement import PlacementRequest
from scheduler.core.preemption.victims import Selection, VictimCandidate, cost_of

_FEW_CANDIDATES = 40
_MOST_COMBINATIONS = 3000
_MOST_TRIALS = 300
_MOST_DOMAINS = 3

_Priced = tuple[str, float, list[VictimCandidate]]
"""A node, how many pods it costs to clear, and its victims."""
_MOST_REFUSALS = 256
"""After so many in a row, a queue is taken to have nothing more to give."""


class Pool:
    """Possible victims, in the orders that every search among them follows."""

    def __init__(
        self, victims: list[VictimCandidate], allowances: dict[DisruptionBudget, int]
    ) -> None:
        self.allowances = allowances
        self.cheapest = sorted(victims, key=_cheapest)
        self.roomiest = sorted(self.cheapest, key=lambda v: (not v.task, -v.size / len(v.slots)))
        self.surplus = sum(victim.task is not None for victim in victims)
        """How many are surplus pods. They come first in both orders."""


@dataclass(slots=True)
class Search:
    """One search for the victims of one job."""

    context: SchedulingContext
    job: Entry
    request: PlacementRequest
    pool: Pool

    def run(self, emptied: ResourceState) -> Selection | None:
        """`emptied` is the state without any of the victims, in which the job must fit."""
        gains = self.context.cluster.gains(
            self.request, self.context.settled.capacity, emptied.capacity
        )
        victims, surplus = self.pool.cheapest, self.pool.surplus
        best = self._greedy(surplus, gains) if surplus else None
        best = best or self._greedy(len(victims), gains)
        if len(victims) > _FEW_CANDIDATES:
            # Victims elsewhere can only help by freeing quota or lifting a constraint.
            nearby = (victim for victim in victims if not gains.keys().isdisjoint(victim.nodes))
            victims = list(islice(nearby, _FEW_CANDIDATES + 1))
        return self._exhaustive(victims, best) if len(victims) <= _FEW_CANDIDATES else best

    def _start(self) -> Selection:
        return Selection(self.context.settled.copy(), dict(self.pool.allowances))

    def _fits(self, selection: Selection) -> bool:
        return self.context.fits(self.job, self.request, selection.state)

    def _greedy(self, count: int, gains: dict[str, int]) -> Selection | None:
        cheapest, roomiest = self.pool.cheapest[:count], self.pool.roomiest[:count]
        best = None
        priced = self._by_node(roomiest, gains)
        by_node = (victim for _, _, victims in priced for victim in victims)
        for order in (
            *self._by_domain(priced, gains),
            chain(by_node, cheapest),
            cheapest,
            roomiest,
        ):
            # Another order is worth following only while it could still come out cheaper.
            found = self._take(order, count if best is None else 64 + 2 * len(best.chosen))
            if found and (best is None or cost_of(found.chosen) < cost_of(best.chosen)):
                best = found
        return best

    def _by_node(self, victims: Sequence[VictimCandidate], gains: dict[str, int]) -> list[_Priced]:
        """Node by node, starting where one of the job's pods costs the fewest evicted pods."""
        on_node: dict[str, list[VictimCandidate]] = defaultdict(list)
        pods: dict[str, float] = defaultdict(float)
        for victim in victims:
            nodes = [node for node in victim.nodes if node in gains]
            for node in nodes:
                on_node[node].append(victim)
                pods[node] += len(victim.slots) / min(len(nodes), self.request.minimum)

        def price(node: str) -> tuple[float, int, float, float, str]:
            here = on_node[node]
            highest = max(victim.job.filing.priority for victim in here)
            youngest = -max(victim.job.standing.submitted_at for victim in here)
            lost = sum(victim.lost_work for victim in here)
            return pods[node] / gains[node], highest, lost, youngest, node

        return [(node, pods[node], on_node[node]) for node in sorted(on_node, key=price)]

    def _by_domain(
        self, priced: list[_Priced], gains: dict[str, int]
    ) -> Iterator[list[VictimCandidate]]:
        """For a job that needs one domain: the victims of those that look cheapest to clear."""
        context, places = self.context, {each[0]: at for at, each in enumerate(priced)}
        options = []
        for nodes, lacking in context.cluster.shortfalls(self.request, context.settled.capacity):
            own, evicted = sorted(places[node] for node in nodes if node in places), 0.0
            for node, pods, _ in (priced[at] for at in own):
                evicted, lacking = evicted + pods, lacking - gains[node]
                if lacking <= 0:
                    options.append((evicted, own))
                    break
        for _, own in sorted(options)[:_MOST_DOMAINS]:
            yield [victim for at in own for victim in priced[at][2]]

    def _take(self, order: Iterable[VictimCandidate], longest: int) -> Selection | None:
        selection, tested, added = self._start(), 0, 0
        refusals: Counter[str] = Counter()
        for victim in order:
            if added >= longest:
                break
            queue = victim.job.filing.queue
            if refusals[queue] > _MOST_REFUSALS:
                continue
            if selection.add(victim):
                added, refusals[queue] = added + 1, 0
            elif victim.basis.allows and not (victim.task or victim.budgets):
                refusals[queue] += victim not in selection.chosen
            if added > tested + tested // 16:
                tested = added
                if self._fits(selection):
                    return self._spare(selection)
        return self._spare(selection) if added > tested and self._fits(selection) else None

    def _spare(self, selection: Selection) -> Selection:
        """Give back every victim that the job can do without, the dearest first."""
        found = self.context.find(self.job, self.request, [selection.state], surplus=False)
        used = {place.node for places in found or () for place in places}
        far = [victim for victim in selection.chosen if used.isdisjoint(victim.nodes)]
        for group in (far, *([v] for v in sorted(selection.chosen, key=_cheapest, reverse=True))):
            if not group or group[0] not in selection.chosen:
                continue
            for victim in group:
                selection.remove(victim)
            if not self._fits(selection):
                for victim in group:
                    selection.restore(victim)
        return selection

    def _exhaustive(
        self, victims: Sequence[VictimCandidate], best: Selection | None
    ) -> Selection | None:
        # Small before large, since a queue must still be above its share before the last one.
        victims = sorted(victims, key=lambda victim: (victim.size, _cheapest(victim)))
        bound = cost_of(best.chosen) if best else None
        sizes = range(1, len(victims) + 1 if bound is None or bound[0] else bound[1] + 1)
        subsets = chain.from_iterable(combinations(victims, size) for size in sizes)
        priced = ((cost_of(subset), subset) for subset in islice(subsets, _MOST_COMBINATIONS))
        least, capacity = self.request.least, self.context.settled.capacity
        short = {
            name: n - capacity.total(name) for name, n in least.items() if n > capacity.total(name)
        }
        cheaper = [
            (cost, subset)
            for cost, subset in priced
            if (bound is None or cost < bound)
            and all(sum(v.charge.amounts.get(r, 0) for v in subset) >= n for r, n in short.items())
        ]
        for _, subset in sorted(cheaper, key=lambda item: item[0])[:_MOST_TRIALS]:
            selection = self._start()
            if all(selection.add(victim) for victim in subset) and self._fits(selection):
                return self._spare(selection)
        return best


def _cheapest(victim: VictimCandidate) -> tuple[bool, int, int, float, float, str]:
    job = victim.job
    pods, youngest = len(victim.slots), -job.standing.submitted_at
    return not victim.task, pods, job.filing.priority, victim.lost_work, youngest, job.key
