"""Wakes the parked cohorts that the changes since the last pass could have helped."""

import math

from scheduler.core.cache.cache import Overuse
from scheduler.core.cache.pending import EquivalenceClass
from scheduler.core.context.context import SchedulingContext
from scheduler.core.model.resources import Amounts
from scheduler.core.placement import PlacementRequest


def unpark(outlook: SchedulingContext) -> None:
    state, cluster, now = outlook.state, outlook.cluster, outlook.now
    cohorts = state.waiting.cohorts.values()
    changes = cluster.take_changes()
    everything = changes.everything or state.loosened or now >= state.next_timer
    released = state.released or bool(changes.freed)
    state.loosened = state.released = False
    if everything or changes.foreign:
        for cohort in cohorts:
            if everything:
                cohort.no_room = cohort.no_victims = False
            if everything or released or cohort.reach:
                cohort.reach = None
    overuse = _overuse(outlook) if cohorts else None
    before, state.overuse = state.overuse, overuse
    reshared = overuse is not None and (released or overuse != before)
    same_lenders = bool(overuse and before and overuse.queues == before.queues) and not released
    room, running = state.now.room, state.running
    freed = {} if changes.rows is None else room.most_on(changes.rows)
    for cohort in cohorts:
        if (changes.company or changes.storage) and changes.reopen(cohort.want.request):
            cohort.no_room = cohort.no_victims = False
            cohort.reach = None if changes.storage else cohort.reach
        if (
            cohort.retry_at <= now
            or not cohort.no_victims
            or (
                reshared
                and not (same_lenders and cohort.beyond_reclaim)
                and _within_share(outlook, cohort)
            )
        ):
            cohort.no_victims, cohort.retry_at = False, math.inf
        if not released or cohort.reach == 0:
            continue
        request, filing = cohort.want.request, cohort.filing
        more_room = cohort.no_room and (
            (cohort.limited or _could_use(request, freed)) and room.covers(request.least)
        )
        more_victims = cohort.no_victims and (
            bool(state.backfilled or state.policies.reservations)
            or running.any_below(filing.queue, filing.priority)
        )
        if (more_room or more_victims) and (cohort.limited or cluster.may_help(changes, request)):
            cohort.no_room &= not more_room
            cohort.no_victims &= not more_victims


def _could_use(request: PlacementRequest, freed: Amounts) -> bool:
    """False if none of its pods would fit on a freed node, and it reads no other pods."""
    return not freed or any(
        ask.sociable or all(amount <= freed.get(name, 0) for name, amount in ask.shape.requests)
        for ask in request.asks
    )


def _within_share(outlook: SchedulingContext, cohort: EquivalenceClass) -> bool:
    queue = outlook.queue_of(cohort.jobs[0])
    return outlook.shares.within(queue, outlook.settled, cohort.want.request.least)


def _overuse(outlook: SchedulingContext) -> Overuse | None:
    """None if no queue is above its share."""
    if not outlook.contested:
        return None
    shares, world = outlook.shares, outlook.settled
    queues = [queue for queue in shares.deserved if queue.parent]
    over = [queue for queue in queues if shares.above(queue, world)]
    figures = [queue.usage(world) for queue in over], [shares.deserved[queue] for queue in queues]
    return Overuse([queue.key for queue in over], figures) if over else None
