"""What is free on each node, now or in an imagined future."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from scheduler.core.contract import Place
from scheduler.core.placement.nodes import LARGEST, Ints
from scheduler.core.placement.shape import Shape


@dataclass(frozen=True, slots=True, eq=False)
class Load:
    """Pods of one shape at their places, ready to be charged in one step."""

    owner: str
    shape: Shape
    places: Sequence[Place]
    rows: Ints | int
    """Distinct rows; a plain number for one node, which is commonest and much quicker."""
    counts: Ints | int


class Room:
    """Free amounts by resource and row. A copy is valid until the cluster's nodes next change."""

    def __init__(self, size: int = 0, free: dict[str, Ints] | None = None) -> None:
        self.size = size
        self.free = free or {}
        self._totals: dict[str, int] = {}
        self._undo: list[tuple[Load, int]] | None = None

    def copy(self) -> "Room":
        return Room(self.size, {name: column.copy() for name, column in self.free.items()})

    def charge(self, load: Load) -> None:
        self._add(load, -1)

    def release(self, load: Load) -> None:
        self._add(load, 1)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Roll back every charge and release made inside."""
        outer = self._undo
        log: list[tuple[Load, int]] = []
        self._undo = log
        try:
            yield
        finally:
            self._undo = None
            for load, sign in reversed(log):
                self._add(load, -sign)
            self._undo = outer

    def total(self, resource: str) -> int:
        """No set of pods can get more of the resource than this."""
        amount = self._totals.get(resource)
        if amount is None:
            column = self.free.get(resource)
            amount = 0 if column is None else int(np.maximum(column, 0).sum())
            self._totals[resource] = amount
        return amount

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

    def resize(self, size: int) -> None:
        self.free = {name: np.pad(old, (0, size - self.size)) for name, old in self.free.items()}
        self.size = size

    def adjust(self, row: int, change: Mapping[str, int]) -> None:
        for name, amount in change.items():
            self.column(name)[row] += amount
        self._totals.clear()

    def _add(self, load: Load, sign: int) -> None:
        for name, amount in load.shape.requests:
            self.column(name)[load.rows] += load.counts * (sign * min(amount, 2 * LARGEST))
        self._totals.clear()
        if self._undo is not None:
            self._undo.append((load, sign))
