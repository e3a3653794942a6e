"""What is free on each node, now or at a projected time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from scheduler.core.model.plan import DeviceUse
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.model.storage import ClaimUse
from scheduler.core.placement.nodes.pod_set import PlacedPodSet
from scheduler.core.placement.nodes.pods_by_node import PodsByNode
from scheduler.core.placement.nodes.table import Ints


class NodeCapacity:
    """Free amounts by resource and row. A copy is valid until the cluster's nodes next change."""

    def __init__(self, pods_by_node: PodsByNode, *, best_case: bool = False) -> None:
        self.size = pods_by_node.size
        self.free: dict[str, Ints] = {}
        self.pods_by_node = pods_by_node
        self.best_case = best_case
        """True if running pods are left out, to test whether a job could ever fit.

        Required pod affinity and topology spread are then not checked.
        """
        self.exclusive: Ints | None = None
        """How many pods of exclusive jobs each node has."""
        self.attached: dict[str | tuple[str], dict[DeviceUse, int]] = {}
        """How many pods have each claimed device: by pool, and again by `(shared claim,)`."""
        self.mounted: dict[str, dict[ClaimUse, int]] = {}
        """By node, how many pods have each volume claim."""
        self._gpus: Ints | None = None
        self._totals: dict[str, int] = {}
        self._undo: list[tuple[PlacedPodSet, int]] | None = None

    def copy(self) -> "NodeCapacity":
        capacity = NodeCapacity(self.pods_by_node.copy(), best_case=self.best_case)
        capacity.free = {name: column.copy() for name, column in self.free.items()}
        capacity.exclusive = None if self.exclusive is None else self.exclusive.copy()
        capacity._gpus = None if self._gpus is None else self._gpus.copy()
        capacity.attached, capacity.mounted = self.attached.copy(), self.mounted.copy()
        capacity._totals = self._totals.copy()
        return capacity

    def charge(self, pod_set: PlacedPodSet) -> None:
        self._add(pod_set, -1)

    def release(self, pod_set: PlacedPodSet) -> None:
        self._add(pod_set, 1)

    def add_all(self, pod_sets: Sequence[PlacedPodSet], sign: int) -> None:
        """Release (1) or charge (-1) many pod sets, in one step for each resource."""
        plain = []
        for pod_set in pod_sets:
            if pod_set.shape.itemized or self._undo is not None:
                self._add(pod_set, sign)
            else:
                plain.append(pod_set)
        if not plain:
            return
        self.pods_by_node.add_all(plain, -sign)
        rows, pods, amounts = _by_shape(plain)
        for name, each in amounts.items():
            (np.add if sign > 0 else np.subtract).at(
                self.overwrite(name), rows, np.array(each, np.int64).repeat(pods)
            )

    def add_packed(
        self,
        shape: PodShape,
        rows: bytes,
        pod_sets: Callable[[], Iterable[PlacedPodSet]],
        sign: int,
    ) -> None:
        """`add_all` for a copy, from the joined `packed_rows` of pod sets of one shape."""
        assert self._undo is None
        self.pods_by_node.add_when_asked(pod_sets, -sign)
        pods = np.bincount(np.frombuffer(rows, np.int64), minlength=self.size)
        for name, amount in shape.bounded_requests:
            column = self.overwrite(name)
            column += pods * (sign * amount)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Roll back every charge and release made inside."""
        outer = self._undo
        log: list[tuple[PlacedPodSet, int]] = []
        self._undo = log
        try:
            yield
        finally:
            self._undo = None
            for pod_set, sign in reversed(log):
                self._add(pod_set, -sign)
            self._undo = outer

    def total(self, resource: str) -> int:
        """No set of pods can get more of the resource than this."""
        amount = self._totals.get(resource)
        if amount is None:
            column = self.free.get(resource)
            amount = 0 if column is None else int(np.maximum(column, 0).sum())
            self._totals[resource] = amount
        return amount

    def most_on(self, rows: Ints) -> dict[str, int]:
        """The most of each resource that is free on any one of these nodes."""
        return {name: int(column[rows].max(initial=0)) for name, column in self.free.items()}

    def covers(self, amounts: Mapping[str, int]) -> bool:
        """A quick test that must pass for pods of this total to fit."""
        for name, amount in amounts.items():  # noqa: SIM110 (hot: a generator doubles its cost)
            if amount > self.total(name):
                return False
        return True

    def column(self, resource: str) -> Ints:
        if resource not in self.free:
            self.free[resource] = np.zeros(self.size, np.int64)
        return self.free[resource]

    def gpus(self, width: int) -> Ints:
        """The shares and the bytes taken, by GPU and row. Neither depends on what a GPU is."""
        if self._gpus is None:
            self._gpus = np.zeros((2, width, self.size), np.int64)
        elif (missing := width - self._gpus.shape[1]) > 0:
            self._gpus = np.pad(self._gpus, ((0, 0), (0, missing), (0, 0)))
        return self._gpus[:, :width]

    def resize(self, size: int) -> None:
        more = (0, size - self.size)
        self.free = {name: np.pad(old, more) for name, old in self.free.items()}
        if self.exclusive is not None:
            self.exclusive = np.pad(self.exclusive, more)
        if self._gpus is not None:
            self._gpus = np.pad(self._gpus, ((0, 0), (0, 0), more))
        self.pods_by_node.resize(size)
        self.size = size

    def adjust(self, row: int, change: Mapping[str, int]) -> None:
        for name, amount in change.items():
            self.column(name)[row] += amount
        self._totals.clear()

    def overwrite(self, resource: str) -> Ints:
        """The column, for the caller to change at once."""
        self._totals.pop(resource, None)
        return self.column(resource)

    def _add(self, pod_set: PlacedPodSet, sign: int) -> None:
        rows, counts, free, totals = pod_set.rows, pod_set.counts, self.free, self._totals
        shape = pod_set.shape
        if isinstance(rows, int) and isinstance(counts, int):
            # Plain numbers are quicker than NumPy's, and spare summing every node again.
            pods = sign * counts
            for name, amount in shape.bounded_requests:
                column = free[name] if name in free else self.column(name)
                before = column.item(rows)
                column[rows] = after = before + pods * amount
                if name in totals:
                    totals[name] += (after if after > 0 else 0) - (before if before > 0 else 0)
        else:
            for name, amount in shape.bounded_requests:
                self.column(name)[rows] += counts * (sign * amount)
                totals.pop(name, None)
        if shape.itemized:
            self._add_items(pod_set, sign)
        self.pods_by_node.add(pod_set, -sign)
        if self._undo is not None:
            self._undo.append((pod_set, sign))

    def _add_items(self, pod_set: PlacedPodSet, sign: int) -> None:
        if pod_set.gpus and (need := pod_set.shape.gpus):
            shares, memory = self.gpus(1 + max(index for index, _ in pod_set.gpus))
            taken, amount = (shares, need.share) if need.share else (memory, need.memory)
            for device in pod_set.gpus:
                taken[device] -= sign * amount
        if pod_set.shape.exclusive:
            if self.exclusive is None:
                self.exclusive = np.zeros(self.size, np.int64)
            self.exclusive[pod_set.rows] -= sign * pod_set.counts
        for place in pod_set.places if pod_set.shape.devices or pod_set.shape.volumes else ():
            for volume in pod_set.shape.volumes:
                _count(self.mounted, place.node, volume, -sign)
            for use in place.devices:
                _count(self.attached, use.pool, use, -sign)
                if use.shared:
                    _count(self.attached, (use.claim,), use, -sign)


def _count(index: dict[Any, dict[Any, int]], key: Hashable, item: Hashable, change: int) -> None:
    """The inner mapping is replaced, never edited, since copies of a capacity share it."""
    counts = dict(index.pop(key, ()))
    if count := counts.pop(item, 0) + change:
        counts[item] = count
    if counts:
        index[key] = counts


def _by_shape(pod_sets: Sequence[PlacedPodSet]) -> tuple[Ints, Ints, dict[str, list[int]]]:
    """Each pod's row, shape after shape; and for each shape, its pods and what one requests."""
    alike: dict[int, list[PlacedPodSet]] = defaultdict(list)
    for pod_set in pod_sets:
        alike[id(pod_set.shape)].append(pod_set)
    packed = [b"".join([each.packed_rows() for each in same]) for same in alike.values()]
    amounts: dict[str, list[int]] = defaultdict(lambda: [0] * len(alike))
    for at, same in enumerate(alike.values()):
        for name, amount in same[0].shape.bounded_requests:
            amounts[name][at] = amount
    pods = np.array([len(rows) // 8 for rows in packed])
    return np.frombuffer(b"".join(packed), np.int64), pods, amounts
