"""Starts or grows a job on room that is free now, unless that would delay a reserved start."""

import math
from collections.abc import Sequence

from scheduler.core.backfill.reserved_starts import ReservedStart
from scheduler.core.context.context import want_of
from scheduler.core.context.job_iterator import Turn
from scheduler.core.context.limits import Headroom, clamp_to_limits
from scheduler.core.framework import Cycle
from scheduler.core.placement import PlacementRequest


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
            # Other queues get their turns before this one borrows beyond its share.
            fair = clamp_to_limits(want_of(job), request, _shares_left(cycle, turn))
            if fair is not request:
                cycle.borrowers.append(job.key)
                if fair is None and job_class.want.surplus:
                    return False
                return start(cycle, turn, fair or request, surplus=fair is not None, whole=False)
        return start(cycle, turn, request)


def start(
    cycle: Cycle,
    turn: Turn,
    request: PlacementRequest,
    *,
    surplus: bool = True,
    whole: bool = True,
) -> bool:
    """Grant what fits of the request, which is `whole` if it is all that the job wants."""
    job, reserved_starts = turn.job, cycle.reserved_starts
    states = cycle.present
    covered = states[0].capacity.covers(request.least)
    if covered and reserved_starts.made:
        outlasted = reserved_starts.outlasted_by(job, reserved_starts.made)
        if not all(reserved.has_spare(request) for reserved in outlasted):
            return _wait_behind(cycle, turn, outlasted)
    allowed = clamp_to_limits(want_of(job), request, cycle.headrooms(job, states))
    found = None
    if allowed and covered:
        found = cycle.cluster.place(allowed, [state.capacity for state in states], surplus=surplus)
    if not found:
        turn.failure.limited = allowed is not request
        ahead = [each.start - cycle.now for each in cycle.excluding(job) if each.start > cycle.now]
        if ahead and job.length < math.inf:
            turn.shorter_than = max(ahead)
        else:
            turn.failure.no_room = whole or len(request.tasks) == 1
        return False
    if not surplus:
        request = request.capped([len(places) for places in found])
    found = reserved_starts.admit(job, request, found)
    if not found:
        return _wait_behind(cycle, turn, reserved_starts.outlasted_by(job, reserved_starts.made))
    if job.length < job.limit and not job.running:
        outlasted = reserved_starts.outlasted_by(job, reserved_starts.made)
        if passed := {
            reserved.job.key for reserved in reserved_starts.made if reserved not in outlasted
        }:
            cycle.cache.backfilled[job.key] = passed
    cycle.grant(job, want_of(job).members(found))
    return True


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


def _shares_left(cycle: Cycle, turn: Turn) -> list[Headroom]:
    left = []
    for queue in cycle.queue_of(turn.job).lineage[:-1]:
        share = {name: int(amount) for name, amount in cycle.shares.deserved[queue].items()}
        used = queue.usage(cycle.settled)
        unused = {name: amount - used.get(name, 0) for name, amount in share.items()}
        left.append(Headroom("Share", queue.key, share, unused))
    return left
