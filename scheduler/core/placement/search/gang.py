"""Places a gang: all of its minimum or nothing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, permutations

import numpy as np

from scheduler.core.model.pod_shape import TopologyConstraint
from scheduler.core.placement.filters.inter_pod import InterPodFilter, open_nodes
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.filters.topology import Group
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Ints, Mask
from scheduler.core.placement.request import Placement, PlacementRequest, TaskRequest
from scheduler.core.placement.search.exact import pack
from scheduler.core.placement.search.task import PLENTY, TaskPlacer, trial

_MOST_ORDERS = 6


def is_plain(ask: TaskRequest) -> bool:
    """Whether what each node could take simply adds up."""
    return not (ask.sociable or ask.shape.topology or ask.shape.partition)


class GangPlacer:
    """Without `surplus` it places the minimum only."""

    def __init__(
        self,
        site: NodeInventory,
        request: PlacementRequest,
        rooms: Sequence[NodeCapacity],
        *,
        surplus: bool,
        sparing: NodeCapacity | None = None,
    ) -> None:
        self._site, self._request, self._rooms, self._surplus = site, request, rooms, surplus
        self._roles = [TaskPlacer(site, request, ask, rooms, sparing) for ask in request.asks]

    def place(self) -> Placement | None:
        request, table = self._request, self._site.table
        if not table.size:
            return None
        masks = [open_nodes(self._site, request, ask, self._rooms) for ask in request.asks]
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
        beside = [place.node for load in request.placed for place in load.places]
        everyone = range(len(masks))
        return self._together(request.rules.topology, beside, everyone, masks, self._by_affinity)

    def _by_affinity(self, masks: list[Mask]) -> Placement | None:
        """A role that others are drawn to must go where they have room as well."""
        found = self._place(masks)
        if found or len(masks) == 1 or not self._request.sociable:
            return found
        companies = [InterPodFilter(self._site, ask) for ask in self._request.asks]
        for key in dict.fromkeys(each.key for c in companies for each in c.rules.affinity):
            linked = {
                index
                for drawn, company in enumerate(companies)
                for stance in company.rules.affinity
                for other, target in enumerate(companies)
                if stance.key == key and other != drawn and target.is_in(stance.term)
                for index in (drawn, other)
            }
            within = TopologyConstraint(key, None)
            if linked and (found := self._together(within, (), sorted(linked), masks, self._place)):
                return found
        return None

    def _together(
        self,
        within: TopologyConstraint,
        beside: Sequence[str],
        members: Sequence[int],
        masks: list[Mask],
        place: Callable[[list[Mask]], Placement | None],
    ) -> Placement | None:
        request, roles = self._request, [self._roles[index] for index in members]
        whole = len(members) == len(masks)
        counts = [self._roles[index].upper_bounds(masks[index], PLENTY) for index in members]
        minima, maxima = [r.ask.minimum for r in roles], [r.ask.maximum for r in roles]
        minimum = request.minimum if whole else sum(minima)
        likings = [
            each for r, n in zip(roles, counts, strict=True) if (each := r.liking(n)) is not None
        ]
        group = Group(
            site=self._site,
            within=within,
            beside=beside,
            counts=counts,
            minima=minima,
            maxima=maxima,
            minimum=minimum,
            goal=sum(maxima) if self._surplus else minimum,
            liking=np.mean(likings, axis=0) if likings else None,
            least=(request.least, self._rooms[0]) if whole and len(roles) > 1 else None,
        )
        for nodes, enough in group.attempts():
            found = place([m & nodes if at in members else m for at, m in enumerate(masks)])
            if found and sum(len(found[index]) for index in members) >= enough:
                return found
        return None

    def _place(self, masks: list[Mask]) -> Placement | None:
        request, asks, roles = self._request, self._request.asks, self._roles
        counts = [r.upper_bounds(m, r.ask.maximum) for r, m in zip(roles, masks, strict=True)]
        totals = [int(each.sum()) for each in counts]
        usable = [min(total, ask.maximum) for total, ask in zip(totals, asks, strict=True)]
        if sum(usable) < request.minimum or any(
            most < ask.minimum for most, ask in zip(usable, asks, strict=True)
        ):
            return None
        if len(asks) == 1:
            wanted = usable[0] if self._surplus else request.minimum
            if is_plain(asks[0]):
                return [roles[0].choose(counts[0], wanted)]
            places = roles[0].place(masks[0], wanted, wanted)
            if len(places) < request.minimum < wanted and asks[0].shape.partition:
                places = roles[0].place(masks[0], request.minimum, wanted)
            return [places] if len(places) >= request.minimum else None

        # Packing several shapes is NP-hard, so try a few greedy orders, the scarcest role first.
        def scarcity(index: int) -> tuple[bool, float]:
            neighbours = asks[index].shape.neighbours
            follows = bool(neighbours and neighbours.affinity)
            return follows, totals[index] / max(1, asks[index].minimum)

        order = sorted(range(len(asks)), key=scarcity)
        for level in (False, True):
            for role in roles:
                role.level = level
            for attempt in _orders(order):
                if found := self._in_order(attempt, masks):
                    return found
        return self._exactly(counts) if all(map(is_plain, asks)) else None

    def _exactly(self, counts: list[Ints]) -> Placement | None:
        """The search knows only amounts, so each role still has to accept its part."""
        plan = pack(self._request, counts, self._rooms)
        found: Placement = [[] for _ in self._roles]
        with trial(self._rooms):
            for row, filling in plan.items():
                mask = np.arange(self._site.table.size) == row
                for role, wanted, places in zip(self._roles, filling, found, strict=True):
                    if not wanted:
                        continue
                    if len(more := role.place(mask, wanted, wanted)) < wanted:
                        return None
                    role.charge(more)
                    places += more
        return found if plan else None

    def _in_order(self, order: Sequence[int], masks: list[Mask]) -> Placement | None:
        asks = self._request.asks
        found: Placement = [[] for _ in asks]

        def add(index: int, most: int) -> int:
            role, left = self._roles[index], asks[index].maximum - len(found[index])
            if (most := min(most, left)) <= 0:
                return 0
            places = role.place(masks[index], most, left if self._surplus else most, found[index])
            if places:
                role.charge(places)
                found[index] += places
            return len(places)

        with trial(self._rooms):
            if any(add(index, asks[index].minimum) < asks[index].minimum for index in order):
                return None
            missing = self._request.minimum - sum(map(len, found))
            for index in reversed(order):
                missing -= add(index, missing)
            for index in order if missing > 0 and self._request.sociable else ():
                missing -= add(index, missing)
            if missing > 0:
                return None
            if self._surplus:
                for index, ask in enumerate(asks):
                    add(index, ask.maximum)
        return found


def _orders(order: list[int]) -> Iterator[Sequence[int]]:
    yield order
    if len(order) > 3:
        yield order[::-1]
    yield from islice(permutations(order), 1, _MOST_ORDERS)
