"""Greedy orders of victims that clear room node by node, where a pod costs the least."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from scheduler.core.model.resources import Amounts, total
from scheduler.core.placement import Cluster, NodeCapacity, PlacementRequest
from scheduler.core.preemption.victims import VictimCandidate, VictimSet, leaves_working_jobs

_MOST_TRIES_ON_A_NODE = 100


class _Step(NamedTuple):
    """Clearing room on one node. Steps sort by their cost for each pod that they let in."""

    lost_work: float
    evicted: float
    newest: float
    node: str
    pods: int
    """How many pods the node then takes, by its amounts alone."""
    gain: int


class NodeClearing:
    """Yields growing sets of victims. `gains` has the nodes on which evicting could help."""

    def __init__(
        self,
        cluster: Cluster,
        request: PlacementRequest,
        capacity: NodeCapacity,
        candidates: Iterable[VictimCandidate],
        gains: dict[str, int],
        has_gained: Callable[[str, Sequence[VictimCandidate]], bool],
    ) -> None:
        self._cluster, self._request, self._capacity = cluster, request, capacity
        self._gains, self._has_gained = gains, has_gained
        self._tasks = [(t.shape.requests, min(t.maximum, request.minimum)) for t in request.tasks]
        self._amounts_decide = capacity.exclusive is None and not any(
            t.depends_on_other_pods or t.shape.itemized for t in request.tasks
        )
        self._on_node: dict[str, list[VictimCandidate]] = defaultdict(list)
        self._spread: dict[VictimCandidate, int] = {}
        """Over how many useful nodes a victim's cost is divided."""
        for victim in sorted(candidates, key=lambda each: (each.age, each.whole)):
            if nodes := [node for node in victim.nodes if node in gains]:
                self._spread[victim] = min(len(nodes), request.minimum)
            for node in nodes:
                self._on_node[node].append(victim)
        self._steps = sorted(step for node in self._on_node for step in self._price(node))

    def by_node(self) -> Iterator[VictimSet]:
        return self._take(self._steps)

    def by_domain(self) -> Iterator[Iterator[VictimSet]]:
        """For a job that needs one domain: an order for each, the cheapest to clear first."""
        places: dict[str, list[int]] = defaultdict(list)
        for at, step in enumerate(self._steps):
            places[step.node].append(at)
        options = []
        for nodes, lacking in self._cluster.placer.shortfalls(self._request, self._capacity):
            own, lost, evicted = sorted(at for node in nodes for at in places[node]), 0.0, 0.0
            for step in (self._steps[at] for at in own):
                lost, evicted = (
                    lost + step.lost_work * step.gain,
                    evicted + step.evicted * step.gain,
                )
                if (lacking := lacking - step.gain) <= 0:
                    options.append((lost, evicted, own))
                    break
        return (self._take(self._steps[at] for at in own) for _, _, own in sorted(options))

    def on(self, nodes: Collection[str] | None) -> list[VictimCandidate]:
        """The candidates on these nodes, or on all those where the rules allow room to be made."""
        if nodes is None:
            steps = {step.node: step for step in self._steps}.values()
            nodes = [step.node for step in steps if self._clear(VictimSet(), step.node, None)]
        return list(dict.fromkeys(v for node in sorted(nodes) for v in self._on_node.get(node, ())))

    def _pods(self, free: Amounts) -> int:
        pods = 0
        for requests, most in self._tasks:
            for name, amount in requests:
                if (fitting := free.get(name, 0) // amount) < most:
                    most = fitting
            pods += max(0, most)
        return pods

    def _price(self, node: str) -> Iterator[_Step]:
        """The best buy among the youngest few victims, and then what the others would add."""
        free, victims = self._cluster.regions.free_on(node, self._capacity), self._on_node[node]
        had = has = self._pods(free)
        lost, evicted, newest = 0.0, 0.0, -max([v.job.standing.submitted_at for v in victims])
        prefixes = []
        for victim in victims:
            spread = self._spread[victim]
            lost, evicted = lost + victim.lost_work / spread, evicted + len(victim.slots) / spread
            for name, amount in victim.nodes[node].items():
                free[name] = free.get(name, 0) + amount
            if (pods := min(self._pods(free), had + self._gains[node])) > has:
                has = pods
                prefixes.append((lost / (pods - had), evicted / (pods - had), pods, lost, evicted))
        if not prefixes:  # Something other than amounts is in the way.
            gain = self._gains[node]
            yield _Step(lost / gain, evicted / gain, newest, node, had, gain)
            return
        price, count, pods, lost, evicted = min(prefixes)
        yield _Step(price, count, newest, node, pods, pods - had)
        if gain := has - pods:
            lost, evicted = prefixes[-1][3] - lost, prefixes[-1][4] - evicted
            yield _Step(lost / gain, evicted / gain, newest, node, has, gain)

    def _take(self, steps: Iterable[_Step]) -> Iterator[VictimSet]:
        chosen = VictimSet()
        for step in steps:
            grown = self._clear(chosen, step.node, step.pods) or self._clear(
                chosen, step.node, None
            )
            if grown and grown is not chosen:
                yield (chosen := grown)

    def _clear(self, chosen: VictimSet, node: str, pods: int | None) -> VictimSet | None:
        """Add victims until the node takes so many pods, or with None any more than it does."""
        idle, candidates = self._cluster.regions.free_on(node, self._capacity), self._on_node[node]

        def fitting(victims: Iterable[VictimCandidate]) -> int:
            return self._pods(total([idle, *(victim.nodes[node] for victim in victims)]))

        def here(victims: VictimSet) -> list[VictimCandidate]:
            return [victim for victim in candidates if victim in victims.victims]

        if pods is None:
            pods = fitting(here(chosen)) + self._amounts_decide
        stack = [(chosen, 0)]
        for _ in range(_MOST_TRIES_ON_A_NODE + 2 * len(candidates)):
            if not stack:
                break
            victims, at = stack.pop()
            own = here(victims)
            if (
                fitting(own) >= pods
                and leaves_working_jobs(self._cluster, victims.victims)
                and (self._amounts_decide or self._has_gained(node, victims.victims))
            ):
                return victims
            if at < len(candidates) and fitting([*own, *candidates[at:]]) >= pods:
                stack.append((victims, at + 1))
                if grown := victims.plus(candidates[at]):
                    stack.append((grown, at + 1))
        return None
