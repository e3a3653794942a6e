"""Says why a job waits, with numbers, by asking the rules that schedule it."""

import math
from datetime import UTC, datetime

from muster.models.reports import Explanation, NodeCause
from muster.values.duration import format_duration
from scheduler.core.accounting import ResourceState
from scheduler.core.backfill.reserved_starts import ReservedStarts
from scheduler.core.context.context import SchedulingContext, want_of
from scheduler.core.context.job_iterator import JobIterator
from scheduler.core.context.limits import CAPABILITY, GUARANTEE, QUOTA, Headroom, clamp_to_limits
from scheduler.core.jobs import Entry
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


def _say(reason: str, message: str) -> Explanation:
    message = message[0].upper() + message[1:]
    return Explanation(reason=reason, message=message if message[-1] == "?" else f"{message}.")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _span(seconds: float) -> str:
    return format_duration(math.ceil(max(0, seconds)))


def _standing(context: SchedulingContext, job: Entry) -> Explanation | None:
    """The reasons that have nothing to do with room."""
    standing, want = job.standing, job.want
    has = len(standing.members)
    if has and (want is None or want.surplus):
        more = f", and waits for room for {want.request.maximum} more" if want else ""
        return _say("Running", f"It has room for {_count(has, 'pod')}{more}")
    if standing.leaving and not has:
        pods = _count(len(standing.leaving), "pod")
        return _say("WaitingForExit", f"It waits for {pods} of its last attempt to exit")
    if want is None:
        pods = _count(job.minimum, "pod")
        return _say("NotEligible", f"It is held, backing off or ending, so its {pods} can wait")
    if problem := job.filing.problem:
        return _say(problem.reason, problem.message)
    if standing.hold:
        nodes = {place.node for place in standing.hold.values()}
        going = sum(
            place.node in nodes
            for other in context.cache.leaving.values()
            for place in other.standing.leaving.values()
        )
        return _say(
            "WaitingForVictims",
            f"Room for {_count(len(standing.hold), 'pod')} is held for it on "
            f"{_count(len(nodes), 'node')}, where {_count(going, 'pod')} must exit first",
        )
    return None


