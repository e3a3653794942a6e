"""The order in which running jobs are expected to end, and how many must for a gang to fit."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from heapq import merge
from itertools import chain, islice
from operator import itemgetter

from scheduler.core.accounting import ResourceState
from scheduler.core.cache.running import Ending
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry
from scheduler.core.model.resources import Amounts
from scheduler.core.placement import PlacedPodSet

_FIRST = itemgetter(0)
_WORTH_PACKING = 32
_LONGEST_STRIDE = 2048
"""A test of fit costs far less than releasing so many jobs, and charging them again."""


def add_endings(state: ResourceState, endings: Sequence[Ending], sign: int) -> None:
    """Charge (1) or release (-1) what they free, in a copied state."""
    alike: dict[int, list[Ending]] = defaultdict(list)
    for ending in endings:
        # Only jobs of one shape and size share their usage.
        alike[id(ending.usage) if ending.rows else 0].append(ending)
    charges = []
    for same in alike.values():
        if len(same) < _WORTH_PACKING or not same[0].rows:
            charges += [ending.charge for ending in same]
            continue
        shape, rows = same[0].charge.pod_sets[0].shape, b"".join([each.rows for each in same])
        state.capacity.add_packed(shape, rows, partial(_pod_sets, same), -sign)
        state.book(same[0].usage, sign * len(same))
    (state.charge_all if sign > 0 else state.release_all)(charges)


def _pod_sets(endings: Iterable[Ending]) -> Iterator[PlacedPodSet]:
    return (ending.charge.pod_sets[0] for ending in endings)


def end_of(context: SchedulingContext, job: Entry) -> float:
    end = job.started_at + job.expected_length
    if end > context.now or job.key in context.cache.backfilled:
        return max(end, context.now)
    return max(job.started_at + job.limit, context.now)


def known_endings(context: SchedulingContext) -> Iterator[Ending]:
    """Soonest first."""
    jobs, by_end, now = context.cache.jobs, context.cache.running.by_end, context.now
    late = bisect_right(by_end, now, key=_FIRST)
    odd = [each._replace(end=end_of(context, jobs[each.key])) for each in by_end[:late]]
    holds = context.holds.items()
    odd += [Ending(now + jobs[k].length, k, held) for k, held in holds if not jobs[k].running]
    rest = islice(by_end, late, None)
    # Merging is slower than reading, and there is seldom anything to merge.
    odd = sorted(ending for ending in odd if ending[0] < math.inf)
    return iter(merge(odd, rest)) if odd else rest


def unknown_endings(context: SchedulingContext, since: float) -> tuple[int, Iterator[Ending]]:
    """The youngest as of `since` first, being likeliest to end soon; then those started later.

    The number tells apart the orders that different times give.
    """
    jobs, running = context.cache.jobs, context.cache.running
    late = running.by_end[: bisect_right(running.by_end, context.now, key=_FIRST)]
    overdue = [
        (job.started_at, job.key, Ending(math.inf, job.key, job.running))
        for job in (jobs[each.key] for each in late)
        if job.running and end_of(context, job) == math.inf
    ]
    by_start = sorted(running.endless + overdue) if overdue else running.endless
    split = bisect_right(by_start, since, key=_FIRST)
    held = [
        Ending(math.inf, key, charge)
        for key, charge in context.holds.items()
        if jobs[key].running or jobs[key].length == math.inf
    ]
    order = chain(reversed(by_start[:split]), by_start[split:])
    return split, chain(map(itemgetter(2), order), held)


class EndingCursor:
    """A state that moves back and forth along an order of endings.

    Gangs fit at about the same point, so a search that starts where the last stopped moves little.
    """

    def __init__(self, state: ResourceState, endings: Iterator[Ending]) -> None:
        self.state, self._unread = state, endings
        self._read: list[Ending] = []
        self._at = 0

    def seek(
        self, fits: Callable[[ResourceState], bool], least: Amounts, guess: int | None = None
    ) -> list[Ending] | None:
        """Move to the shortest run of endings after which the gang fits. None if there is none.

        `least` is a total that must be free, which spares most of the tests. So does a good `guess`
        of the run's length.
        """

        def fits_at(count: int) -> bool:
            self._move_to(count)
            return fits(self.state)

        stride = 1
        if (first := self._covering(least)) is None:
            return None
        if not fits_at(max(first, self._at if guess is None else self._read_up_to(guess))):
            while True:
                too_few = self._at
                if (enough := self._read_up_to(too_few + stride)) == too_few:
                    return None
                if fits_at(enough):
                    break
                stride = min(2 * stride, _LONGEST_STRIDE)
        else:
            enough = self._at
            while (too_few := max(enough - stride, first - 1)) >= first and fits_at(too_few):
                enough, stride = too_few, min(2 * stride, _LONGEST_STRIDE)
        while enough - too_few > 1:
            middle = (enough + too_few) // 2
            enough, too_few = (middle, too_few) if fits_at(middle) else (enough, middle)
        # Jobs that end at the same moment leave room too.
        read = self._read
        while enough and self._read_up_to(enough + 1) > enough:
            if not read[enough][0] <= read[enough - 1][0] < math.inf:
                break
            enough += 1
        self._move_to(enough)
        return read[:enough]

    def _covering(self, least: Amounts) -> int | None:
        """No fewer endings than this free such a total. None if not even all of them do."""
        total, count = self.state.capacity.total, self._at
        short = {name: left for name, n in least.items() if (left := n - total(name)) > 0}
        if not short:
            return 0
        while short:
            if self._read_up_to(count + 1) == count:
                return None
            freed, count = self._read[count].charge.amounts, count + 1
            short = {r: left for r, n in short.items() if (left := n - freed.get(r, 0)) > 0}
        return count

    def _read_up_to(self, count: int) -> int:
        self._read += islice(self._unread, max(0, count - len(self._read)))
        return min(count, len(self._read))

    def _move_to(self, count: int) -> None:
        if count < self._at:
            add_endings(self.state, self._read[count : self._at], 1)
        elif count > self._at:
            add_endings(self.state, self._read[self._at : count], -1)
        self._at = count
