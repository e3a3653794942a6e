"""Applies the rules that depend on other pods, as kube-scheduler does."""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.core.model.node import Node
from scheduler.core.model.objection import Objection, does, has, is_
from scheduler.core.model.pod_affinity import (
    JOB_LABEL,
    AffinityTerm,
    InterPodRules,
    Term,
    TopologySpread,
)
from scheduler.core.model.selectors import Requirement
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Floats, Ints, Mask
from scheduler.core.placement.request import PlacementRequest, TaskRequest

AFFINITY = does("not match the pod affinity")
ANTI_AFFINITY = does("not match the pod anti-affinity")
REPELLED = is_("ruled out by another pod's anti-affinity")
SKEWED = does("not match the topology spread")

_ANY_JOB = Term((Requirement(JOB_LABEL, "Exists"),), namespace_selector=())
_NO_RULES = InterPodRules()


def shared_nodes(
    request: PlacementRequest, capacity: NodeCapacity
) -> tuple[Objection, Mask] | None:
    """The nodes that exclusive use keeps the gang from, and why."""
    if request.tasks[0].shape.exclusive:
        others = capacity.pods_by_node.matching(_ANY_JOB).copy()
        for pod_set in request.placed:
            others[pod_set.rows] -= pod_set.counts
        return has("another job's pods, and this job is exclusive"), others > 0
    return None if capacity.exclusive is None else (has("an exclusive job"), capacity.exclusive > 0)


