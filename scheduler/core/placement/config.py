"""The filters, scores and topology that placement follows."""

from dataclasses import dataclass

from scheduler.core.placement.filters.builtin import GpuKind, NodeConstraints
from scheduler.core.placement.filters.interface import NodeFilter
from scheduler.core.placement.scores.fragmentation import Fragmentation
from scheduler.core.placement.scores.interface import NodeScore


@dataclass(frozen=True, slots=True)
class PlacementConfig:
    """The operator's choices for placement."""

    filters: tuple[NodeFilter, ...] = (NodeConstraints(), GpuKind())
    scores: tuple[NodeScore, ...] = (Fragmentation(),)
    """Added up, each times its weight."""
    levels: tuple[str, ...] = ()
    """The topology's node labels, tightest first. Default: any named like rack, block, zone."""
    gates_lift: bool = False
    """Whether a scheduling gate could be lifted once the pod exists. If not, it gets no room."""
