"""Waiting jobs, grouped into cohorts of identical ones that are tried, and parked, together."""

import math
from bisect import bisect_left, insort
from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from scheduler.core.jobs import Entry, Filing, Want
from scheduler.core.model.resources import Amounts, plus, total
from scheduler.core.orders import Order

_ARRIVAL = attrgetter("arrival")

SteadyRank = tuple[int, float, float, float, tuple[float, int, str]]


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    """Jobs that differ only in when they arrived and in how long they run."""

    key: Hashable
    filing: Filing
    want: Want
    demand: Amounts
    """The most that one of its jobs could still take."""
    tier: float
    steady: bool
    """Its jobs rank by tier and arrival alone, whatever the time."""
    jobs: list[Entry] = field(default_factory=list)
    leaders: list[Entry] = field(default_factory=list)
    """The jobs that are shorter than every older one. No other can be the next to start."""

    no_room: bool = False
    no_victims: bool = False
    limited: bool = False
    """A quota or cap was in its way, so any release may help, on whatever node."""
    beyond_reclaim: bool = False
    """All that the queues above their shares have would not do, however far above they go."""
    retry_at: float = math.inf
    """When time alone could give it victims."""
    reach: int | None = None
    """The nodes that could serve it, as bits; 0 if it could never fit; None until worked out."""
    last_reach: int = 0
    """The same, perhaps out of date: good enough to tell who competes with whom."""

    @property
    def parked(self) -> bool:
        return self.no_room and self.no_victims

    @property
    def lined_up(self) -> bool:
        """Its jobs wait to start, and keep their order with those of every cohort like it."""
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
    """The blocked cohorts that might reserve. They stand for as long as the facts do."""

    facts: object
    rivals: list[list[EquivalenceClass]]


class PendingJobs:
    def __init__(self) -> None:
        self.cohorts: dict[Hashable, EquivalenceClass] = {}
        self.lines: dict[str, list[SteadyRank]] = {}
        """For each queue, the ranks of its lined-up jobs, in order."""
        self.shortlists = Shortlists(None, [])

    def add(self, job: Entry, want: Want, order: Order) -> None:
        gang = job.gang
        key = (
            want.request,
            tuple([(role.scope, role.limits) for role in want.roles]),
            job.filing,
            gang.namespace,
            job.standing.pods_exist,
            gang.reservation,
            gang.preemption.delay,
            job.length == math.inf,
            job.key if job.running else None,
            order.kind(job),
        )
        cohort = self.cohorts.get(key)
        if cohort is None:
            demand = total(plus({}, ask.shape.amounts, ask.maximum) for ask in want.request.asks)
            filing = job.filing
            plain = type(order).rank is Order.rank
            steady = plain and filing.group is None and filing.sla is None
            cohort = self.cohorts[key] = EquivalenceClass(
                key, filing, want, demand, order.tier(job), steady
            )
        elif job.arrival < cohort.jobs[0].arrival:
            cohort.no_victims = False  # Having waited longer, it may have more rights.
        job.want = want._replace(request=cohort.want.request)
        job.cohort = cohort
        cohort.add(job)
        if cohort.lined_up:
            insort(self.lines.setdefault(cohort.filing.queue, []), cohort.steady_rank(job))

    def remove(self, job: Entry) -> None:
        cohort, job.cohort = job.cohort, None
        if cohort is not None:
            cohort.remove(job)
            if cohort.lined_up:
                line = self.lines[cohort.filing.queue]
                del line[bisect_left(line, cohort.steady_rank(job))]
                if not line:
                    del self.lines[cohort.filing.queue]
            if not cohort.jobs:
                del self.cohorts[cohort.key]
