"""The interface of a node score, which built-in scores and plugins share."""

from dataclasses import dataclass
from typing import NamedTuple

from numpy.typing import ArrayLike

from scheduler.core.model.node import Node
from scheduler.core.placement.filters.interface import Pod
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Ints
from scheduler.core.placement.scores.workload_mix import WorkloadMix


@dataclass(slots=True)
class Candidates:
    """The nodes that have room for a pod. Every array and list has them in the same order."""

    pod: Pod
    inventory: NodeInventory
    mix: WorkloadMix
    capacity: NodeCapacity
    rows: Ints

    @property
    def nodes(self) -> list[Node]:
        return [node for row in self.rows.tolist() if (node := self.inventory.table.nodes[row])]

    def free(self, resource: str) -> Ints:
        return self.capacity.column(resource).take(self.rows)

    def allocatable(self, resource: str) -> Ints:
        return self.inventory.empty.column(resource).take(self.rows)


class NodeScore:
    """Ranks the nodes that have room for a pod."""

    name: str
    labels: tuple[str, ...] = ()
    """The pod labels that it reads."""
    weight = 1.0
    spreads = False
    """Whether a gang takes the best nodes one pod at a time, instead of filling each."""

    def score(self, candidates: Candidates) -> ArrayLike:
        """A number from 0 to 1 for each node. Higher is better."""
        raise NotImplementedError


class Scoring(NamedTuple):
    """The scores that rank nodes, and the workload mix that they may consult."""

    scores: tuple[NodeScore, ...]
    mix: WorkloadMix
