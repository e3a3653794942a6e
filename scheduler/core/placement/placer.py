"""Answers whether and where a request's pods fit in some capacity."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from scheduler.core.model.objection import Objection
from scheduler.core.placement.changes import Changes
from scheduler.core.placement.filters.inter_pod import count_fitting, open_nodes
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.filters.topology import domains_of, label_of
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.pod_set import PlacedPodSet
from scheduler.core.placement.request import (
    Placement,
    PlacementRequest,
    TaskRequest,
)
from scheduler.core.placement.scores.interface import Scoring
from scheduler.core.placement.search import verify
from scheduler.core.placement.search.gang import GangPlacer


class Placer:
    """Questions of fit. None of them leaves anything charged."""

    def __init__(self, inventory: NodeInventory, scoring: Scoring, base: NodeCapacity) -> None:
        self._inventory, self._table = inventory, inventory.table
        self._scoring, self._base = scoring, base

    def may_help(self, changes: Changes, request: PlacementRequest) -> bool:
        """False only if the request, which did not fit before, certainly still does not."""
        if changes.everything or request.depends_on_other_pods:
            return True
        return changes.rows is not None and any(
            self._inventory.allowed(request, task)[changes.rows].any() for task in request.tasks
        )

    def place(
        self,
        request: PlacementRequest,
        capacities: Sequence[NodeCapacity],
        *,
        surplus: bool = True,
        sparing: NodeCapacity | None = None,
    ) -> Placement | None:
        """Find places that are free in all the capacities, scored in the first. Charges nothing.

        Without `surplus` it places the minimum only. With `sparing` it leaves as much as it can
        of what is free in that capacity.
        """
        return GangPlacer(
            self._inventory, self._scoring, request, capacities, surplus=surplus, sparing=sparing
        ).place()

    def fits(self, request: PlacementRequest, capacity: NodeCapacity) -> bool:
        task, wanted = request.tasks[0], request.minimum
        if not request.is_plain:
            return self.place(request, [capacity], surplus=False) is not None
        mask = open_nodes(self._inventory, request, task, [capacity])
        return self._inventory.has_room(task.shape, mask, capacity, wanted)

    def gains(
        self, request: PlacementRequest, before: NodeCapacity | None, after: NodeCapacity
    ) -> dict[str, int]:
        """The nodes that take more of the request's pods after than before, and how many more."""
        inventory, gain = self._inventory, np.zeros(self._table.size, np.int64)
        for task in request.tasks:
            for capacity, sign in ((after, 1), (before, -1)) if before else ((after, 1),):
                mask = open_nodes(inventory, request, task, [capacity])
                gain += sign * count_fitting(
                    inventory, task, mask, [capacity], min(task.maximum, request.minimum)
                )
        return {self._table.names[row]: int(gain[row]) for row in (gain > 0).nonzero()[0].tolist()}

    def shortfalls(
        self, request: PlacementRequest, capacity: NodeCapacity
    ) -> list[tuple[list[str], int]]:
        """If the pods must share a domain: each one's nodes, and how many pods it is short of."""
        inventory, tasks = self._inventory, request.tasks
        constraint = request.rules.topology or (
            tasks[0].shape.topology if len(tasks) == 1 else None
        )
        if constraint is None or (label := label_of(inventory, constraint.required)) is None:
            return []
        domains, lacking = domains_of(inventory, label), np.array([request.minimum], np.float64)
        for task in tasks:
            counts = count_fitting(
                inventory,
                task,
                open_nodes(inventory, request, task, [capacity]),
                [capacity],
                task.maximum,
            )
            lacking = lacking - np.minimum(np.bincount(domains, counts), task.maximum)
        nodes = defaultdict(list)
        for row, node in inventory.by_name():
            nodes[int(domains[row])].append(node.name)
        return [(names, max(1, int(lacking[code]))) for code, names in nodes.items() if code]

    def reach(self, request: PlacementRequest) -> int:
        """A bit for each node that could take one of its pods, until `Cluster.base` changes."""
        usable = np.zeros(self._table.size, np.bool_)
        for task in request.tasks:
            mask = self._inventory.allowed(request, task)
            usable |= self._inventory.count_fitting(task.shape, mask, [self._base], 1) > 0
        return int.from_bytes(np.packbits(usable).tobytes())

    def objection(
        self, request: PlacementRequest, placement: Placement, capacity: NodeCapacity
    ) -> str | None:
        """Why these places, not yet charged to the capacity, do not suit the request."""
        with capacity.trial():
            fault = next(verify.faults(self._inventory, request, placement, capacity), None)
        return f"Node {fault[0]} {fault[1].singular}" if fault else None

    def has_room_for(
        self, request: PlacementRequest, pod_set: PlacedPodSet, capacity: NodeCapacity
    ) -> bool:
        """A quick yes where `objection` would find nothing wrong with pods that are charged."""
        task, rows = request.tasks[0], pod_set.rows
        shape = task.shape
        if not request.is_plain or shape.itemized or capacity.exclusive is not None:
            return False
        sound = self._inventory.allowed(request, task)[rows]
        if isinstance(rows, int):  # Plain numbers are quicker than NumPy's.
            return bool(sound) and all(capacity.column(r).item(rows) >= 0 for r in shape.amounts)
        for name, _ in shape.requests:
            sound = sound & (capacity.column(name)[rows] >= 0)
        return bool(sound.all())

    def survey(
        self, request: PlacementRequest, task: TaskRequest, capacity: NodeCapacity
    ) -> tuple[int, dict[Objection, list[str]]]:
        """How many of the task's pods fit, and the nodes that take none, by cause."""
        return verify.survey(self._inventory, self._scoring, request, task, capacity)
