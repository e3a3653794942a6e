"""Words the cap, quota or guarantee that a job waits for."""

from typing import LiteralString

from muster.models.reasons import Explanation, Phrase, QueueRef, counted
from scheduler.core.accounting import ResourceState
from scheduler.core.cache.charges import kept, within
from scheduler.core.context import limits
from scheduler.core.context.context import SchedulingContext
from scheduler.core.context.limits import Headroom
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.resources import JOBS, Amounts, format_amount, plus, resource_name
from scheduler.core.placement import PlacementRequest

_WORDS: dict[str, LiteralString] = {
    limits.CAPABILITY: ("{queue} has {left} left of its capability of {hard}"),
    limits.POOL: ("{queue} has {left} left of its capability of {hard}{pool}"),
    limits.USER: ("{part} has {left} left of the {hard} that each user may have in {queue}"),
    limits.BORROWING: (
        "jobs that are protected from eviction have {left} left of the share of {hard} of {queue}"
        "{pool}"
    ),
    limits.QUOTA: ("ResourceQuota {limit} has {left} left of {hard}"),
    limits.GUARANTEE: ("only {left} of the {hard} that is free is not guaranteed to other queues"),
}


def over_limit(
    context: SchedulingContext, job: Entry, request: PlacementRequest, state: ResourceState
) -> Explanation | None:
    """The first limit that leaves too little for the job in this state."""
    cluster, regional = context.cluster, []
    for limit in context.headrooms(job, [state]):
        if limit.region is not None:
            regional.append(limit)
        elif context.clamp(job, request, [limit]) is None and (
            limit.reason != limits.GUARANTEE
            or cluster.placer.fits(request, context.cache.now.capacity)
        ):
            return short_of(context, job, request, limit)
    found = cluster.placer.place(request, [state.capacity], surplus=False) if regional else None
    if found is None or context.fits_within(job, request, regional, state):
        return None
    tasks = list(zip(want_of(job).tasks, found, strict=True))
    costs = [
        kept(cluster, within(cluster, tasks, each.region or 0), job.nodes) for each in regional
    ]
    return _worded(*max(zip(regional, costs, strict=True), key=lambda pair: _tightest(*pair)))


def short_of(
    context: SchedulingContext, job: Entry, request: PlacementRequest, limit: Headroom
) -> Explanation:
    return _worded(limit, _least_cost(context, job, request, limit))


def _least_cost(
    context: SchedulingContext, job: Entry, request: PlacementRequest, limit: Headroom
) -> Amounts:
    tasks, cost = want_of(job).tasks, Amounts()
    for task, wanted in zip(tasks, request.tasks, strict=True):
        pods = request.minimum if len(tasks) == 1 else wanted.minimum
        cost = plus(cost, limit.cost(context.cluster, task), pods)
    return context.need(job, request) | cost


def _tightest(limit: Headroom, need: Amounts) -> tuple[float, str]:
    return max((need.get(name, 0) / max(left, 0.5), name) for name, left in limit.left.items())


def _worded(limit: Headroom, need: Amounts) -> Explanation:
    queue = QueueRef(limit.name)
    if limit.reason == limits.RUNNING_JOBS:
        most = limit.hard[JOBS]
        message = Phrase(
            "There may be {most} running at once in {queue}{each}, and there {are}.",
            most=counted(most, "job"),
            queue=queue,
            each=f" for user {limit.part}" if limit.part else "",
            are=f"{'is' if (n := most - limit.left[JOBS]) == 1 else 'are'} {n}",
        )
        return Explanation(limit.reason, message)
    name = _tightest(limit, need)[1]
    needs, left, hard = (
        format_amount(name, max(0, amounts.get(name, 0)))
        for amounts in (need, limit.left, limit.hard)
    )
    pool = f" in pool {limit.part}" if limit.part else ""
    fields = {"left": left, "hard": hard, "part": limit.part, "pool": pool}
    where: dict[str, object] = {"limit": limit.name} if limit.quota else {"queue": queue}
    words = Phrase(_WORDS[limit.reason], **fields, **where)
    message = Phrase(
        "It needs {needs} {name}, and {words}.", needs=needs, name=resource_name(name), words=words
    )
    return Explanation(limit.reason, message)
