"""The default score: leave GPUs in a state in which the usual pods can use them."""

import numpy as np

from scheduler.core.placement.nodes.table import Floats
from scheduler.core.placement.scores.builtin import fullness
from scheduler.core.placement.scores.interface import Candidates, NodeScore

_TIE_BREAK = 1e-4


class Fragmentation(NodeScore):
    """Prefers nodes where the pod strands the fewest GPUs. Ties go to the fullest node."""

    name = "fragmentation"

    def score(self, candidates: Candidates) -> Floats:
        waste, packing = candidates.mix.waste, fullness(candidates)
        if waste is None:
            return packing
        if not waste.concerns(candidates.rows):
            return (1 - _TIE_BREAK) / 2 + _TIE_BREAK * packing
        added = waste.added(candidates.pod.shape, candidates.capacity, candidates.rows)
        score: Floats = (1 - _TIE_BREAK) * (1 - added / (1 + np.abs(added))) / 2
        return score + _TIE_BREAK * packing
