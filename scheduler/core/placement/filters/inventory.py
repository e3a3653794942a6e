"""What placement knows of the nodes, apart from the pods on them."""

from collections.abc import Container, Iterator, Sequence

import numpy as np

from scheduler.core.model.node import Node
from scheduler.core.model.objection import Objection, as_objection, is_
from scheduler.core.model.plan import Place
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.placement.dra.allocator import DeviceAllocator
from scheduler.core.placement.dra.catalog import DeviceCatalog
from scheduler.core.placement.filters.failures import FilterFailures
from scheduler.core.placement.filters.interface import NodeFilter, Pod
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.devices import Devices
from scheduler.core.placement.nodes.hypernodes import HyperNodes
from scheduler.core.placement.nodes.pod_set import PlacedPodSet, pod_set_of
from scheduler.core.placement.nodes.pods_by_node import PodsByNode
from scheduler.core.placement.nodes.table import Ints, Mask, NodeTable
from scheduler.core.placement.nodes.volumes import Storage
from scheduler.core.placement.request import PlacementRequest, TaskRequest

_MOST_PODS = 1024


class NodeInventory:
    """The nodes, their GPUs and volumes, and which of them pass the filters for a pod."""

    def __init__(
        self,
        filters: Sequence[NodeFilter],
        levels: tuple[str, ...],
        foreign_pods: Container[str],
        *,
        gates_lift: bool,
    ) -> None:
        self.filters = filters
        self.failures = FilterFailures()
        self.configured_levels = levels
        self._gates_lift = gates_lift
        self.table = NodeTable()
        self.devices = Devices(self.table)
        self.storage = Storage()
        self.namespaces: dict[str, dict[str, str]] = {}
        self.empty = NodeCapacity(PodsByNode(self.namespaces), best_case=True)
        self.claims = DeviceAllocator(DeviceCatalog(foreign_pods), self.table, self.empty)
        self.hypernodes = HyperNodes()
        self._causes: dict[Objection, int] = {}
        self._passing: dict[Pod, tuple[int, Mask]] = {}
        self.found_levels: tuple[int, tuple[str, ...]] = (-1, ())
        """A version of the table, and the topology levels that were found in its labels."""

    def pod_set(self, task: TaskRequest, places: Sequence[Place]) -> PlacedPodSet:
        return pod_set_of(task.shape, dict(task.labels), places, self.table.rows.__getitem__)

    def objection(
        self, request: PlacementRequest, task: TaskRequest, node: Node
    ) -> Objection | None:
        """Why the node is ruled out however empty it is, worded to follow its name."""
        shape, pod = task.shape, Pod(task.shape, task.labels)
        if self._gated(shape):
            return is_(f"closed to it by the scheduling gate {shape.gates[0]}")
        answers = (
            self._ask(each, pod, node) for each in self.filters if each.kind(pod) is not None
        )
        return (
            _job_objection(request, node)
            or next(filter(None, answers), None)
            or (self.storage.mounts(shape.volumes).objection(node) if shape.volumes else None)
        )

    def objections(
        self, request: PlacementRequest, task: TaskRequest
    ) -> Iterator[tuple[Objection, Mask]]:
        """Each `objection` with its nodes."""
        mounts = self.storage.mounts(task.shape.volumes)

        def number(node: Node) -> int:
            cause = self.objection(request, task, node)
            return self._causes.setdefault(cause, len(self._causes) + 1) if cause else 0

        pod = Pod(task.shape, task.labels)
        kinds = tuple([each.kind(pod) for each in self.filters])
        key = (kinds, task.shape.gates, mounts, request.rules.candidate_nodes, request.restrictions)
        numbers = self.table.numbers(key, number)
        if numbers.any():
            causes = list(self._causes)
            for each in np.unique(numbers[numbers > 0]).tolist():
                yield causes[each - 1], numbers == each

    def allowed(self, request: PlacementRequest, task: TaskRequest) -> Mask:
        mask = self.passing(Pod(task.shape, task.labels))
        if (
            request.rules.candidate_nodes is not None
            or request.restrictions.inside
            or request.restrictions.outside
            or request.restrictions.barred
        ):
            key = (request.rules.candidate_nodes, request.restrictions)
            mask = mask & self.table.mask(key, lambda node: not _job_objection(request, node))
        if task.shape.volumes:
            mask = mask & (self._mountable(task.shape) > 0)
        return np.zeros_like(mask) if self._gated(task.shape) else mask

    def passing(self, pod: Pod) -> Mask:
        """The nodes that pass every filter."""
        version, mask = self._passing.get(pod) or (None, None)
        if mask is None or version != self.table.version:
            if len(self._passing) >= _MOST_PODS:
                self._passing.clear()
            mask = self._through_filters(pod)
            self._passing[pod] = self.table.version, mask
        return mask

    def count_fitting(
        self, shape: PodShape, mask: Mask, capacities: Sequence[NodeCapacity], most: int
    ) -> Ints:
        """How many pods, up to `most`, each node has the resources for in all the capacities."""
        if most == 1:
            counts = _taking_one(shape, mask, capacities).astype(np.int64)
        else:
            counts = mask * np.int64(most)
            for capacity in capacities:
                for name, amount in shape.bounded_requests:
                    np.minimum(counts, capacity.column(name) // amount, out=counts)
            np.maximum(counts, 0, out=counts)
        if shape.gpus:
            rows = counts.nonzero()[0]
            if 4 * len(rows) < len(counts):
                fitting = self.devices.count_fitting(shape.gpus, capacities, most, rows)
                counts[rows] = np.minimum(counts[rows], fitting)
            else:
                np.minimum(
                    counts, self.devices.count_fitting(shape.gpus, capacities, most), out=counts
                )
        if shape.volumes:
            np.minimum(counts, self._mountable(shape), out=counts)
            self.limit_to_attachable(shape, capacities, counts)
        if shape.devices:
            return self.claims.count_fitting(shape.devices, capacities, counts)
        return counts

    def has_room(self, shape: PodShape, mask: Mask, capacity: NodeCapacity, pods: int) -> bool:
        """Whether `count_fitting` adds up to so many pods. It seldom has to divide."""
        if shape.itemized:
            return int(self.count_fitting(shape, mask, [capacity], pods).sum()) >= pods
        rows = _taking_one(shape, mask, [capacity]).nonzero()[0]
        if not 0 < len(rows) < pods:
            return len(rows) >= pods
        counts = np.full(len(rows), pods)
        for name, amount in shape.bounded_requests:
            np.minimum(counts, capacity.column(name)[rows] // amount, out=counts)
        return int(counts.sum()) >= pods

    def limit_to_attachable(
        self, shape: PodShape, capacities: Sequence[NodeCapacity], counts: Ints
    ) -> None:
        """Cut the counts to what the nodes' CSI volume limits allow."""
        for row in counts.nonzero()[0].tolist() if self.storage.limits else ():
            name = self.table.names[row]
            for capacity in capacities:
                pods = self.storage.attachable(shape.volumes, name, capacity.mounted.get(name, {}))
                if pods < counts.item(row):
                    counts[row] = pods

    def by_name(self) -> Iterator[tuple[int, Node]]:
        for _, row in sorted(self.table.rows.items()):
            if node := self.table.nodes[row]:
                yield row, node

    def _through_filters(self, pod: Pod) -> Mask:
        mask = None
        for each in self.filters:
            if (kind := each.kind(pod)) is not None:
                own = self._filtered(each, kind, pod)
                mask = own if mask is None else mask & own
        return self.table.mask("any", lambda _: True) if mask is None else mask

    def _filtered(self, policy: NodeFilter, kind: object, pod: Pod) -> Mask:
        return self.table.mask((policy, kind), lambda node: not self._ask(policy, pod, node))

    def _ask(self, policy: NodeFilter, pod: Pod, node: Node) -> Objection | None:
        if not (answer := policy.objection(pod, node)):
            return None
        objection = as_objection(answer)
        if objection.failed:
            self.failures.nodes.add(node.name)
        return objection

    def _mountable(self, shape: PodShape) -> Ints:
        mounts = self.storage.mounts(shape.volumes)
        return self.table.numbers(mounts, mounts.most)

    def _gated(self, shape: PodShape) -> bool:
        return bool(shape.gates) and not self._gates_lift


def _taking_one(shape: PodShape, mask: Mask, capacities: Sequence[NodeCapacity]) -> Mask:
    """Those of the nodes that have the amounts for one pod."""
    fits = mask.copy()
    for capacity in capacities:
        for name, amount in shape.bounded_requests:
            fits &= capacity.column(name) >= amount
    return fits


def _job_objection(request: PlacementRequest, node: Node) -> Objection | None:
    candidates = request.rules.candidate_nodes
    if candidates is not None and node.name not in candidates:
        return is_("not a candidate node")
    return request.restrictions.objection(node)
