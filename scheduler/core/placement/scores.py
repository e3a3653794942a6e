"""Scores for the nodes that a pod fits on. Higher is better."""

import numpy as np
from numpy.typing import NDArray

from scheduler.core.placement.nodes import Ints
from scheduler.core.placement.room import Room
from scheduler.core.placement.shape import Shape


def bin_packing(shape: Shape, rows: Ints, room: Room, empty: Room) -> NDArray[np.float64]:
    """From 0 to 1: how full the node would be, in the resources that the pod requests."""
    requests = [item for item in shape.requests if item[0] != "pods"] or list(shape.requests)
    left = np.zeros(len(rows))
    for name, amount in requests:
        left += (room.column(name)[rows] - amount) / empty.column(name)[rows]
    return 1 - left / len(requests)