class InterPodFilter:
    """Applies one task's affinity, spread and port rules, and other pods' rules that select it."""

    def __init__(self, inventory: NodeInventory, task: TaskRequest) -> None:
        self._inventory, self._table, self._task = inventory, inventory.table, task
        self.rules = task.shape.inter_pod or _NO_RULES
        self.single = (
            inventory.storage.mounts(task.shape.volumes).single if task.shape.volumes else ()
        )
        self._labels = dict(task.labels)

    def is_in(self, *terms: Term) -> bool:
        """Whether the task's own pods match all these terms of its gang."""
        return all(term.matches(self._labels, self._inventory.namespaces) for term in terms)

    @property
    def stepwise(self) -> bool:
        """Whether placing one of its pods changes where the next should go, beyond that node."""
        rules, devices = self.rules, self._task.shape.devices
        return (
            bool(self.single or (devices and devices.shared))
            or any(self.is_in(each.term) for each in rules.affinity)
            or any(self.is_in(each.term) for each in rules.spread)
            or any(
                self.is_in(each.term) and (each.weight or not self._names_nodes(each.key))
                for each in rules.symmetric
            )
        )

    def limit(
        self, counts: Ints, capacities: Sequence[NodeCapacity], *, lasting: bool = False
    ) -> Ints:
        """Cut the counts to what the rules allow; with `lasting`, only by `conflicts`."""
        if self.rules.ports or self.single:
            counts = np.minimum(counts, 1)
        for rule in self.rules.symmetric:
            if not rule.weight and self.is_in(rule.term):
                counts = np.where(self._table.domains(rule.key), np.minimum(counts, 1), counts)
        for capacity in capacities:
            for _, blocked in self.conflicts(capacity) if lasting else self.blocks(capacity):
                counts = counts * ~blocked
        return counts

    def blocks(self, capacity: NodeCapacity) -> Iterator[tuple[Objection, Mask]]:
        """The nodes that each rule keeps the next pod from."""
        yield from self.conflicts(capacity)
        if capacity.best_case:
            return
        if self.rules.affinity:
            first = self.is_first_of_group(capacity)
            for rule in self.rules.affinity:
                near = (
                    self._table.domains(rule.key)
                    if first
                    else self.affinity_matches(capacity, rule.key)
                )
                yield AFFINITY, near == 0
        for spread in self.rules.spread:
            if spread.required:
                counts, least = self.spread(capacity, spread)
                skew = counts + self.is_in(spread.term) - least
                yield SKEWED, (skew > spread.max_skew) | (self._table.domains(spread.key) == 0)

    def conflicts(
        self, capacity: NodeCapacity, *, present: bool = False
    ) -> Iterator[tuple[Objection, Mask]]:
        """The blocks that adding pods cannot lift. With `present`, the pod itself is charged."""
        pods_by_node, marks = capacity.pods_by_node, self._task.shape.marks
        for port in self.rules.ports:
            for rival in port.rivals:
                used = pods_by_node.marked(rival) > (present and rival in marks)
                yield has(f"host port {port.number} in use"), used
        for claim in self.single:
            in_use = pods_by_node.marked(claim).sum() > present
            yield (
                is_(f"of no use while another pod has claim {claim}"),
                np.full(capacity.size, in_use),
            )
        for rule in self.rules.symmetric:
            if not rule.weight:
                near = self.by_domain(rule.key, pods_by_node.matching(rule.term))
                yield ANTI_AFFINITY, near > (present and self.is_in(rule.term))
        for rule in self._task.targeted:
            if not rule.weight:
                near = self.by_domain(rule.key, pods_by_node.marked(rule))
                yield REPELLED, near > (present and rule in marks)

    def is_first_of_group(self, capacity: NodeCapacity) -> bool:
        """Whether its affinity selects itself and no placed pod, so that it may go anywhere."""
        affinity = self.rules.affinity
        if not affinity or not self.is_in(*(each.term for each in affinity)):
            return False
        return not any(self.affinity_matches(capacity, each.key).any() for each in affinity)

    def affinity_matches(self, capacity: NodeCapacity, key: str) -> Floats:
        """The pods in each node's domain that match every required affinity term."""
        return self.by_domain(
            key, capacity.pods_by_node.matching(*(s.term for s in self.rules.affinity))
        )

    def spread(self, capacity: NodeCapacity, spread: TopologySpread) -> tuple[Floats, float]:
        """The matching pods in each node's domain, and the fewest in any domain."""
        eligible = self.counted(spread)
        counts = self.by_domain(spread.key, capacity.pods_by_node.matching(spread.term) * eligible)
        domains = np.count_nonzero(np.bincount(self._table.domains(spread.key)[eligible]))
        return counts, float(counts[eligible].min()) if domains >= spread.min_domains else 0.0

    def counted(self, spread: TopologySpread) -> Mask:
        """The nodes that make up a spread constraint's domains."""
        constraints = self._task.shape.constraints
        keys = frozenset(s.key for s in self.rules.spread if s.required == spread.required)
        by_affinity, by_taints = spread.honours_affinity, spread.honours_taints

        def counts(node: Node) -> bool:
            return (
                keys <= node.labels.keys()
                and not (by_affinity and constraints.mismatch(node))
                and not (by_taints and constraints.repulsion(node))
            )

        return self._table.mask((constraints, keys, by_affinity, by_taints), counts)

    def preference_scores(self, capacity: NodeCapacity) -> Iterator[Floats]:
        """By node: the weight of preferred affinities met, then the evenness of a soft spread."""
        pods_by_node = capacity.pods_by_node
        weighted: list[tuple[AffinityTerm, Ints]] = [
            *(
                (each, pods_by_node.matching(each.term))
                for each in self.rules.symmetric
                if each.weight
            ),
            *((each, pods_by_node.marked(each)) for each in self._task.targeted if each.weight),
        ]
        if weighted:
            yield np.sum([s.weight * self.by_domain(s.key, pods) for s, pods in weighted], axis=0)
        if soft := [each for each in self.rules.spread if not each.required]:
            crowding = np.sum([self.spread(capacity, each)[0] for each in soft], axis=0)
            yield -np.where(self.counted(soft[0]), crowding, crowding.max() + 1)

    def by_domain(self, key: str, counts: Ints) -> Floats:
        domains = self._table.domains(key)
        sums = np.bincount(domains, counts, 1).astype(np.float64)
        sums[0] = 0
        return sums[domains]

    def _names_nodes(self, key: str) -> bool:
        return int(np.bincount(self._table.domains(key))[1:].max(initial=0)) <= 1


def count_fitting(
    inventory: NodeInventory,
    task: TaskRequest,
    mask: Mask,
    capacities: Sequence[NodeCapacity],
    most: int,
) -> Ints:
    """The most pods that each node could take next, by its resources and the inter-pod rules."""
    counts = inventory.count_fitting(task.shape, mask, capacities, most)
    return (
        InterPodFilter(inventory, task).limit(counts, capacities)
        if task.depends_on_other_pods
        else counts
    )


def open_nodes(
    inventory: NodeInventory,
    request: PlacementRequest,
    task: TaskRequest,
    capacities: Sequence[NodeCapacity],
) -> Mask:
    """The nodes that pass every filter, and that no exclusive use bars."""
    mask = inventory.allowed(request, task)
    for capacity in capacities:
        if shared := shared_nodes(request, capacity):
            mask = mask & ~shared[1]
    return mask
