"""Where pods go. The rest of the core charges, releases and tests fit through these names only."""

from scheduler.core.model.pod_shape import (
    PodShape,
    Rules,
    reduce_template,
    rules_of,
    shape_of,
    template_labels,
)
from scheduler.core.placement.cluster import Changes, Cluster
from scheduler.core.placement.config import PlacementConfig
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.load import PlacedPodSet
from scheduler.core.placement.request import (
    NodeRestrictions,
    NodeSet,
    Placement,
    PlacementRequest,
    TaskRequest,
)
from scheduler.core.placement.scores.workload_mix import WorkloadMixState

__all__ = [
    "Changes",
    "Cluster",
    "NodeCapacity",
    "NodeRestrictions",
    "NodeSet",
    "PlacedPodSet",
    "Placement",
    "PlacementConfig",
    "PlacementRequest",
    "PodShape",
    "Rules",
    "TaskRequest",
    "WorkloadMixState",
    "reduce_template",
    "rules_of",
    "shape_of",
    "template_labels",
]
