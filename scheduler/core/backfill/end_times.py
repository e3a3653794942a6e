"""The order in which running jobs are expected to end, and how many must for a gang to fit."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from heapq import merge
from itertools import chain, islice

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry

Ending = tuple[float, str, Charge]
"""When a job's pods are expected to end (infinity if unknown), its key, and what they free."""


def end_of(context: SchedulingContext, job: Entry) -> float:
    end = job.started_at + job.expected_length
    if end > context.now or job.key in context.cache.backfilled:
        return max(end, context.now)
    return max(job.started_at + job.limit, context.now)


def known_endings(context: SchedulingContext) -> Iterator[Ending]:
    """Soonest first."""
    jobs, by_end, now = context.cache.jobs, context.cache.running.by_end, context.now
    late = bisect_right(by_end, now, key=lambda item: item[0])
    odd = [(end_of(context, jobs[key]), key) for _, key in by_end[:late]]
    odd += [(now + jobs[key].length, key) for key in context.holds if not jobs[key].running]
    odd = [item for item in odd if item[0] < math.inf]
    for end, key in merge(sorted(odd), islice(by_end, late, None)):
        yield end, key, jobs[key].running or context.holds[key]


def unknown_endings(context: SchedulingContext, since: float) -> Iterator[Ending]:
    """The youngest as of `since` first, being likeliest to end soon; then those started later."""
    jobs, by_start = context.cache.jobs, context.cache.running.by_start
    split = bisect_right(by_start, since, key=lambda item: item[0])
    for _, key in chain(reversed(by_start[:split]), by_start[split:]):
        if (charge := jobs[key].running) and end_of(context, jobs[key]) == math.inf:
            yield math.inf, key, charge
    for key, charge in context.holds.items():
        if jobs[key].running or jobs[key].length == math.inf:
            yield math.inf, key, charge


def release_until(
    state: ResourceState,
    endings: Iterator[Ending],
    fits: Callable[[ResourceState], bool],
    short: dict[str, int] | None = None,
) -> list[Ending] | None:
    """Release the shortest run of endings after which the gang fits. None if there is none.

    `short` is a total that must be freed first, which spares most of the tests.
    """
    ended: list[Ending] = []
    short = {name: amount for name, amount in (short or {}).items() if amount > 0}
    if not short and fits(state):
        return ended
    too_few, stride, at = 0, 1, 0

    def move_to(target: int) -> int:
        state.charge_all([charge for _, _, charge in ended[target:at]])
        state.release_all([charge for _, _, charge in ended[at:target]])
        return target

    for ending in endings:
        ended.append(ending)
        if short:
            freed = ending[2].amounts
            short = {r: left for r, n in short.items() if (left := n - freed.get(r, 0)) > 0}
            too_few = len(ended) - (not short)
        if not short and len(ended) >= too_few + stride:
            at = move_to(len(ended))
            if fits(state):
                break
            too_few, stride = len(ended), 2 * stride
    else:
        at = move_to(len(ended))
        if short or too_few == len(ended) or not fits(state):
            return None
    enough = at
    while enough - too_few > 1:
        at = move_to((enough + too_few) // 2)
        enough, too_few = (at, too_few) if fits(state) else (enough, at)
    move_to(enough)
    later, ended = chain(ended[enough:], endings), ended[:enough]
    for ending in later:  # Jobs that end at the same moment leave room too.
        if ending[0] > ended[-1][0] or ending[0] == math.inf:
            break
        ended.append(ending)
        state.release(ending[2])
    return ended
