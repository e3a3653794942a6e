"""Which nodes a pod may use, and how many such pods each has room for."""

from collections.abc import Sequence

import numpy as np

from scheduler.core.placement.nodes import LARGEST, Ints, Mask, Node, NodeTable
from scheduler.core.placement.request import Request
from scheduler.core.placement.room import Room
from scheduler.core.placement.shape import Shape


def objection(request: Request, shape: Shape, node: Node) -> str | None:
    """Why the node is ruled out however empty it is, worded to follow its name."""
    candidates = request.rules.candidate_nodes
    if candidates is not None and node.name not in candidates:
        return "is not a candidate node"
    return shape.constraints.objection(node) or request.fence.objection(node)


def allowed(table: NodeTable, request: Request, shape: Shape) -> Mask:
    return table.mask(
        (shape.constraints, request.rules, request.fence),
        lambda node: objection(request, shape, node) is None,
    )


def capacity(shape: Shape, mask: Mask, rooms: Sequence[Room], most: int) -> Ints:
    """How many pods, up to `most`, fit on each node in every one of the rooms."""
    if most == 1:
        fits = mask.copy()
        for room in rooms:
            for name, amount in shape.requests:
                fits &= room.column(name) >= min(amount, 2 * LARGEST)
        return fits.astype(np.int64)
    counts = mask * np.int64(most)
    for room in rooms:
        for name, amount in shape.requests:
            np.minimum(counts, room.column(name) // min(amount, 2 * LARGEST), out=counts)
    return np.maximum(counts, 0, out=counts)
