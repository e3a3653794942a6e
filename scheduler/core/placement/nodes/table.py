"""The node table: one row per node name, with cached masks over the rows."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler.core.model.node import Node

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_MOST_DERIVED = 4096


class NodeTable:
    """Gives each node a row in placement's arrays.

    A name keeps its row while pods are charged to it, even if there is no such node.
    """

    def __init__(self) -> None:
        self.size = 0
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        self.nodes: list[Node | None] = []
        self.vacant: set[int] = set()
        self.version = 0
        self.labels: Counter[str] = Counter()
        """How many nodes have each label."""
        self.soft_taints = 0
        """How many PreferNoSchedule taints there are."""
        self._edits: list[int] = []
        self._derived: dict[Hashable, tuple[NDArray[Any], int]] = {}
        self._codes: dict[tuple[str, ...], dict[Hashable, int]] = {}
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
        self.version += 1
        self._forget()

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
        for each, sign in ((self.nodes[row], -1), (node, 1)):
            for label in each.labels if each else ():
                self.labels[label] += sign
                if not self.labels[label]:
                    del self.labels[label]
            self.soft_taints += sign * sum(taint.soft for taint in each.taints) if each else 0
        self.nodes[row] = node
        self.version += 1
        self._edits.append(row)
        if len(self._edits) > 4 * self.size:
            self._forget()

    def mask(self, key: Hashable, accepts: Callable[[Node], bool]) -> Mask:
        """The nodes that pass a test. Only rows edited since the last call are tested again."""
        return self._derive(key, accepts, np.bool_)

    def numbers(self, key: Hashable, measure: Callable[[Node], int]) -> Ints:
        """Like `mask`, for a number. It is 0 where there is no node."""
        return self._derive(key, measure, np.int64)

    def domains(self, *labels: str) -> Ints:
        """A number for each value of the first label, split by the others. 0 if it is missing."""
        codes = self._codes.setdefault(labels, {})

        def code(node: Node) -> int:
            values = tuple([node.labels.get(label) for label in labels])
            return 0 if values[0] is None else codes.setdefault(values, len(codes) + 1)

        return self.numbers(("domains", labels), code)

    def _derive(self, key: Hashable, read: Callable[[Node], int], kind: type) -> NDArray[Any]:
        column, seen = self._derived.get(key) or (None, 0)
        if column is None:
            if len(self._derived) >= _MOST_DERIVED:
                del self._derived[next(iter(self._derived))]
            column = np.array([0 if node is None else read(node) for node in self.nodes], kind)
        elif seen == len(self._edits):
            return column
        else:
            for row in set(self._edits[seen:]):
                node = self.nodes[row]
                column[row] = 0 if node is None else read(node)
        self._derived[key] = (column, len(self._edits))
        return column

    def _forget(self) -> None:
        self._edits.clear()
        self._derived.clear()
        self._codes.clear()

    @property
    def name_order(self) -> Ints:
        """Each row's rank by name. Ties go by it, so that they ignore the order of arrival."""
        if self._name_order is None or len(self._name_order) != self.size:
            self._name_order = np.empty(self.size, np.int64)
            by_name = sorted(range(self.size), key=self.names.__getitem__)
            self._name_order[by_name] = np.arange(self.size)
        return self._name_order
