"""Applies the rules about other pods to a room, as kube-scheduler does."""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.core.model.node import Node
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

AFFINITY = "does not match the pod affinity"
ANTI_AFFINITY = "does not match the pod anti-affinity"
REPELLED = "is ruled out by another pod's anti-affinity"
SKEWED = "does not match the topology spread"

_ANY_JOB = Term((Requirement(JOB_LABEL, "Exists"),), namespace_selector=())
_NO_RULES = InterPodRules()


def shared_nodes(request: PlacementRequest, room: NodeCapacity) -> tuple[str, Mask] | None:
    """The nodes that exclusive use keeps the gang from, and why."""
    if request.asks[0].shape.exclusive:
        others = room.residents.matching(_ANY_JOB).copy()
        for load in request.placed:
            others[load.rows] -= load.counts
        return "has another job's pods, and this job is exclusive", others > 0
    return None if room.exclusive is None else ("has an exclusive job", room.exclusive > 0)


class InterPodFilter:
    """The rules of one ask, and those of other pods that select it."""

    def __init__(self, site: NodeInventory, ask: TaskRequest) -> None:
        self._site, self._table, self._ask = site, site.table, ask
        self.rules = ask.shape.neighbours or _NO_RULES
        self.single = site.storage.mounts(ask.shape.volumes).single if ask.shape.volumes else ()
        self._labels = dict(ask.labels)

    def is_in(self, *terms: Term) -> bool:
        """Whether the ask's own pods match all these terms of its gang."""
        return all(term.matches(self._labels, self._site.namespaces) for term in terms)

    @property
    def stepwise(self) -> bool:
        """Whether placing one of its pods changes where the next should go, beyond that node."""
        rules = self.rules
        return (
            bool(self.single)
            or any(self.is_in(each.term) for each in rules.affinity)
            or any(self.is_in(each.term) for each in rules.spread)
            or any(
                self.is_in(each.term) and (each.weight or not self._names_nodes(each.key))
                for each in rules.stances
            )
        )

    def limit(self, counts: Ints, rooms: Sequence[NodeCapacity], *, lasting: bool = False) -> Ints:
        """Cut the counts to what the rules allow; with `lasting`, only rules that stay broken."""
        if self.rules.ports or self.single:
            counts = np.minimum(counts, 1)
        for stance in self.rules.stances:
            if not stance.weight and self.is_in(stance.term):
                counts = np.where(self._table.domains(stance.key), np.minimum(counts, 1), counts)
        for room in rooms:
            for _, barred in self.conflicts(room) if lasting else self.bars(room):
                counts = counts * ~barred
        return counts

    def bars(self, room: NodeCapacity) -> Iterator[tuple[str, Mask]]:
        """The nodes that each rule keeps the next pod from."""
        yield from self.conflicts(room)
        if room.hopeful:
            return
        if self.rules.affinity:
            first = self.founds(room)
            for stance in self.rules.affinity:
                near = self._table.domains(stance.key) if first else self.friends(room, stance.key)
                yield AFFINITY, near == 0
        for spread in self.rules.spread:
            if spread.required:
                counts, least = self.spread(room, spread)
                skew = counts + self.is_in(spread.term) - least
                yield SKEWED, (skew > spread.max_skew) | (self._table.domains(spread.key) == 0)

    def conflicts(self, room: NodeCapacity, *, present: bool = False) -> Iterator[tuple[str, Mask]]:
        """The bars that more pods never lift. With `present`, the pod is itself in the room."""
        residents, marks = room.residents, self._ask.shape.marks
        for port in self.rules.ports:
            for rival in port.rivals:
                used = residents.marked(rival) > (present and rival in marks)
                yield f"has host port {port.number} in use", used
        for claim in self.single:
            in_use = residents.marked(claim).sum() > present
            yield f"is of no use while another pod has claim {claim}", np.full(room.size, in_use)
        for stance in self.rules.stances:
            if not stance.weight:
                near = self.by_domain(stance.key, residents.matching(stance.term))
                yield ANTI_AFFINITY, near > (present and self.is_in(stance.term))
        for stance in self._ask.targeted:
            if not stance.weight:
                near = self.by_domain(stance.key, residents.marked(stance))
                yield REPELLED, near > (present and stance in marks)

    def founds(self, room: NodeCapacity) -> bool:
        """Whether the pod is the first of a group that is drawn to itself, and may go anywhere."""
        affinity = self.rules.affinity
        if not affinity or not self.is_in(*(each.term for each in affinity)):
            return False
        return not any(self.friends(room, each.key).any() for each in affinity)

    def friends(self, room: NodeCapacity, key: str) -> Floats:
        """The pods in each node's domain that match every required affinity term."""
        return self.by_domain(key, room.residents.matching(*(s.term for s in self.rules.affinity)))

    def spread(self, room: NodeCapacity, spread: TopologySpread) -> tuple[Floats, float]:
        """The matching pods in each node's domain, and the fewest in any domain."""
        eligible = self.counted(spread)
        counts = self.by_domain(spread.key, room.residents.matching(spread.term) * eligible)
        domains = np.count_nonzero(np.bincount(self._table.domains(spread.key)[eligible]))
        return counts, float(counts[eligible].min()) if domains >= spread.min_domains else 0.0

    def counted(self, spread: TopologySpread) -> Mask:
        """The nodes that make up a spread constraint's domains."""
        constraints = self._ask.shape.constraints
        keys = frozenset(s.key for s in self.rules.spread if s.required == spread.required)
        by_affinity, by_taints = spread.honours_affinity, spread.honours_taints

        def counts(node: Node) -> bool:
            return (
                keys <= node.labels.keys()
                and not (by_affinity and constraints.mismatch(node))
                and not (by_taints and constraints.repulsion(node))
            )

        return self._table.mask((constraints, keys, by_affinity, by_taints), counts)

    def likings(self, room: NodeCapacity) -> Iterator[Floats]:
        """By node: the weight of preferred affinities met, then the evenness of a soft spread."""
        residents = room.residents
        weighted: list[tuple[AffinityTerm, Ints]] = [
            *((each, residents.matching(each.term)) for each in self.rules.stances if each.weight),
            *((each, residents.marked(each)) for each in self._ask.targeted if each.weight),
        ]
        if weighted:
            yield np.sum([s.weight * self.by_domain(s.key, pods) for s, pods in weighted], axis=0)
        if soft := [each for each in self.rules.spread if not each.required]:
            crowding = np.sum([self.spread(room, each)[0] for each in soft], axis=0)
            yield -np.where(self.counted(soft[0]), crowding, crowding.max() + 1)

    def by_domain(self, key: str, counts: Ints) -> Floats:
        domains = self._table.domains(key)
        sums = np.bincount(domains, counts, 1).astype(np.float64)
        sums[0] = 0
        return sums[domains]

    def _names_nodes(self, key: str) -> bool:
        return int(np.bincount(self._table.domains(key))[1:].max(initial=0)) <= 1


def capacity(
    site: NodeInventory, ask: TaskRequest, mask: Mask, rooms: Sequence[NodeCapacity], most: int
) -> Ints:
    """The most pods that each node could take next, by its resources and its company."""
    counts = site.capacity(ask.shape, mask, rooms, most)
    return InterPodFilter(site, ask).limit(counts, rooms) if ask.sociable else counts


def open_nodes(
    site: NodeInventory, request: PlacementRequest, ask: TaskRequest, rooms: Sequence[NodeCapacity]
) -> Mask:
    """The nodes that pass every filter, and that no exclusive use bars."""
    mask = site.allowed(request, ask)
    for room in rooms:
        if shared := shared_nodes(request, room):
            mask = mask & ~shared[1]
    return mask
