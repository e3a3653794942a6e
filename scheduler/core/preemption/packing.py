"""A quick test that a gang of several sizes must pass to be packed onto some free room."""

import numpy as np

from scheduler.core.model.node import LARGEST
from scheduler.core.placement import NodeCapacity, PlacementRequest

_MOST_SIZES = 4


class PackingBound:
    """For a few sizes of each resource: the nodes must take all the pods that are no smaller."""

    def __init__(self, request: PlacementRequest) -> None:
        several = request.tasks if len(request.tasks) > 1 else ()
        tasks = [task for task in several if task.minimum and not task.shape.devices]
        self._least = request.least if tasks else {}
        self._sizes: list[tuple[str, int, int]] = []
        for name in sorted({name for task in tasks for name in task.shape.amounts}):
            pods, at_least = 0, {}
            for size, count in sorted((-t.shape.amounts.get(name, 0), t.minimum) for t in tasks):
                pods = at_least[-size] = pods + count
            sizes = sorted(size for size in at_least if 0 < size <= LARGEST)
            step = max(1, -(-len(sizes) // _MOST_SIZES))
            self._sizes += [(name, size, at_least[size]) for size in sizes[::step]]

    def allows(self, capacity: NodeCapacity) -> bool:
        return not self._least or (
            capacity.covers(self._least)
            and all(
                (np.maximum(capacity.column(name), 0) // size).sum() >= pods
                for name, size, pods in self._sizes
            )
        )
