"""Starts or grows a job on room that is free now, unless others have a better right to it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from scheduler.core.backfill.reserved_starts import ReservedStart
from scheduler.core.context.job_iterator import Turn
from scheduler.core.context.limits import BORROWING, SHARE, Headroom, headroom
from scheduler.core.context.regional import excess, place_within
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, want_of
from scheduler.core.placement import Placement, PlacementRequest
from scheduler.core.preemption.reclaim import share_limits
from scheduler.core.preemption.take_back import owners, taken_back_by


class Allocate:
    """The action that grants free room."""

    name = "allocate"

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        job, job_class = turn.job, turn.job_class
        if cycle.cache.unschedulable.lacks_room(job_class):
            return False
        request = cycle.request(job)
        if request is None:
            turn.failure.no_room = True
            return False
        if (job_class.want.surplus or request.maximum > request.minimum) and cycle.contested:
            # Other queues get their turns before this one takes more than its part of idle room.
            fair = cycle.clamp(job, request, list(_parts_left(cycle, job)))
            if fair is not request:
                cycle.borrowers.append(job.key)
                if fair is None and job_class.want.surplus:
                    return False
                return start(cycle, turn, fair or request, surplus=fair is not None, whole=False)
        return start(cycle, turn, request)


def start(
    cycle: Cycle, turn: Turn, request: PlacementRequest, *, surplus: bool = True, whole: bool = True
) -> bool:
    """Grant what fits of the request, which is `whole` if it is all that the job wants."""
    job, reserved_starts = turn.job, cycle.reserved_starts
    states = cycle.present
    covered = states[0].capacity.covers(request.least)
    if covered and reserved_starts.made:
        outlasted = reserved_starts.outlasted_by(job, reserved_starts.made)
        if not all(reserved.has_spare(request) for reserved in outlasted):
            return _wait_behind(cycle, turn, outlasted)
    limits = cycle.headrooms(job, states)
    allowed, found = cycle.clamp(job, request, limits), None
    if allowed and covered:
        capacities = [state.capacity for state in states]
        place = partial(
            place_within, cycle.cluster, job, allowed, limits, capacities, surplus=surplus
        )
        # Jobs of many queues and priorities ask for the same, and most then have to wait.
        found = place() if limits else cycle.remember((place_within, allowed, surplus), place)
        if found and job.filing.accounts.pools:
            found = _in_own_pools(cycle, job, allowed, found) or found
    if not found:
        turn.failure.limited = allowed is not request or any(h.region is not None for h in limits)
        ahead = [each.start - cycle.now for each in cycle.excluding(job) if each.start > cycle.now]
        if ahead and job.length < math.inf:
            turn.shorter_than = max(ahead)
        elif not any(limit.reason == BORROWING for limit in limits):  # A share can grow unnoticed.
            turn.failure.no_room = whole or len(request.tasks) == 1
        return False
    if not surplus:
        request = request.capped([len(places) for places in found])
    if not turn.early:
        reserve_for_the_starved(cycle, job, found)
    if not (found := reserved_starts.admit(job, request, found)):
        return _wait_behind(cycle, turn, reserved_starts.outlasted_by(job, reserved_starts.made))
    if not (found := safe_part(cycle, job, request, found)):
        turn.in_vain = True
        return False
    if job.length < job.limit and not job.running:
        outlasted = reserved_starts.outlasted_by(job, reserved_starts.made)
        if passed := {each.job.key for each in reserved_starts.made if each not in outlasted}:
            cycle.cache.backfilled[job.key] = passed
    cycle.grant(job, want_of(job).members(found))
    return True


def _in_own_pools(
    cycle: Cycle, job: Entry, request: PlacementRequest, found: Placement
) -> Placement | None:
    """Places for as many pods that borrow from no pool, if these do and there are such places."""
    levels, placed = cycle.queue_of(job).lineage, cycle.charge(job, found).amounts
    shares = share_limits(cycle, job, levels, placed, cycle.settled)
    pools = [limit for limit in shares if limit.part and limit.region is not None]
    if not any(excess(cycle.cluster, job, limit, found) for limit in pools):
        return None
    as_many = replace(request, minimum=sum(map(len, found)))
    return cycle.find(job, as_many, cycle.present, surplus=False, limits=pools)


def reserve_for_the_starved(cycle: Cycle, job: Entry, found: Placement) -> None:
    """A gang that has long waited within its share goes ahead of a borrower of any rank."""
    if not cycle.contested:
        return
    reserved_starts = cycle.reserved_starts
    classes = owners(cycle, job, cycle.charge(job, found).amounts, cycle.settled)

    def best_of_each_queue() -> list[Entry]:
        starved = [each.jobs[0] for each in classes if not each.want.surplus]
        starved = [each for each in starved if reserved_starts.reserves_at(each) <= cycle.now]
        best = {each.filing.queue: each for each in sorted(starved, key=cycle.rank, reverse=True)}
        return sorted(best.values(), key=lambda each: each.arrival)

    for each in cycle.remember((reserve_for_the_starved, *classes), best_of_each_queue):
        reserved_starts.add(each)


def safe_part(
    cycle: Cycle, job: Entry, request: PlacementRequest, found: Placement
) -> Placement | None:
    """These places, or as many pods as no waiting job would take back at once."""
    if not taken_back_by(cycle, job, found, cycle.settled):
        return found
    safe, most, too_many = None, request.minimum - 1, sum(map(len, found))
    while (size := (most + too_many) // 2) > most:
        fewer = replace(request, minimum=size)
        places = cycle.find(job, fewer, cycle.present, surplus=False)
        if places:
            places = cycle.reserved_starts.admit(job, fewer.capped(list(map(len, places))), places)
        if places and not taken_back_by(cycle, job, places, cycle.settled):
            safe, most = places, size
        else:
            too_many = size
    return safe


def _wait_behind(cycle: Cycle, turn: Turn, reserved_starts: Sequence[ReservedStart]) -> bool:
    if turn.job.length < math.inf:
        turn.shorter_than = max(reserved.not_before for reserved in reserved_starts) - cycle.now
    for reserved in reserved_starts:
        if reserved.start == math.inf:
            cycle.wake(cycle.reserved_starts.period(reserved.job)[1])
        elif reserved.start > cycle.now:
            cycle.wake(reserved.start)
    if (overdue_at := turn.job_class.jobs[0].overdue_at()) > cycle.now:
        cycle.wake(overdue_at)
    return False


def _parts_left(cycle: Cycle, job: Entry) -> Iterator[Headroom]:
    for queue in cycle.queue_of(job).lineage[:-1]:
        yield headroom(SHARE, queue.key, cycle.shares.target(queue), queue.usage(cycle.settled))
