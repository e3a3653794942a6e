"""Keeps the room that comes free for an urgent job, in return for the long runs that it spares."""

import math
from functools import partial
from heapq import nsmallest

from scheduler.core.context.earmarks import Drain, nodes_of, places_for_part
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.placement import PlacementRequest
from scheduler.core.preemption.take_back import owners
from scheduler.core.preemption.waiting import (
    LONGEST_DRAIN,
    drains_until,
    goes_first,
    longest_lost,
    plan_or_wait,
)
from scheduler.core.protections import may_preempt_from

_MOST_CLASSES = 16
"""Each may cost a search for victims before the queues' turns."""


def urgent_jobs(cycle: Cycle) -> list[Entry]:
    """The next job of each class that may drain: the highest priority, then the oldest, first."""
    cache = cycle.cache
    if not cache.running.by_end:
        return []
    usual = cache.running.usual_priority()
    classes = [
        each
        for each in cache.pending.classes.values()
        if each.filing.priority > usual
        and not each.want.surplus
        and cycle.now < drains_until(each.jobs[0])
    ]
    best = nsmallest(_MOST_CLASSES, classes, key=lambda c: (-c.filing.priority, c.jobs[0].arrival))
    return [min(each.leaders, key=cycle.rank) for each in best]


def drain_for(cycle: Cycle, job: Entry) -> None:
    """If the gang waits for run limits, close the nodes with room for it to lower priorities."""
    job_class, unschedulable = cycle.cache.pending.class_of(job), cycle.cache.unschedulable
    if job_class is None or job_class.want.request.minimum == 1:
        return
    is_known = unschedulable.lacks_victims(job_class)
    if (is_known and not unschedulable.drains(job_class)) or not (request := cycle.request(job)):
        return
    nodes = _nodes_with_room(cycle, job, request)
    if nodes and claims_room(cycle, job, request) and (is_known or _waits(cycle, job, request)):
        cycle.drains.append(Drain(job.key, job.filing.priority, nodes))
        cycle.wake(drains_until(job))


def claims_room(cycle: Cycle, job: Entry, request: PlacementRequest) -> bool:
    """Whether it goes first now. One urgent job after another must not starve a share's owner."""
    return cycle.remember((claims_room, job, request), partial(_claims_room, cycle, job, request))


def _claims_room(cycle: Cycle, job: Entry, request: PlacementRequest) -> bool:
    if not goes_first(cycle, job, request):
        return False
    if not cycle.contested:
        return True
    for job_class in owners(cycle, job, cycle.need(job, request), cycle.settled):
        owner = job_class.jobs[0]
        if cycle.now < (overdue_at := _unserved_since(cycle, owner) + LONGEST_DRAIN):
            cycle.wake(overdue_at)
        elif (wanted := cycle.request(owner, past_drains=True)) and all(
            cycle.fits(owner, wanted, state) for state in cycle.present
        ):
            return False
    return True


def _unserved_since(cycle: Cycle, job: Entry) -> float:
    """A queue that keeps starting jobs is not starved, however long its backlog."""
    newest = next(cycle.cache.running.newest_first(job.filing.queue), None)
    return max(job.standing.submitted_at, newest.started_at if newest else -math.inf)


def _waits(cycle: Cycle, job: Entry, request: PlacementRequest) -> bool:
    return (
        cycle.now >= max(may_preempt_from(job), job.standing.evicts_from)
        and longest_lost(cycle, job, request) < math.inf
        and plan_or_wait(cycle, job, request, growing=False)[1] is not None
    )


def _nodes_with_room(cycle: Cycle, job: Entry, request: PlacementRequest) -> frozenset[str]:
    """Where part of its minimum fits. None if anything but more room is what it lacks."""
    least = request.capped([min(task.maximum, request.minimum) for task in request.tasks])
    nodes = nodes_of(places_for_part(cycle.cluster, least, cycle.present))
    lacks_only_room = (
        nodes
        and cycle.clamp(job, request, cycle.headrooms(job, [cycle.settled]))
        and not cycle.find(job, request, cycle.present, surplus=False)
    )
    return nodes if lacks_only_room else frozenset()
