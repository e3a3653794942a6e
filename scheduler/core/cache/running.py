"""Indexes of the running jobs, kept up as they come and go so that no pass has to sort them."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple, TypeVar

from scheduler.core.accounting import Charge, Usage
from scheduler.core.jobs import Entry, Footprint
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.model.resources import Amounts, plus

T = TypeVar("T")
Kind = tuple[tuple[PodShape, int], ...]
"""How many pods of each shape a job runs."""
Timeline = list[tuple[float, str, Entry]]
"""Jobs in the order of some time, and then of their keys."""

_TIME = itemgetter(0)


class Ending(NamedTuple):
    """When a job's pods are expected to end (infinity if unknown), and what they free."""

    end: float
    key: str
    charge: Charge
    usage: Usage = ()
    rows: bytes = b""
    """With `usage`, a compact copy of a plain charge, so that a long search need not read that."""

    @classmethod
    def of(cls, end: float, key: str, charge: Charge) -> "Ending":
        rows = charge.pod_sets[0].packed_rows() if len(charge.pod_sets) == 1 else b""
        return cls(end, key, charge, charge.usage, rows)


class _Timelines(NamedTuple):
    """Those with a limit by when it frees their room; and each queue's, by two other times."""

    gone: Timeline
    unsaved: dict[str, Timeline]
    started: dict[str, Timeline]


