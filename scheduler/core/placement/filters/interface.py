"""The interface of a node filter, which built-in filters and plugins share."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from scheduler.core.model.node import Node
from scheduler.core.model.objection import Objection
from scheduler.core.model.pod_shape import PodShape


class Pod(NamedTuple):
    """A pod as a filter or a score sees it."""

    shape: PodShape
    known_labels: tuple[tuple[str, str], ...]

    @property
    def requests(self) -> Mapping[str, int]:
        """`cpu` and `muster.sh/gpu` are in thousandths, and memory is in bytes."""
        return self.shape.amounts

    def label(self, key: str) -> str | None:
        """The value of a label that the policy lists in its `labels`."""
        return dict(self.known_labels).get(key)


class NodeFilter:
    """Rules out nodes for a pod, however empty they are."""

    name: str
    labels: tuple[str, ...] = ()
    """The pod labels that it reads."""

    def objection(self, pod: Pod, node: Node) -> Objection | str | None:
        """Why the node is ruled out, worded to follow its name. Kept until the node changes."""
        raise NotImplementedError

    def kind(self, pod: Pod) -> Hashable:
        """Pods of one kind share their answers. None if the filter has nothing against the pod."""
        return pod
