"""Wakes the parked cohorts that the changes since the last pass could have helped."""

import math
from collections.abc import Hashable

from scheduler.core.outlook import Outlook


def unpark(outlook: Outlook) -> None:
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
    reshared, state.overuse = overuse and (released or overuse != state.overuse), overuse
    room, running = state.now.room, state.running
    for cohort in cohorts:
        if (changes.company or changes.storage) and changes.reopen(cohort.want.request):
            cohort.no_room = cohort.no_victims = False
            cohort.reach = None if changes.storage else cohort.reach
        if cohort.retry_at <= now or reshared or not cohort.no_victims:
            cohort.no_victims, cohort.retry_at = False, math.inf
        if not released or cohort.reach == 0:
            continue
        request, filing = cohort.want.request, cohort.filing
        more_room = cohort.no_room and room.covers(request.least)
        more_victims = cohort.no_victims and (
            bool(state.backfilled or state.policies.reservations)
            or running.any_below(filing.queue, filing.priority)
        )
        if (more_room or more_victims) and (cohort.limited or cluster.may_help(changes, request)):
            cohort.no_room &= not more_room
            cohort.no_victims &= not more_victims


def _overuse(outlook: Outlook) -> Hashable:
    """A value that changes whenever the right to reclaim may have. Empty if nobody has one."""
    if not outlook.contested:
        return None
    shares, world = outlook.shares, outlook.settled
    queues = [queue for queue in shares.deserved if queue.parent]
    over = tuple((q.key, *q.usage(world).items()) for q in queues if shares.above(q, world))
    return over and (over, tuple(tuple(shares.deserved[queue].items()) for queue in queues))
