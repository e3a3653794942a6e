"""Hands out turns: the fairest queue's best job first, one job for each class at a time."""

import heapq
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter

from scheduler.core.cache.pending import EquivalenceClass, Shortlists
from scheduler.core.cache.unschedulable import TurnFailure
from scheduler.core.context.context import Rank, SchedulingContext
from scheduler.core.jobs import Entry

_TRIES_FOR_EACH_RESERVATION = 4


@dataclass(slots=True)
class Turn:
    """One job's chance to be served, on behalf of its equivalence class."""

    job: Entry
    job_class: EquivalenceClass
    backfill: bool = False
    """An identical but longer job, which ranks ahead, has already failed."""
    early: bool = False
    """An extra turn ahead of all queues, for an urgent job that has waited for run limits."""
    served: bool = False
    in_vain: bool = False
    """It has room, but a waiting job would take that back at once."""
    shorter_than: float | None = None
    """Set by an action: an identical job that ends within this many seconds could start."""
    failure: TurnFailure = field(default_factory=TurnFailure)
    """Where actions note what was in the job's way."""


_InLine = tuple[Rank, int, Entry, EquivalenceClass, float | None]
"""A turn that has yet to come, as most never do: its job, and the longest that may backfill."""


class JobIterator:
    """Yields turns in the order in which jobs are to be tried.

    Ranks only worsen during a pass, so a stale entry is put back when it comes to the top.
    """

    def __init__(
        self,
        context: SchedulingContext,
        active: Iterable[EquivalenceClass],
        blocked: list[EquivalenceClass],
    ) -> None:
        """A blocked class can only reserve a start, so only the best of them get a turn."""
        self._context = context
        self._serial = count()
        self._heaps: dict[str, list[_InLine]] = {}
        self._queue_ranks: dict[str, Rank] = {}
        self._active: set[EquivalenceClass] = set()
        for job_class in dict.fromkeys((*active, *_contenders(context, blocked))):
            if not context.cache.unschedulable.never_fits(job_class):
                self._push(job_class)

    def __iter__(self) -> Iterator[Turn]:
        queues = [(self._queue_rank(key), key) for key in self._heaps]
        heapq.heapify(queues)
        while queues:
            rank, key = heapq.heappop(queues)
            if queues and (fresh := self._queue_rank(key)) > rank:
                heapq.heappush(queues, (fresh, key))
                continue
            heap = self._heaps[key]
            self._top(heap)
            _, _, job, job_class, longest = heapq.heappop(heap)
            turn = Turn(job, job_class, backfill=longest is not None, shorter_than=longest)
            self._active.discard(turn.job_class)
            if self._context.cache.pending.class_of(turn.job) is turn.job_class:
                yield turn
            if turn.served:
                self._queue_ranks.clear()
            if turn.served and not turn.backfill:
                self._push(turn.job_class)
            elif turn.shorter_than is not None:
                self._push(turn.job_class, turn.shorter_than, turn.job if not turn.served else None)
            if heap:
                heapq.heappush(queues, (self._queue_rank(key) if queues else (), key))

    @property
    def only_blocked_remain(self) -> bool:
        return not self._active

    def _push(
        self, job_class: EquivalenceClass, longest: float | None = None, tried: Entry | None = None
    ) -> None:
        jobs, first = job_class.leaders, 0
        if longest is not None:  # Each leader is shorter than the last.
            below = tried.length if tried else math.inf
            first = bisect_left(jobs, True, key=lambda j: j.length <= longest and j.length < below)
        if first == len(jobs):
            return
        if job_class.steady:
            rank: Rank = job_class.steady_rank(job := jobs[first])
        else:
            rank, job = min(((self._context.rank(j), j) for j in jobs[first:]), key=itemgetter(0))
        heap = self._heaps.setdefault(job_class.filing.queue, [])
        heapq.heappush(heap, (rank, next(self._serial), job, job_class, longest))
        if not self._context.cache.unschedulable.is_blocked(job_class):
            self._active.add(job_class)

    def _top(self, heap: list[_InLine]) -> Entry:
        while True:
            rank, serial, job, job_class, longest = heap[0]
            if job.filing.group is None or (fresh := self._context.rank(job)) <= rank:
                return job
            heapq.heapreplace(heap, (fresh, serial, job, job_class, longest))

    def _queue_rank(self, key: str) -> Rank:
        if len(self._heaps) == 1:
            return ()
        context, job = self._context, self._top(self._heaps[key])
        if key not in self._queue_ranks:
            self._queue_ranks[key] = context.shares.rank(context.queue_of(job), context.settled)
        on_time = job.overdue_at() > context.now
        return (on_time, self._queue_ranks[key], -job.filing.priority, job.arrival)


def _contenders(
    context: SchedulingContext, blocked: list[EquivalenceClass]
) -> Iterator[EquivalenceClass]:
    """The best few among those that wait for the same nodes under the same limits."""
    most = _TRIES_FOR_EACH_RESERVATION * max(1, context.cache.config.max_reservations)
    if len(blocked) <= most:
        yield from blocked
        return
    # A backlog hardly changes from one new job to the next, and comparing costs less than sorting.
    waiting = context.cache.pending
    if waiting.shortlists.facts != _facts(context, blocked):
        rivals = _shortlists(context, blocked, most)  # First, since it works out unknown reaches.
        waiting.shortlists = Shortlists(_facts(context, blocked), rivals)
    for classes in waiting.shortlists.rivals:
        yield from sorted(classes, key=context.best_rank)[:most]


def _facts(context: SchedulingContext, blocked: list[EquivalenceClass]) -> object:
    """All that `_shortlists` reads of them that can change."""
    return (
        blocked,
        [c.jobs[0].arrival for c in blocked],
        context.cache.unschedulable.obstacles(blocked),
    )


def _shortlists(
    context: SchedulingContext, blocked: list[EquivalenceClass], most: int
) -> list[list[EquivalenceClass]]:
    """The classes that compete with each other, without those that can never be among the best."""
    rivals: dict[Hashable, list[EquivalenceClass]] = defaultdict(list)
    obstacles = context.cache.unschedulable.obstacles(blocked)
    for job_class, (limited, known_reach, last_reach) in zip(blocked, obstacles, strict=True):
        if not job_class.want.surplus and known_reach != 0:
            reach = last_reach or context.reach(job_class)
            filing, namespace = job_class.filing, job_class.jobs[0].gang.namespace
            limits = filing.accounts if limited else None
            rivals[filing.queue, namespace, limits, reach].append(job_class)
    return [
        sorted((job_class for job_class in classes if job_class.steady), key=context.best_rank)[
            :most
        ]
        + [job_class for job_class in classes if not job_class.steady]
        for classes in rivals.values()
    ]
