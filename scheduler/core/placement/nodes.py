"""The node table: one row per node name, with cached masks over the rows."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from muster.base import Json
from scheduler.core.resources import Amounts, parse_amounts

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

LARGEST = 1 << 48
"""Amounts are cut to this, so that sums over all nodes stay within 64 bits."""
_MOST_MASKS = 4096


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    ready: bool
    cordoned: bool
    allocatable: Amounts


def read_node(obj: Json) -> Node:
    metadata, spec, status = obj["metadata"], obj.get("spec") or {}, obj.get("status") or {}
    allocatable = parse_amounts(status.get("allocatable") or status.get("capacity"))
    return Node(
        name=metadata["name"],
        labels={key: str(value) for key, value in (metadata.get("labels") or {}).items()},
        taints=tuple(
            Taint(taint["key"], str(taint.get("value") or ""), taint["effect"])
            for taint in spec.get("taints") or ()
        ),
        ready=all(
            str(condition["status"]) == "True"
            for condition in status.get("conditions") or ()
            if condition["type"] == "Ready"
        ),
        cordoned=bool(spec.get("unschedulable")) or bool(metadata.get("deletionTimestamp")),
        allocatable={name: min(amount, LARGEST) for name, amount in allocatable.items()},
    )


class NodeTable:
    """A row outlives its node, and may come before it, while pods are charged to the name."""

    def __init__(self) -> None:
        self.size = 0
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        self.nodes: list[Node | None] = []
        self.vacant: set[int] = set()
        self._edits: list[int] = []
        self._masks: dict[Hashable, tuple[Mask, int]] = {}
        self._name_order: Ints | None = None

    def get(self, name: str) -> Node | None:
        row = self.rows.get(name)
        return None if row is None else self.nodes[row]

    def grow(self) -> None:
        extra = max(16, self.size // 4)
        self.vacant.update(range(self.size, self.size + extra))
        self.names += [""] * extra
        self.nodes += [None] * extra
        self.size += extra
        self._masks.clear()

    def occupy(self, name: str) -> int:
        row = self.rows[name] = self.vacant.pop()
        self.names[row] = name
        self._name_order = None
        return row

    def vacate(self, row: int) -> None:
        del self.rows[self.names[row]]
        self.names[row] = ""
        self.vacant.add(row)

    def put(self, row: int, node: Node | None) -> None:
        self.nodes[row] = node
        self._edits.append(row)
        if len(self._edits) > 4 * self.size:
            self._edits.clear()
            self._masks.clear()

    def mask(self, key: Hashable, accepts: Callable[[Node], bool]) -> Mask:
        """The nodes that pass a test. Only rows edited since the last call are tested again."""
        mask, seen = self._masks.get(key) or (None, 0)
        if mask is None:
            if len(self._masks) >= _MOST_MASKS:
                del self._masks[next(iter(self._masks))]
            mask = np.array([node is not None and accepts(node) for node in self.nodes], np.bool_)
        elif seen == len(self._edits):
            return mask
        else:
            for row in set(self._edits[seen:]):
                node = self.nodes[row]
                mask[row] = node is not None and accepts(node)
        self._masks[key] = (mask, len(self._edits))
        return mask

    @property
    def name_order(self) -> Ints:
        """Each row's rank by name. Ties go by it, so that they ignore the order of arrival."""
        if self._name_order is None or len(self._name_order) != self.size:
            self._name_order = np.empty(self.size, np.int64)
            by_name = sorted(range(self.size), key=self.names.__getitem__)
            self._name_order[by_name] = np.arange(self.size)
        return self._name_order
