"""Pods at their places, in the form that `NodeCapacity` charges."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from scheduler.core.model.plan import Place
from scheduler.core.model.pod_affinity import Labels
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.placement.nodes.table import Ints


@dataclass(slots=True, eq=False)
class PlacedPodSet:
    """Pods of one shape at their places, ready to be charged in one step."""

    shape: PodShape
    labels: Labels
    places: Sequence[Place]
    rows: Ints | int
    """Distinct rows; a plain number for one node, which is commonest and much quicker."""
    counts: Ints | int
    gpus: Sequence[tuple[int, int]] = ()
    """An index and a row for each use of a GPU."""
    _packed: bytes = b""

    def packed_rows(self) -> bytes:
        """Each pod's row, for `NodeCapacity.add_packed`. Empty if amounts are not all it takes."""
        if self._packed or self.shape.itemized:
            return self._packed
        if isinstance(self.rows, int):
            self._packed = self.rows.to_bytes(8, sys.byteorder) * int(self.counts)
        else:
            self._packed = self.rows.repeat(self.counts).tobytes()
        return self._packed


def pod_set_of(
    shape: PodShape, labels: Labels, places: Sequence[Place], row_of: Callable[[str], int]
) -> PlacedPodSet:
    gpus = [(index, row_of(at.node)) for at in places for index in at.gpus] if shape.gpus else ()
    if len(places) == 1:
        return PlacedPodSet(shape, labels, places, row_of(places[0].node), 1, gpus)
    counts = Counter([place.node for place in places])
    rows = [row_of(name) for name in counts]
    if len(rows) == 1:
        return PlacedPodSet(shape, labels, places, rows[0], len(places), gpus)
    amounts = np.array(list(counts.values()), np.int64)
    return PlacedPodSet(shape, labels, places, np.array(rows, np.int64), amounts, gpus)
