"""The jobs that have asked an autoscaler for nodes, and what is set aside for them meanwhile."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.jobs import Entry
from scheduler.core.model.resources import Amounts
from scheduler.core.policy.reservations import parse_time


class Earmark(NamedTuple):
    """What is kept for a job until all the nodes that it asked for have come."""

    job: str
    queue: str
    priority: int
    new_nodes: frozenset[str]
    old_nodes: frozenset[str]
    """The autoscaler counted on their free room. A job of a higher priority may still take it."""
    booked: Mapping[Hashable, Amounts]
    """What the pods will take from each cap and quota."""


class ScaleUps:
    """It stays empty where autoscaling is off."""

    def __init__(self) -> None:
        self.jobs: dict[str, Entry] = {}
        """Those with an open request, and those that back off."""
        self.earmarks: list[Earmark] = []
        """As of the last pass, to tell when they change."""
        self._created: dict[str, float] = {}

    def note_node(self, obj: Json, *, present: bool) -> None:
        metadata = obj["metadata"]
        if present and (created := metadata.get("creationTimestamp")) is not None:
            self._created[metadata["name"]] = parse_time(created)
        else:
            self._created.pop(metadata["name"], None)

    def nodes_since(self, time: float) -> frozenset[str]:
        first = math.floor(time)  # Kubernetes keeps whole seconds.
        return frozenset(name for name, created in self._created.items() if created >= first)
