"""Where pods go. The rest of the core charges, releases and tests fit through these names only."""

from scheduler.core.model.pod_shape import (
    Rules,
    Shape,
    reduce_template,
    rules_of,
    shape_of,
    template_labels,
)
from scheduler.core.placement.cluster import Changes, Cluster
from scheduler.core.placement.config import PlacementConfig
from scheduler.core.placement.nodes.capacity import Room
from scheduler.core.placement.nodes.load import Load
from scheduler.core.placement.request import Ask, Fence, NodeSet, Placement, Request
from scheduler.core.placement.scores.workload_mix import Learnt

__all__ = [
    "Ask",
    "Changes",
    "Cluster",
    "Fence",
    "Learnt",
    "Load",
    "NodeSet",
    "Placement",
    "PlacementConfig",
    "Request",
    "Room",
    "Rules",
    "Shape",
    "reduce_template",
    "rules_of",
    "shape_of",
    "template_labels",
]
