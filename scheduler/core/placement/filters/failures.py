"""When to ask a filter again about the nodes on which it failed."""

import math

_SHORTEST_PAUSE, _LONGEST_PAUSE = 5.0, 60.0


class FilterFailures:
    """The nodes that are ruled out only because a filter failed on them."""

    def __init__(self) -> None:
        self.nodes: set[str] = set()
        self._since = self._tried_at = 0.0

    @property
    def wake_at(self) -> float:
        """When to make a pass just for them. The pause keeps growing, so a simulation ends."""
        return self._tried_at + self._pause if self.nodes else math.inf

    def take_due(self, now: float) -> set[str]:
        """The nodes to ask about again now."""
        if not self.nodes:
            self._since = now
        elif self._tried_at <= now < self._tried_at + min(self._pause, _LONGEST_PAUSE):
            return set()
        due, self.nodes, self._tried_at = self.nodes, set(), now
        return due

    @property
    def _pause(self) -> float:
        return max(_SHORTEST_PAUSE, (self._tried_at - self._since) / 10)
