"""Decides from looks at a log whether it has been silent for too long."""

from collections.abc import Hashable

SILENCE_LIMIT = "muster.sh/silence-limit-seconds"
HUNG = "muster.sh/hung"
"""On a pod: why the leader had its kubelet end it."""


class SilenceClock:
    """Times how long looks have found the same last line.

    It compares lines, not their times, so a node's clock does not matter. A look that fails starts
    the clock again: while logs cannot be read, they may not be written either.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._last: Hashable | None = None
        self._since = self._next_look = 0.0
        self._printed: set[Hashable] = set()

    def is_lost(self, log: Hashable, *, empty: bool) -> bool:
        """One that had lines and has none was rotated, and its runtime may not have reopened it."""
        if not empty:
            self._printed.add(log)
        return empty and log in self._printed

    def is_due(self, now: float) -> bool:
        return now >= self._next_look

    def look(self, last: Hashable | None, began: float, ended: float) -> bool:
        """Whether it is hung. `last` is None if the look failed."""
        if last is None or last != self._last:
            self._last, self._since = last, ended
        self._next_look = ended + min(self._limit / 4, 60.0)
        return last is not None and began - self._since >= self._limit
