"""Says why a job waits, with numbers, by asking the rules that schedule it."""

import math
from datetime import UTC, datetime

from muster.models.reasons import (
    Explanation,
    JobRef,
    Phrase,
    QueueRef,
    Text,
    TimeSpan,
    capitalized,
    counted,
    sentences,
)
from muster.values.duration import format_duration
from scheduler.core.accounting import ResourceState
from scheduler.core.backfill.reserved_starts import ReservedStart, ReservedStarts
from scheduler.core.context.context import SchedulingContext, want_of
from scheduler.core.context.job_iterator import JobIterator
from scheduler.core.context.limits import CAPABILITY, GUARANTEE, QUOTA, Headroom, clamp_to_limits
from scheduler.core.jobs import Entry
from scheduler.core.model.objection import node_causes
from scheduler.core.model.resources import Amounts, format_amount, plus
from scheduler.core.placement import PlacementRequest
from scheduler.core.protections import protected_until

_NAMES_SHOWN = 5
_CAUSES_SHOWN = 4


def explain(context: SchedulingContext, job: Entry) -> Explanation:
    explanation = _standing(context, job) or _waiting(context, job)
    explanation.queue = job.filing.queue
    if (job_class := context.cache.pending.class_of(job)) and not job_class.want.surplus:
        explanation.position = context.position(job)
    return explanation


def _standing(context: SchedulingContext, job: Entry) -> Explanation | None:
    """The reasons that have nothing to do with room."""
    standing, want = job.standing, job.want
    has = len(standing.members)
    if has and (want is None or want.surplus):
        more = f", and waits for room for {want.request.maximum} more" if want else ""
        return Explanation("Running", f"It has room for {counted(has, 'pod')}{more}.")
    if standing.leaving and not has:
        pods = counted(len(standing.leaving), "pod")
        return Explanation("WaitingForExit", f"It waits for {pods} of its last attempt to exit.")
    if want is None:
        pods = counted(job.minimum, "pod")
        return Explanation(
            "NotEligible", f"It is held, backing off or ending, so its {pods} can wait."
        )
    if problem := job.filing.problem:
        stop = "" if problem.message.endswith("?") else "."
        return Explanation(problem.reason, capitalized(problem.message) + stop)
    if standing.hold:
        nodes = {place.node for place in standing.hold.values()}
        going = sum(
            place.node in nodes
            for other in context.cache.leaving.values()
            for place in other.standing.leaving.values()
        )
        return Explanation(
            "WaitingForVictims",
            f"Room for {counted(len(standing.hold), 'pod')} is held for it on "
            f"{counted(len(nodes), 'node')}, where {counted(going, 'pod')} must exit first.",
        )
    return None


