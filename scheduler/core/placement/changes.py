"""What the cluster reports to each pass, so that blocked requests are tried again."""

from dataclasses import dataclass, field

from scheduler.core.placement.nodes.pod_set import PlacedPodSet
from scheduler.core.placement.nodes.table import Ints
from scheduler.core.placement.request import (
    PlacementRequest,
)


@dataclass(slots=True)
class Changes:
    """What has happened, since the last pass, that could let a blocked request fit."""

    everything: bool = False
    """A node came, went or changed."""
    foreign: bool = False
    """Another scheduler's pod came or went, so `Cluster.base` is different."""
    pods: bool = False
    """Any pod came or went."""
    storage: bool = False
    """Something changed that volume claims or resource claims depend on."""
    freed: list[PlacedPodSet] = field(default_factory=list)
    rows: Ints | None = None

    def reopen(self, request: PlacementRequest) -> bool:
        """Whether the request may fit now even though no room has come free for it."""
        return (self.pods and request.needs_other_pods) or (
            self.storage and any(task.shape.volumes or task.shape.devices for task in request.tasks)
        )
