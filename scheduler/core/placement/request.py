"""What the rest of the core asks of placement."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from scheduler.core.model.node import Node
from scheduler.core.model.objection import Objection, is_
from scheduler.core.model.plan import Place
from scheduler.core.model.pod_affinity import AffinityTerm
from scheduler.core.model.pod_shape import PodShape, Rules
from scheduler.core.model.resources import Amounts, plus, with_any_gpu
from scheduler.core.model.selectors import Selector, matches
from scheduler.core.placement.nodes.pod_set import PlacedPodSet

Placement = list[list[Place]]
"""The places found for each task, in the order of the request."""


class PartitionGap(NamedTuple):
    """The pods that one partition of a task still lacks."""

    size: int
    beside: str | None
    """The node of a pod that it has."""


class TaskRequest(NamedTuple):
    """The pods to place for one task. Those of identical jobs are equal, so are tried once."""

    shape: PodShape
    minimum: int
    maximum: int
    labels: tuple[tuple[str, str], ...] = ()
    """Only those that the gang's own selectors, or a plugin, read."""
    targeted: frozenset[AffinityTerm] = frozenset()
    """The affinities of any pod or job that select these pods."""
    beside: tuple[str, ...] = ()
    """The nodes of the task's present pods, if its topology depends on them."""
    gaps: tuple[PartitionGap, ...] = ()

    @property
    def depends_on_other_pods(self) -> bool:
        """Whether pods on other nodes bear on where these may go."""
        return bool(self.targeted or self.shape.entangled)

    @property
    def is_plain(self) -> bool:
        """Whether the pods that fit are just the sum of those that fit on each node."""
        return not (self.depends_on_other_pods or self.shape.topology or self.shape.partition)


class NodeSet(NamedTuple):
    """The nodes that are named or that match the selector."""

    title: str
    """How messages name it, such as `reservation demo`."""
    names: frozenset[str] = frozenset()
    selector: Selector | None = None

    def contains(self, node: Node) -> bool:
        return node.name in self.names or (
            self.selector is not None and matches(self.selector, node.labels)
        )


class NodeRestrictions(NamedTuple):
    """Limits on nodes that come from the job's queue and from advance reservations."""

    inside: tuple[NodeSet, ...] = ()
    outside: tuple[NodeSet, ...] = ()
    preferred: tuple[NodeSet, ...] = ()
    avoided: tuple[NodeSet, ...] = ()
    barred: tuple[NodeSet, ...] = ()
    """Bad nodes. The title says what such a node is."""

    def objection(self, node: Node) -> Objection | None:
        for nodes in self.barred:
            if nodes.contains(node):
                return is_(nodes.title)
        for nodes in self.inside:
            if not nodes.contains(node):
                return is_(f"outside {nodes.title}")
        for nodes in self.outside:
            if nodes.contains(node):
                return is_(f"in {nodes.title}")
        return None


@dataclass(frozen=True)
class PlacementRequest:
    """Pods to place together: every task's minimum, and `minimum` in all, or nothing."""

    tasks: tuple[TaskRequest, ...]
    minimum: int
    rules: Rules
    restrictions: NodeRestrictions = field(default_factory=NodeRestrictions)
    avoid: frozenset[str] = frozenset()
    """Nodes to use only if the minimum fits nowhere else."""
    placed: tuple[PlacedPodSet, ...] = ()
    """The gang's present members, when it grows."""

    @cached_property
    def _hash(self) -> int:
        return hash((self.tasks, self.minimum, self.rules, self.restrictions, self.placed))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def least(self) -> Amounts:
        """A lower bound on what the minimum takes in all."""
        amounts: Amounts = {}
        for task in self.tasks:
            amounts = plus(amounts, task.shape.amounts, task.minimum)
        spare = [task.shape.amounts for task in self.tasks if task.maximum > task.minimum]
        extra = self.minimum - sum(task.minimum for task in self.tasks)
        if extra > 0 and spare:
            smallest = {name: min(each.get(name, 0) for each in spare) for name in spare[0]}
            amounts = plus(amounts, smallest, extra)
        return amounts

    @cached_property
    def least_counted(self) -> Amounts:
        """`least` as accounts keep it."""
        return with_any_gpu(self.least)

    @cached_property
    def maximum(self) -> int:
        return sum(task.maximum for task in self.tasks)

    @cached_property
    def depends_on_other_pods(self) -> bool:
        return any(task.depends_on_other_pods for task in self.tasks)

    @cached_property
    def is_plain(self) -> bool:
        """Whether counting the room on each node tells if it fits."""
        return len(self.tasks) == 1 and not self.rules.topology and self.tasks[0].is_plain

    @cached_property
    def needs_other_pods(self) -> bool:
        """Whether a pod's arrival could let it fit."""
        rules = [task.shape.inter_pod for task in self.tasks if task.shape.inter_pod]
        return any(each.affinity or any(s.required for s in each.spread) for each in rules)

    def capped(self, counts: list[int]) -> "PlacementRequest":
        """The same with at most so many pods for each task."""
        tasks = tuple(task._replace(maximum=n) for task, n in zip(self.tasks, counts, strict=True))
        return self if tasks == self.tasks else replace(self, tasks=tasks)
