"""Where pods go. The rest of the core charges, releases and tests fit through these names only."""

from scheduler.core.placement.changes import Changes
from scheduler.core.placement.cluster import Cluster
from scheduler.core.placement.config import PlacementConfig
from scheduler.core.placement.dra.catalog import DeviceCatalog
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.pod_set import PlacedPodSet
from scheduler.core.placement.regions import EVERYWHERE, Eligibility, Region
from scheduler.core.placement.request import (
    NodeRestrictions,
    NodeSet,
    Placement,
    PlacementRequest,
    TaskRequest,
)
from scheduler.core.placement.scores.workload_mix import WorkloadMixState

__all__ = [
    "EVERYWHERE",
    "Changes",
    "Cluster",
    "DeviceCatalog",
    "Eligibility",
    "NodeCapacity",
    "NodeRestrictions",
    "NodeSet",
    "PlacedPodSet",
    "Placement",
    "PlacementConfig",
    "PlacementRequest",
    "Region",
    "TaskRequest",
    "WorkloadMixState",
]
