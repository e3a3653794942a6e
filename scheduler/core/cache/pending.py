"""Waiting jobs, grouped into classes of identical ones that are tried once between them."""

import math
from bisect import bisect_left, insort
from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from scheduler.core.jobs import Entry, Filing, Want
from scheduler.core.orders import Order
from scheduler.core.protections import is_ever_protected

_ARRIVAL = attrgetter("arrival")

SteadyRank = tuple[int, float, float, float, tuple[float, int, str]]


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    """Jobs that differ only in when they arrived and in how long they run."""

    key: Hashable
    filing: Filing
    want: Want
    tier: float
    steady: bool
    """Its jobs rank by tier and arrival alone, whatever the time."""
    jobs: list[Entry] = field(default_factory=list)
    leaders: list[Entry] = field(default_factory=list)
    """The jobs that are shorter than every older one. No other can be the next to start."""

    @property
    def lined_up(self) -> bool:
        """Whether its jobs wait to start, and have a fixed place in `PendingJobs.lines`."""
        return self.steady and not self.want.surplus

    def steady_rank(self, job: Entry) -> SteadyRank:
        return (1, self.tier, 0.0, 0.0, job.arrival)

    def add(self, job: Entry) -> None:
        self.jobs.insert(bisect_left(self.jobs, job.arrival, key=_ARRIVAL), job)
        leaders = self.leaders
        first = last = bisect_left(leaders, job.arrival, key=_ARRIVAL)
        if first == 0 or job.length < leaders[first - 1].length:
            while last < len(leaders) and leaders[last].length >= job.length:
                last += 1
            leaders[first:last] = [job]

    def remove(self, job: Entry) -> None:
        position = bisect_left(self.jobs, job.arrival, key=_ARRIVAL)
        del self.jobs[position]
        index = bisect_left(self.leaders, job.arrival, key=_ARRIVAL)
        if index == len(self.leaders) or self.leaders[index] is not job:
            return
        shortest = self.leaders[index - 1].length if index else None
        following = self.leaders[index + 1] if index + 1 < len(self.leaders) else None
        heirs = []
        for at in range(position, len(self.jobs)):
            other = self.jobs[at]
            if other is following or shortest == job.length:
                break
            if shortest is None or other.length < shortest:
                heirs.append(other)
                shortest = other.length
        self.leaders[index : index + 1] = heirs


class Shortlists(NamedTuple):
    """The blocked classes that might reserve a start. Valid while `facts` stays equal."""

    facts: object
    rivals: list[list[EquivalenceClass]]


class PendingJobs:
    """The jobs that wait for room, or for more of it, by equivalence class."""

    def __init__(self) -> None:
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.lines: dict[str, list[SteadyRank]] = {}
        """For each queue, the ranks of its lined-up jobs, in order."""
        self.shortlists = Shortlists(None, [])
        self._class_of: dict[Entry, EquivalenceClass] = {}

    def class_of(self, job: Entry) -> EquivalenceClass | None:
        """None if the job does not wait, or if a newer entry has replaced this one."""
        return self._class_of.get(job)

    def add(self, job: Entry, want: Want, order: Order) -> EquivalenceClass:
        gang, scale_up = job.gang, job.standing.scale_up
        key = (
            want.request,
            tuple([(task.scope, task.limits) for task in want.tasks]),
            job.filing,
            gang.namespace,
            job.standing.pods_exist,
            gang.reservation,
            gang.preemption.delay,
            job.standing.evicts_from,
            gang.in_turn,
            is_ever_protected(gang.preemption),
            job.length == math.inf,
            job.key if job.running or (scale_up and scale_up.is_open) else None,
            order.kind(job),
        )
        job_class = self.classes.get(key)
        if job_class is None:
            filing = job.filing
            plain = type(order).rank is Order.rank
            steady = plain and filing.group is None and filing.sla is None
            job_class = self.classes[key] = EquivalenceClass(
                key, filing, want, order.tier(job), steady
            )
        job.want = want._replace(request=job_class.want.request)
        self._class_of[job] = job_class
        job_class.add(job)
        if job_class.lined_up:
            insort(self.lines.setdefault(job_class.filing.queue, []), job_class.steady_rank(job))
        return job_class

    def remove(self, job: Entry) -> EquivalenceClass | None:
        """Returns the class that the job was in."""
        job_class = self._class_of.pop(job, None)
        if job_class is not None:
            job_class.remove(job)
            if job_class.lined_up:
                line = self.lines[job_class.filing.queue]
                del line[bisect_left(line, job_class.steady_rank(job))]
                if not line:
                    del self.lines[job_class.filing.queue]
            if not job_class.jobs:
                del self.classes[job_class.key]
        return job_class
