"""Places a gang: all of its minimum or nothing, each role's identical pods in one step."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice, permutations

import numpy as np

from scheduler.core.contract import Place
from scheduler.core.placement.filters import allowed, capacity
from scheduler.core.placement.nodes import Ints, Mask, NodeTable
from scheduler.core.placement.request import Placement, Request
from scheduler.core.placement.room import Load, Room
from scheduler.core.placement.scores import bin_packing
from scheduler.core.placement.shape import Shape

_MOST_ORDERS = 6
_SCORE_STEPS = 1 << 30


@dataclass(slots=True)
class GangPlacer:
    table: NodeTable
    empty: Room
    request: Request
    rooms: Sequence[Room]
    sparing: Room | None = None

    def place(self, surplus: bool) -> Placement | None:
        request = self.request
        masks = [allowed(self.table, request, ask.shape) for ask in request.asks]
        if request.avoid:
            others = np.ones(self.table.size, np.bool_)
            others[[self.table.rows[n] for n in request.avoid if n in self.table.rows]] = False
            if found := self._place([mask & others for mask in masks], surplus):
                return found
        return self._place(masks, surplus)

    def _place(self, masks: list[Mask], surplus: bool) -> Placement | None:
        asks = self.request.asks
        counts = [
            capacity(ask.shape, mask, self.rooms, ask.maximum)
            for ask, mask in zip(asks, masks, strict=True)
        ]
        totals = [int(each.sum()) for each in counts]
        usable = [min(total, ask.maximum) for total, ask in zip(totals, asks, strict=True)]
        if sum(usable) < self.request.minimum or any(
            most < ask.minimum for most, ask in zip(usable, asks, strict=True)
        ):
            return None
        if len(asks) == 1:
            wanted = usable[0] if surplus else self.request.minimum
            return [list(self._choose(asks[0].shape, counts[0], wanted).places)]
        # Packing several shapes is NP-hard, so try a few greedy orders, the scarcest role first.
        order = sorted(range(len(asks)), key=lambda i: totals[i] / max(1, asks[i].minimum))
        for spread in (False, True):
            for attempt in _orders(order):
                if found := self._in_order(attempt, masks, surplus, spread):
                    return found
        return None

    def _in_order(
        self, order: Sequence[int], masks: list[Mask], surplus: bool, spread: bool
    ) -> Placement | None:
        asks = self.request.asks
        found: Placement = [[] for _ in asks]

        def add(index: int, most: int) -> int:
            shape = asks[index].shape
            most = min(most, asks[index].maximum - len(found[index]))
            if most <= 0:
                return 0
            counts = capacity(shape, masks[index], self.rooms, most)
            if not (most := min(most, int(counts.sum()))):
                return 0
            load = self._choose(shape, _levelled(counts, most) if spread else counts, most)
            for room in self.rooms:
                room.charge(load)
            found[index] += load.places
            return most

        with ExitStack() as stack:
            for room in self.rooms:
                stack.enter_context(room.trial())
            if any(add(index, asks[index].minimum) < asks[index].minimum for index in order):
                return None
            missing = self.request.minimum - sum(map(len, found))
            for index in reversed(order):
                missing -= add(index, missing)
            if missing > 0:
                return None
            if surplus:
                for index, ask in enumerate(asks):
                    add(index, ask.maximum)
        return found

    def _choose(self, shape: Shape, counts: Ints, wanted: int) -> Load:
        """Fill the best nodes in turn. They must have room for `wanted` pods."""
        rows = counts.nonzero()[0]
        score = bin_packing(shape, rows, self.rooms[0], self.empty)
        for sets, weight in ((self.request.fence.preferred, 2), (self.request.fence.shunned, -2)):
            for nodes in sets:
                score += weight * self.table.mask(nodes, nodes.contains)[rows]
        if self.sparing is not None:
            idle = capacity(shape, counts > 0, [self.sparing], wanted)[rows]
            score -= 16 * np.minimum(idle / counts[rows], 1)
        rank = self.table.name_order[rows] - (score * _SCORE_STEPS).astype(np.int64) * len(counts)
        if wanted == 1:
            row = int(rows[rank.argmin()])
            return Load("", shape, [Place(self.table.names[row])], row, 1)
        if len(rows) > 4 * wanted:
            best = rank.argpartition(wanted)[:wanted]
            rows, rank = rows[best], rank[best]
        rows = rows[rank.argsort()]
        filled = counts[rows].cumsum()
        last = int(filled.searchsorted(wanted))
        rows = rows[: last + 1]
        taken = counts[rows]
        taken[last] -= filled[last] - wanted
        names = self.table.names
        places = [Place(names[row]) for row in rows.repeat(taken).tolist()]
        return Load("", shape, places, rows, taken)


def _orders(order: list[int]) -> Iterator[Sequence[int]]:
    yield order
    if len(order) > 3:
        yield order[::-1]
    yield from islice(permutations(order), 1, _MOST_ORDERS)


def _levelled(counts: Ints, wanted: int) -> Ints:
    """Cut the counts to the lowest level that still holds `wanted` pods."""
    level = -(-wanted // int(np.count_nonzero(counts)))
    while np.minimum(counts, level).sum() < wanted:
        level += 1
    return np.minimum(counts, level)
