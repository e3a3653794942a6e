"""Counts and picks the GPUs that Muster assigns itself."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from scheduler.core.model.gpus import WHOLE, Gpu, GpuNeed
from scheduler.core.model.node import Node
from scheduler.core.model.objection import Objection, has, is_
from scheduler.core.model.plan import Place
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Ints, Mask, NodeTable

Rows = Ints | slice
ALL = slice(None)


class Devices:
    """The nodes' GPUs, as arrays by GPU index and node row.

    What is left of a GPU is counted in shares times bytes, in which both kinds of need are exact.
    """

    def __init__(self, table: NodeTable) -> None:
        self.width = 0
        self.memory: Ints = np.zeros((0, 0), np.int64)
        """1 where it is unknown, and 0 where there is no GPU."""
        self.any_linked = False
        self._groups = self.memory.copy()
        self._table = table

    def put(self, row: int, gpus: Sequence[Gpu]) -> None:
        self.width = max(self.width, len(gpus))
        self.resize()
        self.memory[:, row] = 0
        links = [gpu.nvlink for gpu in gpus]
        for index, gpu in enumerate(gpus):
            self.memory[index, row] = gpu.memory or 1
            self._groups[index, row] = index if gpu.nvlink is None else links.index(gpu.nvlink)
            self.any_linked |= gpu.nvlink is not None

    def resize(self) -> None:
        width, size = self.memory.shape
        if (width, size) != (self.width, self._table.size):
            more = ((0, self.width - width), (0, self._table.size - size))
            self.memory, self._groups = np.pad(self.memory, more), np.pad(self._groups, more)

    def left(self, capacities: Sequence[NodeCapacity], rows: Rows = ALL) -> Ints:
        memory, least = self.memory[:, rows], None
        for capacity in capacities:
            shares, taken = capacity.gpus(self.width)[:, :, rows]
            left = (WHOLE - shares) * memory - WHOLE * np.minimum(taken, 2 * memory)
            least = left if least is None else np.minimum(least, left)
        assert least is not None
        return np.asarray(least)

    def cost(self, need: GpuNeed, rows: Rows = ALL) -> Ints:
        return np.maximum(
            need.share * self.memory[:, rows], 1 if need.share else WHOLE * need.memory
        )

    def suitable(self, need: GpuNeed, rows: Rows = ALL) -> Mask:
        if not need.models and not need.memory:
            return self.memory[:, rows] > 0
        bits = self._table.numbers(
            need, lambda node: sum(need.suits(gpu) << at for at, gpu in enumerate(node.gpus))
        )
        return (bits[rows] >> np.arange(self.width)[:, None]) & 1 > 0

    def count_fitting(
        self,
        need: GpuNeed,
        capacities: Sequence[NodeCapacity],
        most: int,
        rows: Rows = ALL,
        linked: bool = False,
    ) -> Ints:
        """How many pods fit on each node; exact up to `most`."""
        left, cost = self.left(capacities, rows), self.cost(need, rows)
        usable = (left >= cost) & self.suitable(need, rows)
        counts: Ints
        if need.linked or linked:
            groups = np.where(usable, self._groups[:, rows], -1)
            counts = np.zeros(groups.shape[1], np.int64)
            for group in range(self.width):
                counts += (groups == group).sum(0) // need.count
        elif need.share == WHOLE or most == 1:
            counts = usable.sum(0) // need.count
        else:
            counts = (left // cost * usable).sum(0)
        return counts

    def pick(
        self, need: GpuNeed, capacities: Sequence[NodeCapacity], row: int, pods: int
    ) -> list[Place]:
        """The fullest GPUs that fit, keeping NVLink groups whole. There must be room."""
        rows, node = slice(row, row + 1), self._table.nodes[row]
        assert node is not None
        left, cost = (
            self.left(capacities, rows)[:, 0].tolist(),
            self.cost(need, rows)[:, 0].tolist(),
        )
        suitable = [index for index, gpu in enumerate(node.gpus) if need.suits(gpu)]
        group_of, places = self._groups[:, row].tolist(), []
        for _ in range(pods):
            groups: dict[int, list[int]] = defaultdict(list)
            for index in suitable:
                if left[index] >= cost[index]:
                    groups[group_of[index]].append(index)
            chosen = _choose(need.count, list(groups.values()), left, cost)
            for index in chosen:
                left[index] -= cost[index]
            places.append(Place(node.name, tuple(sorted(chosen))))
        return places

    def objection(
        self, need: GpuNeed, node: Node, gpus: Sequence[int], capacity: NodeCapacity
    ) -> Objection | None:
        """Why these GPUs, already charged, do not do."""
        row = self._table.rows[node.name]
        if len(set(gpus)) != need.count:
            rest = f"to give {need.count} of its GPUs, not {len(set(gpus))}"
            return Objection(f"was {rest}", f"were {rest}")
        left = self.left([capacity], slice(row, row + 1))[:, 0]
        for index in gpus:
            if index >= len(node.gpus) or not need.suits(node.gpus[index]):
                return has(f"no suitable GPU {index}")
            if left[index] < 0:
                return is_(f"short of room on GPU {index}")
        if need.linked and len(set(self._groups[list(gpus), row].tolist())) > 1:
            return has("those GPUs in different NVLink groups")
        return None


def _choose(count: int, groups: list[list[int]], left: list[int], cost: list[int]) -> list[int]:
    if count == 1:
        # A GPU that is already shared, then one whose group is already broken.
        return [
            min(
                (left[at] / cost[at], len(group), cost[at], at) for group in groups for at in group
            )[3]
        ]
    if whole := [group for group in groups if len(group) >= count]:
        return min(whole, key=len)[:count]
    return [index for group in sorted(groups, key=len, reverse=True) for index in group][:count]
