"""What placement knows of the cluster besides its rooms, and the policies that it follows."""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.core.model.node import LARGEST, Node
from scheduler.core.model.plan import Place
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.placement.config import PlacementConfig
from scheduler.core.placement.filters.interface import NodeFilter, Pod
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.devices import Devices
from scheduler.core.placement.nodes.load import PlacedPodSet, load_of
from scheduler.core.placement.nodes.pods_by_node import PodsByNode
from scheduler.core.placement.nodes.table import Ints, Mask, NodeTable
from scheduler.core.placement.nodes.volumes import Storage
from scheduler.core.placement.request import PlacementRequest, TaskRequest
from scheduler.core.placement.scores.workload_mix import WorkloadMix


class NodeInventory:
    def __init__(self, config: PlacementConfig) -> None:
        self.config = config
        self.table = NodeTable()
        self.devices = Devices(self.table)
        self.storage = Storage()
        self.mix = WorkloadMix(self)
        self.namespaces: dict[str, dict[str, str]] = {}
        self.empty = NodeCapacity(PodsByNode(self.namespaces), hopeful=True)
        self._causes: dict[str, int] = {}
        self.levels: tuple[int, tuple[str, ...]] = (-1, ())
        """The hierarchy, and the version of the table that it was found in."""

    def load(self, ask: TaskRequest, places: Sequence[Place]) -> PlacedPodSet:
        return load_of(ask.shape, dict(ask.labels), places, self.table.rows.__getitem__)

    def objection(self, request: PlacementRequest, ask: TaskRequest, node: Node) -> str | None:
        """Why the node is ruled out however empty it is, worded to follow its name."""
        shape, pod = ask.shape, Pod(ask.shape, ask.labels)
        if self._gated(shape):
            return f"is closed to it by the scheduling gate {shape.gates[0]}"
        causes = (
            each.objection(pod, node) for each in self.config.filters if each.kind(pod) is not None
        )
        return (
            _job_objection(request, node)
            or next(filter(None, causes), None)
            or (self.storage.mounts(shape.volumes).objection(node) if shape.volumes else None)
        )

    def objections(self, request: PlacementRequest, ask: TaskRequest) -> Iterator[tuple[str, Mask]]:
        """Each `objection` with its nodes."""
        mounts = self.storage.mounts(ask.shape.volumes)

        def number(node: Node) -> int:
            cause = self.objection(request, ask, node)
            return self._causes.setdefault(cause, len(self._causes) + 1) if cause else 0

        pod = Pod(ask.shape, ask.labels)
        kinds = tuple([each.kind(pod) for each in self.config.filters])
        key = (kinds, ask.shape.gates, mounts, request.rules.candidate_nodes, request.fence)
        numbers = self.table.numbers(key, number)
        if numbers.any():
            causes = list(self._causes)
            for each in np.unique(numbers[numbers > 0]).tolist():
                yield causes[each - 1], numbers == each

    def allowed(self, request: PlacementRequest, ask: TaskRequest) -> Mask:
        mask = self.passing(Pod(ask.shape, ask.labels))
        if (
            request.rules.candidate_nodes is not None
            or request.fence.inside
            or request.fence.outside
        ):
            key = (request.rules.candidate_nodes, request.fence)
            mask = mask & self.table.mask(key, lambda node: not _job_objection(request, node))
        if ask.shape.volumes:
            mask = mask & (self._mountable(ask.shape) > 0)
        return np.zeros_like(mask) if self._gated(ask.shape) else mask

    def passing(self, pod: Pod) -> Mask:
        """The nodes that pass every filter."""
        mask = None
        for each in self.config.filters:
            if (kind := each.kind(pod)) is not None:
                own = self._filtered(each, kind, pod)
                mask = own if mask is None else mask & own
        return self.table.mask("any", lambda _: True) if mask is None else mask

    def capacity(
        self, shape: PodShape, mask: Mask, rooms: Sequence[NodeCapacity], most: int
    ) -> Ints:
        """How many pods, up to `most`, each node has the resources for in all the rooms."""
        if most == 1:
            fits = mask.copy()
            for room in rooms:
                for name, amount in shape.requests:
                    fits &= room.column(name) >= min(amount, 2 * LARGEST)
            counts = fits.astype(np.int64)
        else:
            counts = mask * np.int64(most)
            for room in rooms:
                for name, amount in shape.requests:
                    np.minimum(counts, room.column(name) // min(amount, 2 * LARGEST), out=counts)
            np.maximum(counts, 0, out=counts)
        if shape.gpus:
            rows = counts.nonzero()[0]
            if 4 * len(rows) < len(counts):
                fitting = self.devices.capacity(shape.gpus, rooms, most, rows)
                counts[rows] = np.minimum(counts[rows], fitting)
            else:
                np.minimum(counts, self.devices.capacity(shape.gpus, rooms, most), out=counts)
        if shape.volumes:
            np.minimum(counts, self._mountable(shape), out=counts)
        return counts

    def by_name(self) -> Iterator[tuple[int, Node]]:
        for _, row in sorted(self.table.rows.items()):
            if node := self.table.nodes[row]:
                yield row, node

    def _filtered(self, policy: NodeFilter, kind: object, pod: Pod) -> Mask:
        return self.table.mask((policy, kind), lambda node: not policy.objection(pod, node))

    def _mountable(self, shape: PodShape) -> Ints:
        mounts = self.storage.mounts(shape.volumes)
        return self.table.numbers(mounts, mounts.most)

    def _gated(self, shape: PodShape) -> bool:
        return bool(shape.gates) and not self.config.gates_lift


def _job_objection(request: PlacementRequest, node: Node) -> str | None:
    candidates = request.rules.candidate_nodes
    if candidates is not None and node.name not in candidates:
        return "is not a candidate node"
    return request.fence.objection(node)