def _waiting(context: SchedulingContext, job: Entry) -> Explanation:
    cache, request = context.cache, context.request(job)
    if request is None:
        own = cache.policies.reservations[job.gang.reservation or ""]
        if context.now < own.start:
            wait = _span(own.start - context.now)
            return _say("ReservationNotStarted", f"Reservation {own.name} begins in {wait}")
        ended = datetime.fromtimestamp(own.end, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        return _say("ReservationEnded", f"Reservation {own.name} ended at {ended}")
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
        holders = ", ".join(sorted(context.holds)[:_NAMES_SHOWN])
        pods = _count(request.minimum, "pod")
        return _say("HeldForOthers", f"The room that its {pods} could use is held for {holders}")
    reserved_starts = _reserved_ahead(context, job)
    if found is None:
        explanation = _no_room(context, job, request, cache.now, "InsufficientResources")
        explanation.message += _prospects(context, job, request)
        reserved_starts.add(job)
        for reserved in reserved_starts.all():
            if reserved.job is job and context.now < reserved.start < math.inf:
                explanation.reserved_start = reserved.start
                explanation.message += (
                    f" It reserves a start in {_span(reserved.start - context.now)}."
                )
            elif reserved.job is job:
                explanation.message += " It reserves room as running jobs end."
        return explanation
    if reserved_starts.admit(job, request, found) is None:
        reserved = reserved_starts.outlasted_by(job, reserved_starts.all())[0]
        if reserved.start == math.inf:
            when = f"has waited {_span(context.now - reserved.job.standing.submitted_at)}"
        else:
            when = f"is due to start in {_span(reserved.start - context.now)}"
        length = "has no run limit" if job.length == math.inf else f"may run {_span(job.length)}"
        return _say(
            "BehindReservation",
            f"It fits, but could delay {reserved.job.key}, which reserves room for "
            f"{_count(reserved.request.minimum, 'pod')} and {when}; this job {length}",
        )
    pods = _count(sum(map(len, found)), "pod")
    return _say("Schedulable", f"There is room for {pods}; it waits for the scheduler's next pass")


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
    for role, ask in zip(want.roles, request.asks, strict=True):
        need = plus(
            need, headroom.cost(role), request.minimum if len(want.roles) == 1 else ask.minimum
        )
    need = request.least | need
    name = max(headroom.left, key=lambda each: need.get(each, 0) / max(headroom.left[each], 0.5))
    needs, left, hard = (
        format_amount(name, max(0, amounts.get(name, 0)))
        for amounts in (need, headroom.left, headroom.hard)
    )
    subject = {
        CAPABILITY: f"queue {headroom.name} has {left} left of its capability of {hard}",
        QUOTA: f"ResourceQuota {headroom.name} has {left} left of {hard}",
        GUARANTEE: f"only {left} of the {hard} that is free is not guaranteed to other queues",
    }[headroom.reason]
    return _say(headroom.reason, f"It needs {needs} {name}, and {subject}")


def _no_room(
    context: SchedulingContext,
    job: Entry,
    request: PlacementRequest,
    state: ResourceState,
    reason: str,
) -> Explanation:
    surveys = [context.cluster.survey(request, ask, state.capacity) for ask in request.asks]
    short = [i for i, ask in enumerate(request.asks) if surveys[i][0] < ask.minimum]
    index = short[0] if short else min(range(len(surveys)), key=lambda i: surveys[i][0])
    ask, (fitting, by_cause) = request.asks[index], surveys[index]
    sizes = [f"{format_amount(r, n)} {r}" for r, n in ask.shape.amounts.items() if r != "pods"]
    each = f" with {', '.join(sizes)}" if sizes else ""
    when = "even in an empty cluster" if reason == "NeverFits" else "now"
    needed = request.minimum if len(surveys) == 1 else ask.minimum
    if fitting < needed:
        task = f" of task {want_of(job).roles[index].name}" if len(job.gang.roles) > 1 else ""
        message = (
            f"It needs {_count(needed, 'pod')}{task}{each}; there is room for {fitting} {when}"
        )
    else:
        message = f"It needs {_count(request.minimum, 'pod')}, which do not fit together {when}"
    causes = [
        NodeCause(cause=cause, count=len(nodes), nodes=nodes[:_NAMES_SHOWN])
        for cause, nodes in sorted(by_cause.items(), key=lambda item: (-len(item[1]), item[0]))
    ]
    if causes:
        parts = [f"{_count(c.count, 'node')} {_agree(c)}" for c in causes[:_CAUSES_SHOWN]]
        message += f" ({', '.join(parts)})"
    explanation = _say(reason, message)
    explanation.causes = causes or None
    return explanation


def _agree(cause: NodeCause) -> str:
    verb, _, rest = cause.cause.partition(" ")
    plural = {"is": "are", "has": "have", "does": "do"}.get(verb, verb)
    return cause.cause if cause.count == 1 else f"{plural} {rest}"


def _prospects(context: SchedulingContext, job: Entry, request: PlacementRequest) -> str:
    """Why eviction does not make room, where the job's owner might expect it to."""
    cache, filing = context.cache, job.filing
    if not context.cluster.fits(want_of(job).request, cache.base.capacity):
        return " Other schedulers' pods are in the way."
    text = ""
    if context.contested:
        queue, shares = context.queue_of(job), context.shares
        used = plus(queue.usage(context.settled), request.least)
        for name, share in shares.deserved[queue].items():
            if used.get(name, 0) > share:
                text = (
                    f" It cannot reclaim: queue {queue.key} would use "
                    f"{format_amount(name, used[name])} {name} against a share of "
                    f"{format_amount(name, int(share))}."
                )
                break
    if not cache.running.any_below(filing.queue, filing.priority):
        return text
    jobs = cache.running.by_queue[filing.queue].values()
    lower = [other for other in jobs if other.filing.priority < filing.priority]
    delay = job.standing.submitted_at + (job.gang.preemption.delay or 0) - context.now
    if not filing.may_preempt:
        return f"{text} It may not preempt."
    if delay > 0:
        return f"{text} It may preempt in {_span(delay)}."
    if protected := sum(protected_until(other, context.now) is not None for other in lower):
        return f"{text} Protected from preemption: {protected} of {len(lower)} lower-priority jobs."
    return text