class Running:
    """The jobs that have room, by queue, priority, start and expected end."""

    def __init__(self) -> None:
        self.by_queue: dict[str, dict[str, Entry]] = {}
        self.priorities: dict[str, Counter[int]] = defaultdict(Counter)
        self._by_priority: Counter[int] = Counter()
        self._medians: dict[int | None, float] = {}
        self.kinds: dict[str, Counter[Kind]] = defaultdict(Counter)
        self.by_end: list[Ending] = []
        """Only those with a limit or an estimate."""
        self.endless: list[tuple[float, str, Ending]] = []
        """The others, by their starts."""
        self.elastic: dict[str, dict[str, Entry]] = defaultdict(dict)
        """By queue, the jobs with pods that would make way for another's minimum."""
        self.starts = 0
        """How many jobs have started."""
        self._by_footprint: dict[str, dict[Footprint, Amounts]] | None = None
        self._by_level: dict[str, dict[int, Amounts]] | None = None
        self._timelines: _Timelines | None = None

    def __iter__(self) -> Iterator[Entry]:
        for jobs in self.by_queue.values():
            yield from jobs.values()

    def number(self) -> int:
        """Count a job that starts."""
        self.starts += 1
        return self.starts

    def add(self, job: Entry) -> None:
        queue = job.filing.queue
        self.by_queue.setdefault(queue, {})[job.key] = job
        self.priorities[queue][job.filing.priority] += 1
        self._by_priority[job.filing.priority] += 1
        self.kinds[queue][_kind(job)] += 1
        if job.has_surplus and not job.gang.in_turn:
            self.elastic[queue][job.key] = job
        self._book(job, 1)
        for timeline, time in self._places(job):
            insort(timeline, (time, job.key, job))
        assert job.running
        ending = Ending.of(job.started_at + job.expected_length, job.key, job.running)
        if ending.end < math.inf:
            insort(self.by_end, ending)
        else:
            insort(self.endless, (job.started_at, job.key, ending))

    def remove(self, job: Entry) -> None:
        queue, priority = job.filing.queue, job.filing.priority
        del self.by_queue[queue][job.key]
        if not self.by_queue[queue]:
            del self.by_queue[queue]
        _count_out(self.priorities[queue], priority)
        _count_out(self._by_priority, priority)
        _count_out(self.kinds[queue], _kind(job))
        self.elastic[queue].pop(job.key, None)
        self._book(job, -1)
        for timeline, time in self._places(job):
            del timeline[bisect_left(timeline, (time, job.key))]
        if (end := job.started_at + job.expected_length) < math.inf:
            del self.by_end[bisect_left(self.by_end, (end, job.key))]
        else:
            del self.endless[bisect_left(self.endless, (job.started_at, job.key))]

    def any_below(self, queue: str, priority: int) -> bool:
        priorities = self.priorities[queue]
        return bool(priorities) and min(priorities) < priority

    def usual_priority(self, also: int | None = None) -> float:
        """The median, with one more job if given. A higher priority outranks most that run."""
        if also not in self._medians:
            self._medians[also] = self._median(also)
        return self._medians[also]

    def _median(self, also: int | None) -> float:
        counts = self._by_priority if also is None else self._by_priority + Counter([also])
        left = counts.total() // 2
        for priority, jobs in sorted(counts.items()):
            if (left := left - jobs) < 0:
                return priority
        return math.inf

    def any_yield(self, queue: str, priority: int) -> bool:
        """Whether some of the queue's pods might make way for a job of this priority."""
        return self.any_below(queue, priority) or bool(self.elastic[queue])

    def gone_between(self, after: float, until: float) -> Iterator[Entry]:
        """The jobs whose limits free their room after one time and by another, soonest first."""
        timeline = self._lined_up().gone
        first, end = (bisect_right(timeline, time, key=_TIME) for time in (after, until))
        return (timeline[at][2] for at in range(first, end))

    def unsaved_from(self, queue: str, time: float) -> list[Entry]:
        """The queue's jobs that have started, or saved their work, at or after this time."""
        timeline = self._lined_up().unsaved[queue]
        return [job for _, _, job in timeline[bisect_left(timeline, time, key=_TIME) :]]

    def newest_first(self, queue: str) -> Iterator[Entry]:
        return (job for _, _, job in reversed(self._lined_up().started[queue]))

    def _lined_up(self) -> _Timelines:
        """Kept up only once they have been asked for."""
        if self._timelines is None:
            gone, unsaved, started = self._timelines = _Timelines(
                [], defaultdict(list), defaultdict(list)
            )
            for job in self:
                for timeline, time in self._places(job):
                    timeline.append((time, job.key, job))
            for timeline in (gone, *unsaved.values(), *started.values()):
                timeline.sort()
        return self._timelines

    def _places(self, job: Entry) -> Iterator[tuple[Timeline, float]]:
        if self._timelines is not None:
            if job.limit < math.inf:
                yield self._timelines.gone, job.gone_by
            yield self._timelines.unsaved[job.filing.queue], job.unsaved_since
            yield self._timelines.started[job.filing.queue], job.started_at

    def by_footprint(self) -> dict[str, dict[Footprint, Amounts]]:
        """Each queue's use, by where its jobs can run. Kept up only once it has been asked for."""
        if self._by_footprint is None:
            self._by_footprint = defaultdict(dict)
            for job in self:
                _add_use(self._by_footprint[job.filing.queue], job.footprint, job, 1)
        return self._by_footprint

    def use_by_priority(self, queue: str) -> dict[int, Amounts]:
        """Kept up only once it has been asked for."""
        if self._by_level is None:
            self._by_level = defaultdict(dict)
            for job in self:
                _add_use(self._by_level[job.filing.queue], job.filing.priority, job, 1)
        return self._by_level[queue]

    def _book(self, job: Entry, sign: int) -> None:
        self._medians.clear()
        if self._by_footprint is not None:
            _add_use(self._by_footprint[job.filing.queue], job.footprint, job, sign)
        if self._by_level is not None:
            _add_use(self._by_level[job.filing.queue], job.filing.priority, job, sign)


def _add_use(sums: dict[T, Amounts], key: T, job: Entry, sign: int) -> None:
    assert job.running
    if amounts := plus(sums.pop(key, {}), job.running.amounts, sign):
        sums[key] = amounts


def _kind(job: Entry) -> Kind:
    pod_sets = job.running.pod_sets if job.running else ()
    return tuple([(pod_set.shape, len(pod_set.places)) for pod_set in pod_sets])


def _count_out(counter: Counter[T], key: T) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]
