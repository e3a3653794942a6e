"""Indexes of the running jobs, kept up as they come and go so that no pass has to sort them."""

import math
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypeVar

from scheduler.core.jobs import Entry, Footprint
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.model.resources import Amounts, plus

T = TypeVar("T")
Kind = tuple[tuple[PodShape, int], ...]
"""How many pods of each shape a job runs."""


class Running:
    """The jobs that have room, by queue, priority, start and expected end."""

    def __init__(self) -> None:
        self.by_queue: dict[str, dict[str, Entry]] = {}
        self.priorities: dict[str, Counter[int]] = defaultdict(Counter)
        self.kinds: dict[str, Counter[Kind]] = defaultdict(Counter)
        self.by_end: list[tuple[float, str]] = []
        """Only those with a limit or an estimate."""
        self.by_start: list[tuple[float, str]] = []
        self.elastic: dict[str, dict[str, Entry]] = defaultdict(dict)
        """By queue, the jobs with pods that would make way for another's minimum."""
        self._by_footprint: dict[str, dict[Footprint, Amounts]] | None = None

    def __iter__(self) -> Iterator[Entry]:
        for jobs in self.by_queue.values():
            yield from jobs.values()

    def add(self, job: Entry) -> None:
        queue = job.filing.queue
        self.by_queue.setdefault(queue, {})[job.key] = job
        self.priorities[queue][job.filing.priority] += 1
        self.kinds[queue][_kind(job)] += 1
        if job.has_surplus and not job.gang.in_turn:
            self.elastic[queue][job.key] = job
        self._book(job, 1)
        insort(self.by_start, (job.started_at, job.key))
        if (end := job.started_at + job.expected_length) < math.inf:
            insort(self.by_end, (end, job.key))

    def remove(self, job: Entry) -> None:
        queue, priority = job.filing.queue, job.filing.priority
        del self.by_queue[queue][job.key]
        if not self.by_queue[queue]:
            del self.by_queue[queue]
        _count_out(self.priorities[queue], priority)
        _count_out(self.kinds[queue], _kind(job))
        self.elastic[queue].pop(job.key, None)
        self._book(job, -1)
        del self.by_start[bisect_left(self.by_start, (job.started_at, job.key))]
        if (end := job.started_at + job.expected_length) < math.inf:
            del self.by_end[bisect_left(self.by_end, (end, job.key))]

    def any_below(self, queue: str, priority: int) -> bool:
        return min(self.priorities[queue], default=priority) < priority

    def any_yield(self, queue: str, priority: int) -> bool:
        """Whether some of the queue's pods might make way for a job of this priority."""
        return self.any_below(queue, priority) or bool(self.elastic[queue])

    def by_footprint(self) -> dict[str, dict[Footprint, Amounts]]:
        """Each queue's use, by where its jobs can run. Kept up only once it has been asked for."""
        if self._by_footprint is None:
            self._by_footprint = defaultdict(dict)
            for job in self:
                self._book(job, 1)
        return self._by_footprint

    def _book(self, job: Entry, sign: int) -> None:
        if self._by_footprint is not None and job.running:
            own = self._by_footprint[job.filing.queue]
            if amounts := plus(own.pop(job.footprint, {}), job.running.amounts, sign):
                own[job.footprint] = amounts


def _kind(job: Entry) -> Kind:
    pod_sets = job.running.pod_sets if job.running else ()
    return tuple([(pod_set.shape, len(pod_set.places)) for pod_set in pod_sets])


def _count_out(counter: Counter[T], key: T) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]
