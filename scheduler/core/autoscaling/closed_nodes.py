"""Free room that an autoscaler would count on, though Muster keeps the job out of it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.pod_shape import Rules
from scheduler.core.model.scale_up import PodsWanted, ScaleUpPlan
from scheduler.core.placement import NodeCapacity, NodeSet, PlacementRequest

_MOST_PADDING = 1000


def with_closed_nodes(
    context: SchedulingContext, plans: Iterable[ScaleUpPlan]
) -> Iterator[ScaleUpPlan]:
    """Such nodes are set aside as bad, named by a Reservation, or taken by an exclusive job."""
    taken: dict[str, str] = {}
    if context.cache.now.capacity.exclusive is not None:
        exclusive = (job for job in context.cache.jobs.values() if job.gang.exclusive)
        taken = {at.node: job.key for job in exclusive for at in job.standing.members.values()}
    room: NodeCapacity | None = None
    # The oldest request pads a node, so that the padding stays where it is.
    for plan in sorted(plans, key=lambda plan: plan.scale_up.since if plan.scale_up else 0.0):
        job = context.cache.jobs[plan.job]
        if not (plan.wanted and (closed := _closed_to(context, job, taken))):
            yield plan
            continue
        if room is None:
            room = context.settled.capacity.copy()
            room.exclusive = None
        wanted = tuple(
            each._replace(closed_nodes=closed, padding=_fill(context, job, each, closed, room))
            for each in plan.wanted
        )
        yield plan._replace(wanted=wanted)


def _closed_to(context: SchedulingContext, job: Entry, taken: dict[str, str]) -> tuple[str, ...]:
    sets = (*job.filing.restrictions.barred, *(each.nodes for each in context.excluding(job)))
    names = {node for node, owner in taken.items() if owner != job.key}
    names.update(*(each.names for each in sets))
    return tuple(sorted(filter(context.cluster.has_node, names)))


def _fill(
    context: SchedulingContext,
    job: Entry,
    wanted: PodsWanted,
    closed: tuple[str, ...],
    room: NodeCapacity,
) -> int:
    """Charge as many of the task's pods as fit on these nodes, and say how many that is."""
    want = want_of(job)
    at = [task.name for task in want.tasks].index(wanted.task)
    task, own = want.request.tasks[at], want.request.restrictions
    shape = replace(task.shape, partition=None, topology=None)
    request = PlacementRequest(
        (task._replace(shape=shape, minimum=1, maximum=_MOST_PADDING, gaps=(), beside=()),),
        1,
        Rules(),
        own._replace(inside=(*own.inside, NodeSet("closed", frozenset(closed))), barred=()),
    )
    if not (found := context.cluster.placer.place(request, [room])):
        return 0
    room.charge(context.cluster.pod_set(job.key, want.tasks[at], found[0]))
    return len(found[0])
