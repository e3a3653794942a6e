"""Starts each job whose held room has come free, and drops each hold whose room will not."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from scheduler.core.accounting import ResourceState
from scheduler.core.context.regional import excess
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, want_of
from scheduler.core.placement import Placement, PlacementRequest
from scheduler.core.preemption.own_queue import holders_behind
from scheduler.core.preemption.run_limits import after_limits, any_end_by


def take_up_holds(cycle: Cycle) -> list[Entry]:
    """Returns the holders that must first let a job of a higher priority have its turn."""
    holders = sorted(
        cycle.cache.holding.values(), key=lambda j: (j.standing.hold_since or 0, j.key)
    )
    if not holders:
        return []
    queues = {job.filing.queue for job in holders}
    untried = [each for each in cycle.cache.unschedulable.active() if each.filing.queue in queues]
    challenged = {holder for each in untried for holder in holders_behind(cycle, each.jobs[0])}
    for job in holders:
        if job not in challenged:
            _take_up(cycle, job)
    return [job for job in holders if job in challenged]


def take_up_challenged(cycle: Cycle, holders: Iterable[Entry]) -> None:
    for job in holders:
        if cycle.cache.holding.get(job.key) is job:
            _take_up(cycle, job)
            if job.key not in cycle.holds:
                cycle.wake(cycle.now)


def _take_up(cycle: Cycle, job: Entry) -> None:
    request = cycle.request(job) if job.want and not job.filing.problem else None
    covered = request is not None and cycle.remember(
        (_may_fit, request), partial(_may_fit, cycle, request)
    )
    if request and not covered and _plainly_stands(cycle, job, request):
        return
    own = cycle.uncharge_hold(job.key)
    if request is None:
        cycle.hold(job, {})
        return
    want, hold = want_of(job), sorted(job.standing.hold.items())
    held = [
        [place for slot, place in hold if slot.task == task.name][: wanted.maximum]
        for task, wanted in zip(want.tasks, request.tasks, strict=True)
    ]
    size = max(request.minimum, sum(map(len, held)))
    if covered and all(_suits(cycle, job, request, held, state) for state in cycle.present):
        cycle.grant(job, want.members(held))
    elif covered and (
        found := cycle.find(job, replace(request, minimum=size), cycle.present, surplus=False)
    ):
        cycle.grant(job, want.members(found))
    elif size > request.minimum and (
        found := cycle.find(job, request.capped(list(map(len, held))), cycle.present)
    ):
        cycle.grant(job, want.members(found))
        _hold_again(cycle, cycle.cache.jobs[job.key], size - sum(map(len, found)))
    elif own and any(_suits(cycle, job, request, held, each) for each in _futures(cycle, job)):
        cycle.charge_hold(job.key, own)
    else:
        cycle.hold(job, {})


def _may_fit(cycle: Cycle, request: PlacementRequest) -> bool:
    """A quick test of the room that is free now."""
    capacity = cycle.cache.now.capacity
    counting_decides = len(request.tasks) == 1 and not request.depends_on_other_pods
    return capacity.covers(request.least) and (
        not counting_decides or cycle.cluster.placer.fits(request, capacity)
    )


def _plainly_stands(cycle: Cycle, job: Entry, request: PlacementRequest) -> bool:
    """A quick test that the commonest kind of hold passes, as long as nothing has spoilt it."""
    own, settled = cycle.holds.get(job.key), cycle.settled
    return (
        own is not None
        and len(own.pod_sets) == 1
        and own.pod_sets[0].shape == request.tasks[0].shape
        and request.minimum <= len(job.standing.hold) <= request.maximum
        and not cycle.headrooms(job, [settled])
        and cycle.cluster.placer.has_room_for(request, own.pod_sets[0], settled.capacity)
    )


def _futures(cycle: Cycle, holder: Entry) -> Iterator[ResourceState]:
    """The states in which a hold may come good. It can count on jobs that end as victims exit."""
    yield cycle.settled
    victims = (*cycle.cache.leaving.values(), *cycle.cache.expected.values())
    until = (holder.standing.hold_since or 0) + max((job.grace for job in victims), default=0)
    if any_end_by(cycle, until):
        yield after_limits(cycle, until)


def _hold_again(cycle: Cycle, job: Entry, pods: int) -> None:
    """An elastic job has started on the part that is free. The rest stays held for it."""
    if job.want and pods > 0 and (request := cycle.request(job)):
        rest = replace(request, minimum=pods)
        if found := cycle.find(job, rest, [cycle.settled], surplus=False):
            cycle.hold(job, job.want.members(found))


def _suits(
    cycle: Cycle, job: Entry, request: PlacementRequest, held: Placement, state: ResourceState
) -> bool:
    counts = [len(places) for places in held]
    if sum(counts) < request.minimum or any(
        count < task.minimum for task, count in zip(request.tasks, counts, strict=True)
    ):
        return False
    exact, limits = (
        replace(request.capped(counts), minimum=sum(counts)),
        cycle.headrooms(job, [state]),
    )
    return (
        cycle.clamp(job, exact, limits) is not None
        and not any(excess(cycle.cluster, job, h, held) for h in limits if h.region is not None)
        and cycle.cluster.placer.objection(request, held, state.capacity) is None
    )
