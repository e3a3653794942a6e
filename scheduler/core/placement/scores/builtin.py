"""The plain scores: fill nodes, or leave them as empty as possible."""

import numpy as np

from scheduler.core.placement.nodes.table import Floats
from scheduler.core.placement.scores.interface import Candidates, NodeScore


class BinPack(NodeScore):
    """Prefers the fullest nodes."""

    name = "binpack"

    def score(self, candidates: Candidates) -> Floats:
        return fullness(candidates)


class Spread(NodeScore):
    """Prefers the emptiest nodes."""

    name = "spread"
    spreads = True

    def score(self, candidates: Candidates) -> Floats:
        return 1 - fullness(candidates)


def fullness(candidates: Candidates) -> Floats:
    """From 0 to 1: how full the node would be, in the resources that the pod requests."""
    asked = candidates.pod.shape.requests
    requests = [item for item in asked if item[0] != "pods"] or asked
    left = np.zeros(len(candidates.rows))
    for name, amount in requests:
        left += (candidates.free(name) - amount) / candidates.allocatable(name)
    return 1 - left / len(requests)
