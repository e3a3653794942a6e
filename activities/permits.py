"""What this replica alone knows of the one-pod jobs that it may start with a single request."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from muster.values.base import Json

BURST_JOBS, _BURST_SECONDS = 16, 10.0
"""At a lower rate, checking admission would cost about as much as it saves."""
_SUSPENDED_SECONDS = 30.0
_MOST_NAMESPACES, _MOST_PERMITS, _PERMIT_SECONDS = 1000, 10_000, 60.0


class Clearance(NamedTuple):
    """At `checked_at`, a namespace's admission kept deadlines and changed only such pods."""

    checked_at: float
    may_be_mutated: Callable[[Json], bool]


@dataclass
class Burst:
    """The recent one-pod jobs of one namespace."""

    arrivals: deque[float] = field(default_factory=lambda: deque(maxlen=BURST_JOBS))
    clearance: Clearance | None = None
    next_check_at: float = 0.0


class Permits:
    """A permit exists only in memory and is taken once, so no job gets two such requests."""

    def __init__(self) -> None:
        self._bursts = LRUCache[str, Burst](_MOST_NAMESPACES)
        self._permits = TTLCache[str, Clearance](_MOST_PERMITS, _PERMIT_SECONDS)

    def note_arrival(self, namespace: str) -> Burst | None:
        """None unless the job is part of a burst."""
        burst, now = self._bursts.setdefault(namespace, Burst()), time.monotonic()
        burst.arrivals.append(now)
        busy = len(burst.arrivals) == BURST_JOBS and now - burst.arrivals[0] < _BURST_SECONDS
        return burst if busy else None

    def suspend(self, namespace: str) -> None:
        self._bursts[namespace] = Burst(next_check_at=time.monotonic() + _SUSPENDED_SECONDS)

    def issue(self, job_uid: str, clearance: Clearance) -> None:
        self._permits[job_uid] = clearance

    def take(self, job_uid: str) -> Clearance | None:
        return self._permits.pop(job_uid, None)
