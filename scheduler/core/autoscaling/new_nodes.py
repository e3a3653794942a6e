"""Gives new nodes to the jobs that asked for them, and keeps those that come before the rest."""

from dataclasses import replace

from scheduler.core.autoscaling.allowance import ScaleUpAllowance, may_ask, outstanding
from scheduler.core.cache.scale_ups import Earmark
from scheduler.core.cache.unschedulable import CacheEvent
from scheduler.core.context.earmarks import nodes_of, places_for_part
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.scale_up import ScaleUp, ScaleUpPhase
from scheduler.core.placement import NodeSet, Placement, PlacementRequest


def take_up_new_nodes(cycle: Cycle) -> None:
    """The first step of a pass after holds, so that no job of any rank gets there before."""
    earmark_nodes(cycle, start=True)
    scale_ups = cycle.cache.scale_ups
    if scale_ups.earmarks != cycle.earmarks:
        scale_ups.earmarks = cycle.earmarks
        cycle.cache.unschedulable.note(CacheEvent.RULES_CHANGED)


def open_requests(cycle: Cycle) -> list[tuple[Entry, ScaleUp]]:
    """Those that the autoscaler has agreed to come first, and then the oldest."""
    found = [
        (job, scale_up)
        for job in cycle.cache.scale_ups.jobs.values()
        if (scale_up := job.standing.scale_up) and scale_up.is_open
    ]
    return sorted(
        found, key=lambda each: (each[1].phase is ScaleUpPhase.REQUESTED, *_age(cycle, *each))
    )


def _age(cycle: Cycle, job: Entry, scale_up: ScaleUp) -> tuple[object, ...]:
    return scale_up.since, cycle.rank(job)


def earmark_nodes(cycle: Cycle, *, start: bool = False) -> ScaleUpAllowance:
    """Fill in `cycle.earmarks`. Returns what the open requests leave of the limits."""
    allowance = ScaleUpAllowance(cycle)
    for job, scale_up in open_requests(cycle):
        if cycle.now >= scale_up.until or not may_ask(cycle, job):
            continue
        if not (lacking := outstanding(job, scale_up)) or not (request := cycle.request(job)):
            continue
        request = request.capped([task.maximum for task in lacking.tasks])
        new = NodeSet("the new nodes", cycle.cache.scale_ups.nodes_since(scale_up.since))
        on_new = _part(cycle, request, inside=(new,)) if new.names else []
        if start and any(on_new) and (found := cycle.find(job, request, cycle.present)):
            cycle.grant(job, want_of(job).members(found))
            cycle.wake(cycle.now)  # An elastic job may still lack some, which must be booked.
            continue
        if (allowed := allowance.take(job, lacking)) is None:
            continue
        on_old: Placement = []
        if scale_up.phase is ScaleUpPhase.PROVISIONING and request.minimum > 1:
            on_old = _part(cycle, _without(request, on_new), outside=(new,))
        queue, priority = job.filing.queue, job.filing.priority
        cycle.earmarks.append(
            Earmark(job.key, queue, priority, nodes_of(on_new), nodes_of(on_old), allowed.costs)
        )
        cycle.wake(scale_up.until)
    return allowance


def _part(
    cycle: Cycle,
    request: PlacementRequest,
    inside: tuple[NodeSet, ...] = (),
    outside: tuple[NodeSet, ...] = (),
) -> Placement:
    own = request.restrictions
    restrictions = own._replace(inside=own.inside + inside, outside=own.outside + outside)
    within = replace(request, restrictions=restrictions)
    return places_for_part(cycle.cluster, within, cycle.present)


def _without(request: PlacementRequest, placed: Placement) -> PlacementRequest:
    if not placed:
        return request
    pairs = zip(request.tasks, placed, strict=True)
    return request.capped([task.maximum - len(places) for task, places in pairs])
