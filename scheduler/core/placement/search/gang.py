"""Places a gang: all of its minimum or nothing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, permutations

import numpy as np

from scheduler.core.model.pod_shape import TopologyConstraint
from scheduler.core.placement.filters.inter_pod import InterPodFilter, open_nodes
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.filters.topology import HOSTNAME, Group
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Ints, Mask
from scheduler.core.placement.request import Placement, PlacementRequest
from scheduler.core.placement.scores.interface import Scoring
from scheduler.core.placement.search.exact import pack
from scheduler.core.placement.search.task import PLENTY, TaskPlacer, trial

_MOST_ORDERS = 6


class GangPlacer:
    """Finds places for all of a request's tasks. Without `surplus`, for the minimum only."""

    def __init__(
        self,
        inventory: NodeInventory,
        scoring: Scoring,
        request: PlacementRequest,
        capacities: Sequence[NodeCapacity],
        *,
        surplus: bool,
        sparing: NodeCapacity | None = None,
    ) -> None:
        self._inventory, self._request, self._capacities, self._surplus = (
            inventory,
            request,
            capacities,
            surplus,
        )
        self._placers = [
            TaskPlacer(inventory, scoring, request, task, capacities, sparing)
            for task in request.tasks
        ]

    def place(self) -> Placement | None:
        request, table = self._request, self._inventory.table
        if not table.size:
            return None
        masks = [
            open_nodes(self._inventory, request, task, self._capacities) for task in request.tasks
        ]
        if request.avoid:
            others = np.ones(table.size, np.bool_)
            others[[table.rows[name] for name in request.avoid if name in table.rows]] = False
            if found := self._in_topology([mask & others for mask in masks]):
                return found
        return self._in_topology(masks)

    def _in_topology(self, masks: list[Mask]) -> Placement | None:
        request = self._request
        if request.rules.topology is None:
            return self._by_affinity(masks)
        beside = [place.node for pod_set in request.placed for place in pod_set.places]
        everyone = range(len(masks))
        return self._together(request.rules.topology, beside, everyone, masks, self._by_affinity)

    def _by_affinity(self, masks: list[Mask]) -> Placement | None:
        """Place the gang. Failing that, put tasks that affinity links in each domain in turn."""
        found = self._place(masks)
        if found or len(masks) == 1 or not self._request.depends_on_other_pods:
            return found
        pod_filters = [InterPodFilter(self._inventory, task) for task in self._request.tasks]
        for key in dict.fromkeys(each.key for c in pod_filters for each in c.rules.affinity):
            linked = {
                index
                for drawn, pod_filter in enumerate(pod_filters)
                for rule in pod_filter.rules.affinity
                for other, target in enumerate(pod_filters)
                if rule.key == key and other != drawn and target.is_in(rule.term)
                for index in (drawn, other)
            }
            constraint = TopologyConstraint(key, None)
            if linked and (
                found := self._together(constraint, (), sorted(linked), masks, self._place)
            ):
                return found
        needs = [task.shape.devices for task in self._request.tasks]
        sharing = [at for at, need in enumerate(needs) if need and any(r.shared for r in need.refs)]
        if len(sharing) > 1:  # The first pod settles which node has the devices that they share.
            constraint = TopologyConstraint(HOSTNAME, None)
            return self._together(constraint, (), sharing, masks, self._place)
        return None

    def _together(
        self,
        constraint: TopologyConstraint,
        beside: Sequence[str],
        members: Sequence[int],
        masks: list[Mask],
        place: Callable[[list[Mask]], Placement | None],
    ) -> Placement | None:
        request, placers = self._request, [self._placers[index] for index in members]
        whole = len(members) == len(masks)
        counts = [self._placers[index].upper_bounds(masks[index], PLENTY) for index in members]
        minima, maxima = [r.task.minimum for r in placers], [r.task.maximum for r in placers]
        minimum = request.minimum if whole else sum(minima)
        preference_scores = [
            each
            for r, n in zip(placers, counts, strict=True)
            if (each := r.preference(n)) is not None
        ]
        group = Group(
            inventory=self._inventory,
            constraint=constraint,
            beside=beside,
            counts=counts,
            minima=minima,
            maxima=maxima,
            minimum=minimum,
            goal=sum(maxima) if self._surplus else minimum,
            preference=np.mean(preference_scores, axis=0) if preference_scores else None,
            least=(request.least, self._capacities[0]) if whole and len(placers) > 1 else None,
        )
        for nodes, enough in group.attempts():
            found = place([m & nodes if at in members else m for at, m in enumerate(masks)])
            if found and sum(len(found[index]) for index in members) >= enough:
                return found
        return None

    def _place(self, masks: list[Mask]) -> Placement | None:
        request, tasks, placers = self._request, self._request.tasks, self._placers
        counts = [r.upper_bounds(m, r.task.maximum) for r, m in zip(placers, masks, strict=True)]
        totals = [int(each.sum()) for each in counts]
        usable = [min(total, task.maximum) for total, task in zip(totals, tasks, strict=True)]
        if sum(usable) < request.minimum or any(
            most < task.minimum for most, task in zip(usable, tasks, strict=True)
        ):
            return None
        if len(tasks) == 1:
            wanted = usable[0] if self._surplus else request.minimum
            if tasks[0].is_plain:
                return [placers[0].choose(counts[0], wanted)]
            places = placers[0].place(masks[0], wanted, wanted)
            if len(places) < request.minimum < wanted and tasks[0].shape.partition:
                places = placers[0].place(masks[0], request.minimum, wanted)
            return [places] if len(places) >= request.minimum else None

        # Packing several shapes is NP-hard, so try a few greedy orders, the scarcest task first.
        def scarcity(index: int) -> tuple[bool, float]:
            inter_pod = tasks[index].shape.inter_pod
            follows = bool(inter_pod and inter_pod.affinity)
            return follows, totals[index] / max(1, tasks[index].minimum)

        order = sorted(range(len(tasks)), key=scarcity)
        for level in (False, True):
            for placer in placers:
                placer.level = level
            for attempt in _orders(order):
                if found := self._in_order(attempt, masks):
                    return found
        return self._exactly(counts) if all(task.is_plain for task in tasks) else None

    def _exactly(self, counts: list[Ints]) -> Placement | None:
        """The search knows only amounts, so each task's own rules are checked afterwards."""
        plan = pack(self._request, counts, self._capacities)
        found: Placement = [[] for _ in self._placers]
        with trial(self._capacities):
            for row, filling in plan.items():
                mask = np.arange(self._inventory.table.size) == row
                for placer, wanted, places in zip(self._placers, filling, found, strict=True):
                    if not wanted:
                        continue
                    if len(more := placer.place(mask, wanted, wanted)) < wanted:
                        return None
                    placer.charge(more)
                    places += more
        return found if plan else None

    def _in_order(self, order: Sequence[int], masks: list[Mask]) -> Placement | None:
        tasks = self._request.tasks
        found: Placement = [[] for _ in tasks]

        def add(index: int, most: int) -> int:
            placer, left = self._placers[index], tasks[index].maximum - len(found[index])
            if (most := min(most, left)) <= 0:
                return 0
            places = placer.place(masks[index], most, left if self._surplus else most, found[index])
            if places:
                placer.charge(places)
                found[index] += places
            return len(places)

        with trial(self._capacities):
            if any(add(index, tasks[index].minimum) < tasks[index].minimum for index in order):
                return None
            missing = self._request.minimum - sum(map(len, found))
            for index in reversed(order):
                missing -= add(index, missing)
            for index in order if missing > 0 and self._request.depends_on_other_pods else ():
                missing -= add(index, missing)
            if missing > 0:
                return None
            if self._surplus:
                for index, task in enumerate(tasks):
                    add(index, task.maximum)
        return found


def _orders(order: list[int]) -> Iterator[Sequence[int]]:
    yield order
    if len(order) > 3:
        yield order[::-1]
    yield from islice(permutations(order), 1, _MOST_ORDERS)
