"""The interfaces for node filters and scores, which built-in policies and plugins share."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from numpy.typing import ArrayLike

from scheduler.core.model.pod_shape import Shape
from scheduler.core.placement.nodes.capacity import Room
from scheduler.core.placement.nodes.table import Ints, Node

if TYPE_CHECKING:
    from scheduler.core.placement.filters.inventory import Site


class Pod(NamedTuple):
    """A pod as a filter or a score sees it."""

    shape: Shape
    known_labels: tuple[tuple[str, str], ...]

    @property
    def requests(self) -> Mapping[str, int]:
        """`cpu` and `muster.sh/gpu` are in thousandths, and memory is in bytes."""
        return self.shape.amounts

    def label(self, key: str) -> str | None:
        """The value of a label that the policy lists in its `labels`."""
        return dict(self.known_labels).get(key)


class NodeFilter:
    name: str
    labels: tuple[str, ...] = ()
    """The pod labels that it reads."""

    def objection(self, pod: Pod, node: Node) -> str | None:
        """Why the node is ruled out, worded to follow its name. Kept until the node changes."""
        raise NotImplementedError

    def kind(self, pod: Pod) -> Hashable:
        """Pods of one kind share their answers. None if the filter has nothing against the pod."""
        return pod


@dataclass(slots=True)
class Candidates:
    """The nodes that have room for a pod. Every array and list has them in the same order."""

    pod: Pod
    site: "Site"
    room: Room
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
