"""Keeps other jobs off the nodes, caps and quotas that are set aside for a waiting job."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from scheduler.core.accounting import ResourceState
from scheduler.core.cache.scale_ups import Earmark
from scheduler.core.context.limits import GUARANTEE, Headroom
from scheduler.core.jobs import Entry
from scheduler.core.model.resources import Amounts, total
from scheduler.core.placement import Cluster, NodeSet, Placement, PlacementRequest

_TITLE = "reserve for a job that asked the autoscaler for nodes"
_DRAINED = "reserve for an urgent job"


class Drain(NamedTuple):
    """The nodes that have room for part of an urgent job, which waits for the rest."""

    job: str
    priority: int
    nodes: frozenset[str]


def places_for_part(
    cluster: Cluster, request: PlacementRequest, states: Sequence[ResourceState]
) -> Placement:
    """Places for as many of the pods as fit, though they make no whole gang or partition."""
    if not request.maximum:
        return []
    tasks = tuple(
        task._replace(minimum=0, gaps=(), shape=replace(task.shape, partition=None))
        for task in request.tasks
    )
    some = replace(request, tasks=tasks, minimum=1)
    return cluster.placer.place(some, [state.capacity for state in states]) or []


def nodes_of(placement: Placement) -> frozenset[str]:
    return frozenset(place.node for places in placement for place in places)


def booking_key(job: Entry, limit: Headroom) -> Hashable:
    """What is left beside others' guarantees differs from one queue to the next."""
    return limit.key, job.filing.queue if limit.reason == GUARANTEE else None


def less(limit: Headroom, booked: Amounts) -> Headroom:
    return limit._replace(left={name: n - booked.get(name, 0) for name, n in limit.left.items()})


def off_earmarked_nodes(
    earmarks: Sequence[Earmark], job: Entry, request: PlacementRequest
) -> PlacementRequest:
    others = [each for each in earmarks if each.job != job.key]
    names = frozenset[str]().union(
        *(each.new_nodes for each in others),
        *(each.old_nodes for each in others if each.priority >= job.filing.priority),
    )
    if not names:
        return request
    outside = (*request.restrictions.outside, NodeSet(_TITLE, names))
    return replace(request, restrictions=request.restrictions._replace(outside=outside))


def off_drained_nodes(
    drains: Sequence[Drain], job: Entry, request: PlacementRequest
) -> PlacementRequest:
    higher = [each.nodes for each in drains if each.priority > job.filing.priority]
    if not higher or job.standing.hold:
        return request
    outside = (*request.restrictions.outside, NodeSet(_DRAINED, frozenset[str]().union(*higher)))
    return replace(request, restrictions=request.restrictions._replace(outside=outside))


def less_bookings(
    earmarks: Sequence[Earmark], job: Entry, limits: Sequence[Headroom]
) -> list[Headroom]:
    """A booking does not bind the higher priorities of its own queue."""
    filing = job.filing
    bookings = [
        each.booked
        for each in (earmarks if limits else ())
        if each.job != job.key and (each.queue != filing.queue or each.priority >= filing.priority)
    ]
    keys = (booking_key(job, limit) for limit in limits)
    return [
        less(limit, total(each[key] for each in bookings if key in each))
        for limit, key in zip(limits, keys, strict=True)
    ]
