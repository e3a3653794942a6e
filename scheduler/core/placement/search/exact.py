"""A bounded exact search for a small gang of several sizes that the greedy orders cannot pack."""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Ints
from scheduler.core.placement.request import PlacementRequest

_MOST_NODES = 64
_MOST_STEPS = 3000

Counts = tuple[int, ...]
"""A number of pods for each task."""


def pack(
    request: PlacementRequest, bounds: Sequence[Ints], capacities: Sequence[NodeCapacity]
) -> dict[int, Counts]:
    """The gang's minimum by row, or nothing. `bounds` is what each row takes of each task alone."""
    tasks = request.tasks
    rows = np.sum(bounds, axis=0).nonzero()[0].tolist()
    if len(rows) > _MOST_NODES or not all(
        capacity.covers(request.least) for capacity in capacities
    ):
        return {}
    spare = max(0, request.minimum - sum(task.minimum for task in tasks))
    sizes = [dict(task.shape.requests) for task in tasks]
    names = {name for size in sizes for name in size}
    reached: dict[Counts, dict[int, Counts]] = {(0,) * len(tasks): {}}
    steps = 0
    for row in rows:
        free = {
            name: min(int(capacity.column(name)[row]) for capacity in capacities) for name in names
        }
        for placed, plan in list(reached.items()):
            extra = spare - sum(max(0, n - a.minimum) for n, a in zip(placed, tasks, strict=True))
            lacking = [max(0, a.minimum - n) for n, a in zip(placed, tasks, strict=True)]
            most = [
                min(int(bound[row]), task.maximum - n)
                for bound, task, n in zip(bounds, tasks, placed, strict=True)
            ]
            for filling in _fillings(sizes, most, lacking, extra, free):
                after = tuple(n + more for n, more in zip(placed, filling, strict=True))
                if sum(after) == spare + sum(task.minimum for task in tasks):
                    return plan | {row: filling}
                if after not in reached:
                    reached[after] = plan | {row: filling}
                if (steps := steps + 1) > _MOST_STEPS:
                    return {}
    return {}


def _fillings(
    sizes: list[dict[str, int]],
    most: list[int],
    lacking: list[int],
    extra: int,
    free: dict[str, int],
) -> Iterator[Counts]:
    """Every way to fill one node. `extra` pods in all may go beyond what their tasks lack."""
    if not sizes:
        yield ()
        return
    size = sizes[0]
    fitting = min(most[0], lacking[0] + extra, *(free[r] // n for r, n in size.items() if n))
    # The last task gains nothing by leaving room, unless it would use up another's extra pods.
    fewest = min(fitting, lacking[0]) if len(sizes) == 1 else 0
    for count in range(max(0, fitting), max(0, fewest) - 1, -1):
        left = {name: amount - count * size.get(name, 0) for name, amount in free.items()}
        beyond = max(0, count - lacking[0])
        for rest in _fillings(sizes[1:], most[1:], lacking[1:], extra - beyond, left):
            yield (count, *rest)
