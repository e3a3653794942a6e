"""Hands out turns: the fairest queue's best job first, one job for each cohort at a time."""

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from scheduler.core.cache.pending import EquivalenceClass, Shortlists
from scheduler.core.context.context import Rank, SchedulingContext
from scheduler.core.jobs import Entry

_TRIES_FOR_EACH_RESERVATION = 4


@dataclass(slots=True)
class Turn:
    job: Entry
    cohort: EquivalenceClass
    backfill: bool = False
    """An identical but longer job, which ranks ahead, has already failed."""
    served: bool = False
    hopeless: bool = False
    """Set by a search for victims: it would not fit even without every candidate."""
    shorter_than: float | None = None
    """Set by an action: an identical job that ends within this many seconds could start."""


class JobIterator:
    """Ranks only worsen during a pass, so a stale entry is put back when it comes to the top."""

    def __init__(
        self,
        outlook: SchedulingContext,
        awake: Iterable[EquivalenceClass],
        blocked: list[EquivalenceClass],
    ) -> None:
        """Blocked cohorts can only reserve, so only those that stand a chance get a turn."""
        self._outlook = outlook
        self._serial = count()
        self._heaps: dict[str, list[tuple[Rank, int, Turn]]] = {}
        self._queue_ranks: dict[str, Rank] = {}
        self._awake: set[EquivalenceClass] = set()
        for cohort in dict.fromkeys((*awake, *_contenders(outlook, blocked))):
            if cohort.reach != 0:
                self._push(cohort)

    def __iter__(self) -> Iterator[Turn]:
        queues = [(self._queue_rank(key), key) for key in self._heaps]
        heapq.heapify(queues)
        while queues:
            rank, key = heapq.heappop(queues)
            if queues and (fresh := self._queue_rank(key)) > rank:
                heapq.heappush(queues, (fresh, key))
                continue
            heap = self._heaps[key]
            turn = self._top(heap)
            heapq.heappop(heap)
            self._awake.discard(turn.cohort)
            if turn.job.cohort is turn.cohort:
                yield turn
            if turn.served:
                self._queue_ranks.clear()
            if turn.served and not turn.backfill:
                self._push(turn.cohort)
            elif turn.shorter_than is not None:
                self._push(turn.cohort, turn.shorter_than, turn.job if not turn.served else None)
            if heap:
                heapq.heappush(queues, (self._queue_rank(key) if queues else (), key))

    @property
    def rest_parked(self) -> bool:
        return not self._awake

    def _push(
        self, cohort: EquivalenceClass, longest: float | None = None, tried: Entry | None = None
    ) -> None:
        jobs = cohort.leaders
        if longest is not None:
            below = tried.length if tried else math.inf
            jobs = [job for job in jobs if job.length <= longest and job.length < below]
        if not jobs:
            return
        job = jobs[0] if len(jobs) == 1 else min(jobs, key=self._outlook.rank)
        turn = Turn(job, cohort, backfill=longest is not None, shorter_than=longest)
        heap = self._heaps.setdefault(cohort.filing.queue, [])
        heapq.heappush(heap, (self._outlook.rank(job), next(self._serial), turn))
        if not cohort.parked:
            self._awake.add(cohort)

    def _top(self, heap: list[tuple[Rank, int, Turn]]) -> Turn:
        while True:
            rank, serial, turn = heap[0]
            if turn.job.filing.group is None or (fresh := self._outlook.rank(turn.job)) <= rank:
                return turn
            heapq.heapreplace(heap, (fresh, serial, turn))

    def _queue_rank(self, key: str) -> Rank:
        if len(self._heaps) == 1:
            return ()
        outlook, job = self._outlook, self._top(self._heaps[key]).job
        if key not in self._queue_ranks:
            self._queue_ranks[key] = outlook.shares.rank(outlook.queue_of(job), outlook.settled)
        on_time = job.overdue_at() > outlook.now
        return (on_time, self._queue_ranks[key], -job.filing.priority, job.arrival)


def _contenders(
    outlook: SchedulingContext, blocked: list[EquivalenceClass]
) -> Iterator[EquivalenceClass]:
    """The best few among those that wait for the same nodes under the same limits."""
    most = _TRIES_FOR_EACH_RESERVATION * max(1, outlook.state.config.max_reservations)
    if len(blocked) <= most:
        yield from blocked
        return
    # A backlog hardly changes from one new job to the next, and comparing costs less than sorting.
    waiting = outlook.state.waiting
    if waiting.shortlists.facts != _facts(blocked):
        rivals = _shortlists(outlook, blocked, most)  # First, since it works out unknown reaches.
        waiting.shortlists = Shortlists(_facts(blocked), rivals)
    for cohorts in waiting.shortlists.rivals:
        yield from sorted(cohorts, key=outlook.best_rank)[:most]


def _facts(blocked: list[EquivalenceClass]) -> object:
    """All that `_shortlists` reads of them that can change."""
    return [(c, c.jobs[0].arrival, c.limited, c.reach, c.last_reach) for c in blocked]


def _shortlists(
    outlook: SchedulingContext, blocked: list[EquivalenceClass], most: int
) -> list[list[EquivalenceClass]]:
    """Each set of rivals, less those that time alone cannot bring among its best."""
    rivals: dict[Hashable, list[EquivalenceClass]] = defaultdict(list)
    for cohort in blocked:
        if not cohort.want.surplus and cohort.reach != 0:
            reach = cohort.last_reach or outlook.reach(cohort)
            namespace = cohort.jobs[0].gang.namespace
            rivals[cohort.filing.queue, namespace, cohort.limited, reach].append(cohort)
    return [
        sorted((cohort for cohort in cohorts if cohort.steady), key=outlook.best_rank)[:most]
        + [cohort for cohort in cohorts if not cohort.steady]
        for cohorts in rivals.values()
    ]
