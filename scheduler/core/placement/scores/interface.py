"""The interface of a node score, which built-in scores and plugins share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from scheduler.core.model.node import Node
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Ints

if TYPE_CHECKING:
    from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.filters.interface import Pod


@dataclass(slots=True)
class Candidates:
    """The nodes that have room for a pod. Every array and list has them in the same order."""

    pod: Pod
    site: "NodeInventory"
    room: NodeCapacity
    rows: Ints

    @property
    def nodes(self) -> list[Node]:
        return [node for row in self.rows.tolist() if (node := self.site.table.nodes[row])]

    def free(self, resource: str) -> Ints:
        return self.room.column(resource).take(self.rows)

    def allocatable(self, resource: str) -> Ints:
        return self.site.empty.column(resource).take(self.rows)


class NodeScore:
    name: str
    labels: tuple[str, ...] = ()
    """The pod labels that it reads."""
    weight = 1.0
    spreads = False
    """Whether a gang takes the best nodes one pod at a time, instead of filling each."""

    def score(self, candidates: Candidates) -> ArrayLike:
        """A number from 0 to 1 for each node. Higher is better."""
        raise NotImplementedError