def _waiting(context: SchedulingContext, job: Entry) -> Explanation:
    cache, request = context.cache, context.request(job)
    if request is None:
        own = cache.policies.reservations[job.gang.reservation or ""]
        if context.now < own.start:
            wait = TimeSpan(own.start - context.now)
            message = Phrase("Reservation {name} begins in {wait}.", name=own.name, wait=wait)
            return Explanation("ReservationNotStarted", message)
        ended = datetime.fromtimestamp(own.end, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        return Explanation("ReservationEnded", f"Reservation {own.name} ended at {ended}.")
    if not context.cluster.fits(want_of(job).request, context.cluster.empty):
        return _no_room(
            context, job, request, ResourceState({}, context.cluster.empty), "NeverFits"
        )
    for states in ([cache.base], context.present):
        for headroom in context.headrooms(job, states):
            if clamp_to_limits(want_of(job), request, [headroom]) is None and (
                headroom.reason != GUARANTEE or context.cluster.fits(request, cache.now.capacity)
            ):
                return _over_limit(job, request, headroom)
    found = context.find(job, request, context.present)
    if found is None and context.fits(job, request, cache.now):
        message = Phrase(
            "The room that its {pods} could use is held for {holders}.",
            pods=counted(request.minimum, "pod"),
            holders=[JobRef(key) for key in sorted(context.holds)[:_NAMES_SHOWN]],
        )
        return Explanation("HeldForOthers", message)
    reserved_starts = _reserved_ahead(context, job)
    if found is None:
        return _insufficient(context, job, request, reserved_starts)
    if reserved_starts.admit(job, request, found) is None:
        return _behind(context, job, reserved_starts.outlasted_by(job, reserved_starts.all())[0])
    pods = counted(sum(map(len, found)), "pod")
    return Explanation(
        "Schedulable", f"There is room for {pods}; it waits for the scheduler's next pass."
    )


def _insufficient(
    context: SchedulingContext,
    job: Entry,
    request: PlacementRequest,
    reserved_starts: ReservedStarts,
) -> Explanation:
    explanation = _no_room(context, job, request, context.cache.now, "InsufficientResources")
    more = _prospects(context, job, request)
    reserved_starts.add(job)
    for reserved in reserved_starts.all():
        if reserved.job is job and context.now < reserved.start < math.inf:
            explanation.reserved_start = reserved.start
            wait = TimeSpan(reserved.start - context.now)
            more.append(Phrase("It reserves a start in {wait}.", wait=wait))
        elif reserved.job is job:
            more.append("It reserves room as running jobs end.")
    explanation.message = sentences(explanation.message, *more)
    return explanation


def _behind(context: SchedulingContext, job: Entry, reserved: ReservedStart) -> Explanation:
    if reserved.start == math.inf:
        waited = context.now - reserved.job.standing.submitted_at
        when = Phrase("has waited {time}", time=TimeSpan(waited))
    else:
        when = Phrase("is due to start in {time}", time=TimeSpan(reserved.start - context.now))
    endless = job.length == math.inf
    message = Phrase(
        "It fits, but could delay {other}, which reserves room for {pods} and {when}; "
        "this job {length}.",
        other=JobRef(reserved.job.key),
        pods=counted(reserved.request.minimum, "pod"),
        when=when,
        length="has no run limit"
        if endless
        else f"may run {format_duration(math.ceil(job.length))}",
    )
    return Explanation("BehindReservation", message)


def _reserved_ahead(context: SchedulingContext, job: Entry) -> ReservedStarts:
    reserved_starts = ReservedStarts(context)
    cache = context.cache
    own, classes = cache.pending.class_of(job), cache.pending.classes.values()
    blocked = [each for each in classes if each is not own or cache.unschedulable.is_blocked(each)]
    for turn in JobIterator(context, [own] if own else [], blocked):
        if turn.job is job or (
            turn.job.filing.queue == job.filing.queue and context.rank(turn.job) > context.rank(job)
        ):
            break
        if not turn.job_class.want.surplus:
            reserved_starts.add(turn.job)
    return reserved_starts


def _over_limit(job: Entry, request: PlacementRequest, headroom: Headroom) -> Explanation:
    want = want_of(job)
    need: Amounts = {}
    for task, task_request in zip(want.tasks, request.tasks, strict=True):
        need = plus(
            need,
            headroom.cost(task),
            request.minimum if len(want.tasks) == 1 else task_request.minimum,
        )
    need = request.least | need
    name = max(headroom.left, key=lambda each: need.get(each, 0) / max(headroom.left[each], 0.5))
    needs, left, hard = (
        format_amount(name, max(0, amounts.get(name, 0)))
        for amounts in (need, headroom.left, headroom.hard)
    )
    limit = {
        CAPABILITY: Phrase(
            "{queue} has {left} left of its capability of {hard}",
            queue=QueueRef(headroom.name),
            left=left,
            hard=hard,
        ),
        QUOTA: f"ResourceQuota {headroom.name} has {left} left of {hard}",
        GUARANTEE: f"only {left} of the {hard} that is free is not guaranteed to other queues",
    }[headroom.reason]
    message = Phrase("It needs {needs} {name}, and {limit}.", needs=needs, name=name, limit=limit)
    return Explanation(headroom.reason, message)


def _no_room(
    context: SchedulingContext,
    job: Entry,
    request: PlacementRequest,
    state: ResourceState,
    reason: str,
) -> Explanation:
    surveys = [context.cluster.survey(request, task, state.capacity) for task in request.tasks]
    short = [i for i, task in enumerate(request.tasks) if surveys[i][0] < task.minimum]
    index = short[0] if short else min(range(len(surveys)), key=lambda i: surveys[i][0])
    task, (fitting, by_cause) = request.tasks[index], surveys[index]
    sizes = [f"{format_amount(r, n)} {r}" for r, n in task.shape.amounts.items() if r != "pods"]
    each = f" with {', '.join(sizes)}" if sizes else ""
    if reason == "NeverFits" and any(cause.failed for _, causes in surveys for cause in causes):
        reason = "PluginFailed"
    when = "even in an empty cluster" if reason == "NeverFits" else "now"
    needed = request.minimum if len(surveys) == 1 else task.minimum
    if fitting < needed:
        which = f" of task {want_of(job).tasks[index].name}" if len(job.gang.tasks) > 1 else ""
        message = (
            f"It needs {counted(needed, 'pod')}{which}{each}; there is room for {fitting} {when}"
        )
    else:
        message = f"It needs {counted(request.minimum, 'pod')}, which do not fit together {when}"
    causes = node_causes(by_cause)[:_CAUSES_SHOWN]
    nodes = ", ".join(f"{counted(each.count, 'node')} {each.predicate}" for each in causes)
    return Explanation(reason, f"{message} ({nodes})." if nodes else f"{message}.")


def _prospects(
    context: SchedulingContext, job: Entry, request: PlacementRequest
) -> list[Text | None]:
    """Why eviction does not make room, where the job's owner might expect it to."""
    if not context.cluster.fits(want_of(job).request, context.cache.base.capacity):
        return ["Other schedulers' pods are in the way."]
    return [_why_no_reclaim(context, job, request), _why_no_preemption(context, job)]


def _why_no_reclaim(
    context: SchedulingContext, job: Entry, request: PlacementRequest
) -> Text | None:
    if not context.contested:
        return None
    queue = context.queue_of(job)
    used = plus(queue.usage(context.settled), request.least)
    for name, share in context.shares.deserved[queue].items():
        if used.get(name, 0) > share:
            return Phrase(
                "It cannot reclaim: {queue} would use {used} {name} against a share of {share}.",
                queue=QueueRef(queue.key),
                used=format_amount(name, used[name]),
                name=name,
                share=format_amount(name, int(share)),
            )
    return None


def _why_no_preemption(context: SchedulingContext, job: Entry) -> Text | None:
    running, filing = context.cache.running, job.filing
    if not running.any_below(filing.queue, filing.priority):
        return None
    if not filing.may_preempt:
        return "It may not preempt."
    delay = job.standing.submitted_at + (job.gang.preemption.delay or 0) - context.now
    if delay > 0:
        return Phrase("It may preempt in {delay}.", delay=TimeSpan(delay))
    jobs = running.by_queue[filing.queue].values()
    lower = [other for other in jobs if other.filing.priority < filing.priority]
    if protected := sum(protected_until(other, context.now) is not None for other in lower):
        return f"Protected from preemption: {protected} of {len(lower)} lower-priority jobs."
    return None
