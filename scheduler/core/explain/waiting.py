"""Says why a job waits, with numbers, by asking the rules that schedule it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial

from muster.models.reasons import (
    Explanation,
    JobRef,
    Phrase,
    QueueRef,
    TimeSpan,
    capitalized,
    counted,
    sentences,
)
from muster.values.duration import format_duration
from scheduler.core.accounting import ResourceState
from scheduler.core.actions.allocate import reserve_for_the_starved, safe_part
from scheduler.core.autoscaling.new_nodes import earmark_nodes
from scheduler.core.backfill.reserved_starts import ReservedStart, ReservedStarts
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.context.context import Rank
from scheduler.core.context.earmarks import Drain
from scheduler.core.context.job_iterator import JobIterator, Turn
from scheduler.core.explain.limits import over_limit
from scheduler.core.explain.prospects import prospects, share_needed
from scheduler.core.explain.scale_ups import with_autoscaler
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.objection import node_causes
from scheduler.core.model.resources import format_amount
from scheduler.core.placement import Placement, PlacementRequest
from scheduler.core.preemption.draining import drain_for, urgent_jobs
from scheduler.core.preemption.take_back import taken_back_by
from scheduler.core.preemption.waiting import drains_until

_NAMES_SHOWN = 5
_CAUSES_SHOWN = 4


def explain(cycle: Cycle, job: Entry) -> Explanation:
    explanation = _standing(cycle, job)
    if explanation is None and cycle.cache.config.autoscaling:
        allowance = earmark_nodes(cycle)
        explanation = with_autoscaler(cycle, job, allowance, _waiting(cycle, job))
    explanation = explanation or _waiting(cycle, job)
    explanation.queue = job.filing.queue
    if (job_class := cycle.cache.pending.class_of(job)) and not job_class.want.surplus:
        explanation.position = cycle.position(job)
    return explanation


def explain_all(cache: SchedulerCache, jobs: Iterable[Entry], now: float) -> dict[str, Explanation]:
    """What `explain` says of each. Those of one class share most of the work."""
    alike: dict[object, list[Entry]] = defaultdict(list)
    for job in jobs:
        alike[cache.pending.class_of(job) or job].append(job)
    found = {}
    for same in alike.values():
        cycle = Cycle(cache, now)
        for job in same:
            cycle.reserved_starts = ReservedStarts(cycle)
            found[job.key] = explain(cycle, job)
            if cache.config.autoscaling:  # Earmarks are made once for each cycle.
                cycle = Cycle(cache, now)
    return found


def _standing(cycle: Cycle, job: Entry) -> Explanation | None:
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
            for other in cycle.cache.leaving.values()
            for place in other.standing.leaving.values()
        )
        return Explanation(
            "WaitingForVictims",
            f"Room for {counted(len(standing.hold), 'pod')} is held for it on "
            f"{counted(len(nodes), 'node')}, where {counted(going, 'pod')} must exit first.",
        )
    return None


def _waiting(cycle: Cycle, job: Entry) -> Explanation:
    cycle.drains = cycle.remember(Drain, partial(_drains, cycle))
    cache, request = cycle.cache, cycle.request(job)
    if request is None:
        own = cache.policies.reservations[job.gang.reservation or ""]
        if cycle.now < own.start:
            wait = TimeSpan(own.start - cycle.now)
            message = Phrase("Reservation {name} begins in {wait}.", name=own.name, wait=wait)
            return Explanation("ReservationNotStarted", message)
        ended = datetime.fromtimestamp(own.end, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        return Explanation("ReservationEnded", f"Reservation {own.name} ended at {ended}.")
    if not cycle.cluster.placer.fits(want_of(job).request, cycle.cluster.empty):
        return _no_room(cycle, job, request, ResourceState({}, cycle.cluster.empty), "NeverFits")
    for state in (cache.base, *cycle.present):
        if explanation := over_limit(cycle, job, request, state):
            return explanation
    found = cycle.find(job, request, cycle.present)
    if found is None and cycle.fits(job, request, cache.now):
        message = Phrase(
            "The room that its {pods} could use is held for {holders}.",
            pods=counted(request.minimum, "pod"),
            holders=[JobRef(key) for key in sorted(cycle.holds)[:_NAMES_SHOWN]],
        )
        return Explanation("HeldForOthers", message)
    anywhere = cycle.request(job, past_drains=True) or request
    if found is None and anywhere != request and cycle.find(job, anywhere, cycle.present):
        return _behind_a_drain(cycle, job, request)
    reserved_starts = _reserved_ahead(cycle, job)
    if found is None:
        return _insufficient(cycle, job, request, reserved_starts)
    reserve_for_the_starved(cycle, job, found)
    if (found := reserved_starts.admit(job, request, found)) is None:
        return _behind(cycle, job, reserved_starts.outlasted_by(job, reserved_starts.all())[0])
    if safe_part(cycle, job, request, found) is None:
        return _would_be_reclaimed(cycle, job, found)
    pods = counted(sum(map(len, found)), "pod")
    return Explanation(
        "Schedulable", f"There is room for {pods}; it waits for the scheduler's next pass."
    )


def _drains(cycle: Cycle) -> list[Drain]:
    cycle.drains = []
    for urgent in urgent_jobs(cycle):
        drain_for(cycle, urgent)
    return cycle.drains


def _behind_a_drain(cycle: Cycle, job: Entry, request: PlacementRequest) -> Explanation:
    drains = [each for each in cycle.drains if each.priority > job.filing.priority]
    message = Phrase(
        "The room that its {pods} could use is kept for {others}, of a higher priority, "
        "for at most {time} more.",
        pods=counted(request.minimum, "pod"),
        others=[JobRef(each.job) for each in drains[:_NAMES_SHOWN]],
        time=TimeSpan(max(drains_until(cycle.cache.jobs[d.job]) for d in drains) - cycle.now),
    )
    return Explanation("HeldForOthers", message)


def _insufficient(
    cycle: Cycle,
    job: Entry,
    request: PlacementRequest,
    reserved_starts: ReservedStarts,
) -> Explanation:
    explanation = _no_room(cycle, job, request, cycle.cache.now, "InsufficientResources")
    more = prospects(cycle, job, request)
    if kept := next((each.nodes for each in cycle.drains if each.job == job.key), None):
        more.append(f"Lower priorities are kept off {counted(len(kept), 'node')} for it.")
    reserved_starts.add(job)
    for reserved in reserved_starts.all():
        if reserved.job is job and cycle.now < reserved.start < math.inf:
            explanation.reserved_start = reserved.start
            wait = TimeSpan(reserved.start - cycle.now)
            more.append(Phrase("It reserves a start in {wait}.", wait=wait))
        elif reserved.job is job:
            more.append("It reserves room as running jobs end.")
    explanation.message = sentences(explanation.message, *more)
    return explanation


def _would_be_reclaimed(cycle: Cycle, job: Entry, found: Placement) -> Explanation:
    rival = taken_back_by(cycle, job, found, cycle.settled) or job
    message = Phrase(
        "It fits, but only on room that {other}, which waits for {pods} within the share of "
        "{queue}, would take back at once.",
        other=JobRef(rival.key),
        pods=counted(want_of(rival).request.minimum, "pod"),
        queue=QueueRef(rival.filing.queue),
    )
    share = share_needed(cycle, job, cycle.charge(job, found).amounts)
    return Explanation(
        "WouldBeReclaimed", sentences(message, share and Phrase("With it, {share}.", share=share))
    )


def _behind(cycle: Cycle, job: Entry, reserved: ReservedStart) -> Explanation:
    if reserved.start == math.inf:
        waited = cycle.now - reserved.job.standing.submitted_at
        when = Phrase("has waited {time}", time=TimeSpan(waited))
    else:
        when = Phrase("is due to start in {time}", time=TimeSpan(reserved.start - cycle.now))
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


def _reserved_ahead(cycle: Cycle, job: Entry) -> ReservedStarts:
    """Gives the cycle the starts that others would have reserved by the job's turn."""
    cache, rank = cycle.cache, cycle.rank(job)
    own, classes = cache.pending.class_of(job), cache.pending.classes.values()

    def line_up() -> list[tuple[Turn, Rank | None]]:
        blocked = [c for c in classes if c is not own or cache.unschedulable.is_blocked(c)]
        return [
            (turn, cycle.rank(turn.job) if turn.job.filing.queue == job.filing.queue else None)
            for turn in JobIterator(cycle, [own] if own else [], blocked)
        ]

    def reserve() -> ReservedStarts:
        reserved_starts = ReservedStarts(cycle)
        for turn, _ in turns[:ahead]:
            if not turn.job_class.want.surplus:
                reserved_starts.add(turn.job)
        reserved_starts.all()
        return reserved_starts

    turns = cycle.remember((JobIterator, own or job), line_up)
    # Ranks are unique, so only the job's own turn has its rank.
    ahead = next((n for n, (_, at) in enumerate(turns) if at and at >= rank), len(turns))
    cycle.reserved_starts = cycle.remember((ReservedStarts, own or job, ahead), reserve).copy()
    return cycle.reserved_starts


def _no_room(
    cycle: Cycle,
    job: Entry,
    request: PlacementRequest,
    state: ResourceState,
    reason: str,
) -> Explanation:
    surveys = cycle.remember(
        (_no_room, request, state.capacity),
        lambda: [
            cycle.cluster.placer.survey(request, task, state.capacity) for task in request.tasks
        ],
    )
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
