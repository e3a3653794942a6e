"""Starts or grows a job on room that is free now, unless that would delay a reserved start."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from scheduler.core.backfill.reserved_starts import ReservedStart
from scheduler.core.context.context import want_of
from scheduler.core.context.job_iterator import Turn
from scheduler.core.context.limits import Headroom, clamp_to_limits
from scheduler.core.placement import PlacementRequest

if TYPE_CHECKING:
    from scheduler.core.cycle import Cycle


class Allocate:
    name = "allocate"

    def attempt(self, cycle: "Cycle", turn: Turn) -> bool:
        job, cohort = turn.job, turn.cohort
        if cohort.no_room:
            return False
        request = cycle.request(job)
        if request is None:
            cohort.no_room = True
            return False
        if (cohort.want.surplus or request.maximum > request.minimum) and cycle.contested:
            # Other queues get their turns before this one borrows beyond its share.
            fair = clamp_to_limits(want_of(job), request, _shares_left(cycle, turn))
            if fair is not request:
                cycle.borrowers.append(job.key)
                if fair is None and cohort.want.surplus:
                    return False
                return start(cycle, turn, fair or request, surplus=fair is not None, whole=False)
        return start(cycle, turn, request)


def start(
    cycle: "Cycle",
    turn: Turn,
    request: PlacementRequest,
    *,
    surplus: bool = True,
    whole: bool = True,
) -> bool:
    """Grant what fits of the request, which is `whole` if it is all that the job wants."""
    job, cohort, claims = turn.job, turn.cohort, cycle.claims
    worlds = cycle.present
    covered = worlds[0].room.covers(request.least)
    if covered and claims.made:
        outlasted = claims.outlasted_by(job, claims.made)
        if not all(claim.has_spare(request) for claim in outlasted):
            return _wait_behind(cycle, turn, outlasted)
    allowed = clamp_to_limits(want_of(job), request, cycle.budgets(job, worlds))
    found = None
    if allowed and covered:
        found = cycle.cluster.place(allowed, [world.room for world in worlds], surplus=surplus)
    if not found:
        cohort.limited = allowed is not request
        ahead = [each.start - cycle.now for each in cycle.excluding(job) if each.start > cycle.now]
        if ahead and job.length < math.inf:
            turn.shorter_than = max(ahead)
        else:
            cohort.no_room = whole or len(request.asks) == 1
        return False
    if not surplus:
        request = request.capped([len(places) for places in found])
    found = claims.admit(job, request, found)
    if not found:
        return _wait_behind(cycle, turn, claims.outlasted_by(job, claims.made))
    if job.length < job.limit and not job.running:
        outlasted = claims.outlasted_by(job, claims.made)
        if passed := {claim.job.key for claim in claims.made if claim not in outlasted}:
            cycle.state.backfilled[job.key] = passed
    cycle.grant(job, want_of(job).members(found))
    return True


def _wait_behind(cycle: "Cycle", turn: Turn, claims: Sequence[ReservedStart]) -> bool:
    if turn.job.length < math.inf:
        turn.shorter_than = max(claim.not_before for claim in claims) - cycle.now
    for claim in claims:
        if claim.start == math.inf:
            cycle.wake(cycle.claims.period(claim.job)[1])
        elif claim.start > cycle.now:
            cycle.wake(claim.start)
    if (overdue_at := turn.cohort.jobs[0].overdue_at()) > cycle.now:
        cycle.wake(overdue_at)
    return False


def _shares_left(cycle: "Cycle", turn: Turn) -> list[Headroom]:
    left = []
    for queue in cycle.queue_of(turn.job).lineage[:-1]:
        share = {name: int(amount) for name, amount in cycle.shares.deserved[queue].items()}
        used = queue.usage(cycle.settled)
        unused = {name: amount - used.get(name, 0) for name, amount in share.items()}
        left.append(Headroom("Share", queue.key, share, unused))
    return left
