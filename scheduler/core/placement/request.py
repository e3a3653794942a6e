"""What the rest of the core asks of placement."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from scheduler.core.model.node import Node
from scheduler.core.model.plan import Place
from scheduler.core.model.pod_affinity import AffinityTerm
from scheduler.core.model.pod_shape import PodShape, Rules
from scheduler.core.model.resources import Amounts, plus
from scheduler.core.model.selectors import Selector, matches
from scheduler.core.placement.nodes.load import PlacedPodSet

Placement = list[list[Place]]
"""The places found for each ask, in the order of the asks."""


class PartitionGap(NamedTuple):
    """The pods that one partition of a task still lacks."""

    size: int
    beside: str | None
    """The node of a pod that it has."""


class TaskRequest(NamedTuple):
    """Pods of one task. It holds nothing that would tell identical jobs apart needlessly."""

    shape: PodShape
    minimum: int
    maximum: int
    labels: tuple[tuple[str, str], ...] = ()
    """Only those that the gang's own selectors, or a plugin, read."""
    targeted: frozenset[AffinityTerm] = frozenset()
    """The affinities of any pod or job that select these pods."""
    beside: tuple[str, ...] = ()
    """The nodes of the task's present pods, if it has a topology."""
    runs: tuple[PartitionGap, ...] = ()

    @property
    def sociable(self) -> bool:
        """Whether pods on other nodes bear on where these may go."""
        return bool(self.targeted or self.shape.neighbours or self.shape.volumes)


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
    shunned: tuple[NodeSet, ...] = ()

    def objection(self, node: Node) -> str | None:
        for nodes in self.inside:
            if not nodes.contains(node):
                return f"is outside {nodes.title}"
        for nodes in self.outside:
            if nodes.contains(node):
                return f"is in {nodes.title}"
        return None


@dataclass(frozen=True)
class PlacementRequest:
    """Pods to place together: every ask's minimum, and `minimum` in all, or nothing."""

    asks: tuple[TaskRequest, ...]
    minimum: int
    rules: Rules
    fence: NodeRestrictions = field(default_factory=NodeRestrictions)
    avoid: frozenset[str] = frozenset()
    """Nodes to use only if the minimum fits nowhere else."""
    placed: tuple[PlacedPodSet, ...] = ()
    """The gang's present members, when it grows."""

    @cached_property
    def least(self) -> Amounts:
        """A lower bound on what the minimum takes in all."""
        amounts: Amounts = {}
        for ask in self.asks:
            amounts = plus(amounts, ask.shape.amounts, ask.minimum)
        spare = [ask.shape.amounts for ask in self.asks if ask.maximum > ask.minimum]
        extra = self.minimum - sum(ask.minimum for ask in self.asks)
        if extra > 0 and spare:
            smallest = {name: min(each.get(name, 0) for each in spare) for name in spare[0]}
            amounts = plus(amounts, smallest, extra)
        return amounts

    @cached_property
    def maximum(self) -> int:
        return sum(ask.maximum for ask in self.asks)

    @cached_property
    def sociable(self) -> bool:
        return any(ask.sociable for ask in self.asks)

    @cached_property
    def seeks_company(self) -> bool:
        """Whether a pod's arrival could let it fit."""
        rules = [ask.shape.neighbours for ask in self.asks if ask.shape.neighbours]
        return any(each.affinity or any(s.required for s in each.spread) for each in rules)

    def capped(self, counts: list[int]) -> "PlacementRequest":
        """The same with at most so many pods for each ask."""
        asks = tuple(ask._replace(maximum=n) for ask, n in zip(self.asks, counts, strict=True))
        return self if asks == self.asks else replace(self, asks=asks)
