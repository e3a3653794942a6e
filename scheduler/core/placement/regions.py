"""Sets of nodes and the room on them, for the shares and limits that cover only some nodes."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from scheduler.core.model.gpus import WHOLE, GpuNeed
from scheduler.core.model.node import Node
from scheduler.core.model.node_affinity import Constraints
from scheduler.core.model.pod_shape import PodShape, Rules
from scheduler.core.model.resources import (
    ANY_GPU,
    CLAIMED_GPU,
    DEVICE_CLASS,
    GPU,
    GPU_MEMORY,
    PLUGIN_GPU,
    Amounts,
    with_any_gpu,
)
from scheduler.core.placement.filters.inter_pod import shared_nodes
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Ints, Mask
from scheduler.core.placement.request import NodeRestrictions, Placement, PlacementRequest

Region = int
"""A set of nodes, with one bit for each row of the node table. Valid until a node changes."""
EVERYWHERE: Region = -1

_MOST_KEPT = 4096
_DEVICES = (GPU, GPU_MEMORY, ANY_GPU)
_NONE = frozenset[str]()


class NodeTest(Protocol):
    """A hashable description of some nodes."""

    def __hash__(self) -> int: ...
    def contains(self, node: Node) -> bool: ...


class Eligibility(NamedTuple):
    """The nodes that a pod can run on, however large it is and whatever runs there."""

    constraints: Constraints
    resources: frozenset[str]
    restrictions: NodeRestrictions
    gpus: GpuNeed | None = None
    candidate_nodes: frozenset[str] | None = None
    optional: frozenset[str] = frozenset()
    """Classes of devices that it may use, but that its node need not have."""

    @classmethod
    def of(cls, shape: PodShape, rules: Rules, restrictions: NodeRestrictions) -> "Eligibility":
        names = frozenset(with_any_gpu(shape.amounts)).union(_DEVICES if shape.gpus else ())
        optional = frozenset(with_any_gpu(shape.devices.most)) - names if shape.devices else _NONE
        nodes = rules.candidate_nodes
        return cls(shape.constraints, names | optional, restrictions, shape.gpus, nodes, optional)

    def contains(self, node: Node) -> bool:
        return (
            all(
                node.allocatable.get(name)
                for name in self.resources
                if name not in _DEVICES and name not in self.optional
            )
            and (self.gpus is None or any(map(self.gpus.suits, node.gpus)))
            and (self.candidate_nodes is None or node.name in self.candidate_nodes)
            and not (self.constraints.objection(node) or self.restrictions.objection(node))
        )


class Regions:
    """Finds regions, measures what is free in them, and says which resources a gang lacks."""

    def __init__(self, inventory: NodeInventory, base: NodeCapacity) -> None:
        self._inventory, self._table, self._base = inventory, inventory.table, base
        self._known: dict[NodeTest, Region] = {}
        self._masks: dict[Region, Mask] = {}
        self._version = -1

    @property
    def version(self) -> int:
        """Changes whenever a node does."""
        return self._table.version

    def of(self, nodes: NodeTest) -> Region:
        self._drop_stale()
        if (region := self._known.get(nodes)) is None:
            mask = self._table.mask((type(nodes), nodes), nodes.contains)
            region = self._known[nodes] = _region(mask)
        return region

    def too_small(self, among: Region, shapes: Iterable[PodShape], now: NodeCapacity) -> Region:
        """Those of these nodes that run no job, and have room for none of these pods."""
        base, seen = self._base, set[object]()
        left = self._usable(among) & (now.column("pods") == base.column("pods"))
        if not left.any():
            return 0
        for shape in shapes:
            if shape.requests not in seen:
                seen.add(shape.requests)
                short = np.zeros_like(left)
                for name, amount in shape.requests:
                    if name not in _DEVICES:
                        short |= base.column(name) < amount
                if not (left := left & short).any():
                    return 0
        return _region(left)

    def largest_gpus(self) -> Ints:
        """The memory of each node's largest GPU."""
        return self._table.numbers(
            "largest gpu", lambda node: max((gpu.memory for gpu in node.gpus), default=0)
        )

    def with_smaller_gpus(self) -> list[Region]:
        """For each size of GPU, the largest first, the nodes that have only smaller ones."""
        sizes = self.largest_gpus()
        return [_region(sizes < size) for size in np.unique(sizes)[:0:-1]]

    def includes(self, region: Region, node: str) -> bool:
        row = self._table.rows.get(node)
        return row is not None and bool(region >> row & 1)

    def allocatable(self, name: str) -> Amounts:
        """All that a node has, but for its pod slots. Nothing if there is no such node."""
        node = self._table.get(name)
        amounts = with_any_gpu(node.allocatable) if node else {}
        return {resource: n for resource, n in amounts.items() if n and resource != "pods"}

    def free(self, resource: str, region: Region, capacity: NodeCapacity | None = None) -> int:
        """How much is free on the region's usable nodes. By default, without Muster's jobs."""
        return int(self._free(resource, capacity or self._base)[self._usable(region)].sum())

    def confined(
        self,
        capacity: NodeCapacity,
        region: Region,
        resources: Collection[str],
        allowed: Mapping[str, Amounts],
    ) -> NodeCapacity:
        """A copy in which the region has no more of these resources than `allowed`, by node."""
        copy, mask = capacity.copy(), self._mask(region)
        for name in set(resources).union((*_DEVICES, CLAIMED_GPU) if ANY_GPU in resources else ()):
            column = copy.overwrite(PLUGIN_GPU if name == ANY_GPU else name)
            column[mask] = 0
            for node, amounts in allowed.items():
                column[self._table.rows[node]] = amounts.get(
                    PLUGIN_GPU if name == ANY_GPU else name, 0
                )
        return copy

    def free_on(self, node: str, capacity: NodeCapacity) -> Amounts:
        row = self._table.rows[node]
        return {name: column.item(row) for name, column in capacity.free.items()}

    def shortages(
        self, request: PlacementRequest, capacity: NodeCapacity
    ) -> tuple[set[str], set[str]]:
        """The resources whose lack alone blocks the request, and those that some node lacks."""
        inventory, certain, possible = self._inventory, set[str](), set[str]()
        reach = np.zeros(self._table.size, np.bool_)
        shared = shared_nodes(request, capacity)
        for task in request.tasks:
            shape, wanted = task.shape, min(task.maximum, request.minimum)
            needed = request.minimum if len(request.tasks) == 1 else task.minimum
            allowed = inventory.allowed(request, task)
            at_best = inventory.count_fitting(shape, allowed, [self._base], wanted)
            reach |= at_best > 0
            for name, amount in shape.requests:
                if shape.gpus and name in _DEVICES:
                    fitting = inventory.devices.count_fitting(shape.gpus, [capacity], wanted)
                else:
                    fitting = np.maximum(capacity.column(name), 0) // amount
                fitting = np.minimum(fitting, at_best)
                if shared and name != "pods":
                    fitting[shared[1]] = 0
                if (count := fitting.sum()) < at_best.sum():
                    possible.add(name)
                    if count < needed:
                        certain.add(name)
            if need := shape.devices:
                count = inventory.claims.count_fitting(need, [capacity], at_best).sum()
                if count < at_best.sum():
                    (certain if count < needed else possible).update(need.most)
        for name, amount in request.least.items() if len(request.tasks) > 1 else ():
            if np.maximum(capacity.column(name), 0)[reach].sum() < amount:
                certain.add(name)
        return certain, possible | certain

    def overflows(
        self, request: PlacementRequest, placement: Placement, capacity: NodeCapacity
    ) -> set[str]:
        """The resources of which these places take more than is free."""
        inventory, names = self._inventory, set[str]()
        shared = shared_nodes(request, capacity)
        pairs = zip(request.tasks, placement, strict=True)
        pod_sets = [inventory.pod_set(task, places) for task, places in pairs if places]
        with capacity.trial():
            for pod_set in pod_sets:
                capacity.charge(pod_set)
            for pod_set in pod_sets:
                amounts, rows = pod_set.shape.amounts, pod_set.rows
                if shared and shared[1][rows].any():
                    names |= amounts.keys() - {"pods"}
                names.update(name for name in amounts if (capacity.column(name)[rows] < 0).any())
                left = inventory.devices.left([capacity]) if pod_set.gpus else np.zeros(0)
                if any(left[device] < 0 for device in pod_set.gpus):
                    names.add(GPU)
                if need := pod_set.shape.devices:
                    for place in pod_set.places:
                        node = self._table.get(place.node)
                        if node and inventory.claims.objection(need, node, place, capacity):
                            classes = inventory.claims.catalog.classes_of
                            taken = (n for use in place.devices for n in classes(use, node))
                            names.update(DEVICE_CLASS + name for name in taken)
        return names

    def _free(self, resource: str, capacity: NodeCapacity) -> Ints:
        devices = self._inventory.devices
        if resource == ANY_GPU:
            whole = self._free(PLUGIN_GPU, capacity)
            if CLAIMED_GPU in capacity.free:
                whole = whole + self._free(CLAIMED_GPU, capacity)
            return self._free(GPU, capacity) + 1000 * whole
        if resource.startswith(DEVICE_CLASS):
            free = self._inventory.claims.free(resource, capacity)
        elif resource == GPU and devices.width:
            left = np.maximum(devices.left([capacity]), 0)
            free = (left // np.maximum(devices.memory, 1)).sum(0) * 1000 // WHOLE
        else:
            free = np.maximum(capacity.column(resource), 0)
        unshared: Ints = free if capacity.exclusive is None else free * (capacity.exclusive == 0)
        return unshared

    def _usable(self, region: Region) -> Mask:
        self._drop_stale()
        if (usable := self._masks.get(region)) is None:
            ready = self._table.mask("ready", lambda node: node.ready and not node.cordoned)
            usable = self._masks[region] = ready & self._mask(region)
        return usable

    def _drop_stale(self) -> None:
        if self._version != self.version or len(self._known) + len(self._masks) > _MOST_KEPT:
            self._known, self._masks, self._version = {}, {}, self.version

    def _mask(self, region: Region) -> Mask:
        size = self._table.size
        packed = (region & ((1 << size) - 1)).to_bytes(size // 8 + 1, "little")
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=size, bitorder="little")
        return bits.view(np.bool_)


def _region(mask: Mask) -> Region:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
