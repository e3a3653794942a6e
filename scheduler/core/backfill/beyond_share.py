"""Tells when draining room for a gang is pointless, since others would take it back."""

import math
from itertools import takewhile

from scheduler.core.accounting import AccountUsage
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry
from scheduler.core.placement import PlacementRequest
from scheduler.core.policy.queues import Queue
from scheduler.core.protections import has_protections

Borrowed = dict[Queue, set[str]]
"""The contested resources of which a gang needs more than its queue's, or an ancestor's, share."""

_UNUSED = AccountUsage({})


def borrowed_by(context: SchedulingContext, job: Entry, request: PlacementRequest) -> Borrowed:
    """Nothing for a gang that might keep what it borrows."""
    if not context.contested or has_protections(job.gang.preemption):
        return {}
    need, borrowed, reclaimable = context.need(job, request), {}, True
    for queue in context.queue_of(job).lineage[:-1]:
        reclaimable &= queue.spec.reclaimable
        if reclaimable and (names := context.shares.beyond(queue, _UNUSED, need)):
            borrowed[queue] = names
    if not borrowed:
        return {}
    certain, possible = context.contention(job, request, context.settled)
    return {queue: names & (certain or possible) for queue, names in borrowed.items()}


def is_outnumbered(
    context: SchedulingContext, job: Entry, request: PlacementRequest, borrowed: Borrowed
) -> bool:
    """Whether the gang has no room beside the shares that other queues keep on using."""
    for queue, names in borrowed.items():
        shares, parent, need = context.shares, queue.lineage[1], context.need(job, request)
        active = [q for q in parent.children if q is not queue and _keeps_using(context, q, job)]
        for name in names:
            caps = (each.spec.capability.get(name, math.inf) for each in parent.lineage)
            whole = min(shares.room(name), *caps)
            theirs = (
                min(shares.deserved[q].get(name, math.inf), q.usage(shares.demand).get(name, 0))
                for q in active
            )
            if need[name] + sum(theirs) > whole:
                return True
    return False


def may_reclaim(context: SchedulingContext, job: Entry) -> bool:
    return job.filing.may_preempt and context.queue_of(job).spec.namespace is None


def _keeps_using(context: SchedulingContext, queue: Queue, gang: Entry) -> bool:
    """Whether jobs that fit the queue's share wait, or have started since the gang came."""
    cache, keys = context.cache, {each.key for each in queue.subtree()}
    since = gang.standing.submitted_at
    started = (
        job
        for key in keys
        for job in takewhile(lambda each: each.started_at > since, cache.running.newest_first(key))
    )
    return any(may_reclaim(context, job) for job in started) or any(
        each.filing.queue in keys
        and may_reclaim(context, each.jobs[0])
        and context.reach(each)
        and not context.shares.beyond(queue, _UNUSED, context.need(each.jobs[0], each.want.request))
        for each in cache.pending.classes.values()
    )
