"""Decides which jobs ask the autoscaler for nodes: those that lack nothing else."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import count

from scheduler.core.autoscaling.allowance import (
    ScaleUpAllowance,
    cut_to,
    may_ask,
    outstanding,
    pods_by_task,
)
from scheduler.core.autoscaling.answers import PATIENCE, answered
from scheduler.core.autoscaling.closed_nodes import with_closed_nodes
from scheduler.core.autoscaling.new_nodes import earmark_nodes, open_requests
from scheduler.core.cache.pending import EquivalenceClass
from scheduler.core.context.context import Rank
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.scale_up import (
    AutoscalerAnswer,
    ScaleUp,
    ScaleUpOutcome,
    ScaleUpPhase,
    ScaleUpPlan,
)

MOST_REQUESTS = 100
"""Open at once. The cluster autoscaler takes up one in each of its loops."""
_MOST_SPARE_PODS = 1000
"""An elastic job or a sweep asks for no more than this at a time, unless its minimum is more."""
_NO_ANSWER = AutoscalerAnswer(ScaleUpOutcome.PENDING)


def plan_scale_ups(cycle: Cycle, answers: Mapping[str, AutoscalerAnswer]) -> list[ScaleUpPlan]:
    """One plan for each job that has a scale-up, or should have one. It changes no job."""
    earmark_nodes(cycle)
    allowance, plans = ScaleUpAllowance(cycle), {}
    for job, scale_up in open_requests(cycle):
        answer = answers.get(job.key, _NO_ANSWER)
        plans[job.key] = _follow_up(cycle, allowance, job, scale_up, answer)
    for key, job in cycle.cache.scale_ups.jobs.items():
        if key not in plans:
            plans[key] = ScaleUpPlan(key, job.standing.scale_up if may_ask(cycle, job) else None)
    asking = Counter(cycle.cache.jobs[key].filing.queue for key in plans if plans[key].wanted)
    paused = set(backing_off(cycle))
    for key, plan in plans.items():  # Jobs like one that has just been refused would be too.
        if plan.scale_up and not plan.wanted and plan.scale_up.until > cycle.now:
            paused.add(_kind(cycle.cache.jobs[key]))
    for job in _in_turn(cycle, asking, paused):
        if new := _ask(cycle, allowance, job):
            plans[job.key] = new
            asking[job.filing.queue] += 1
        else:
            paused.add(_kind(job))
    return list(with_closed_nodes(cycle, plans.values()))


def backing_off(cycle: Cycle) -> dict[object, ScaleUp]:
    """By kind of job, the back-off that identical jobs wait out together."""
    return {
        _kind(job): scale_up
        for job in cycle.cache.scale_ups.jobs.values()
        if job.want
        and (scale_up := job.standing.scale_up)
        and not scale_up.is_open
        and scale_up.until > cycle.now
    }


def back_off_of(cycle: Cycle, job: Entry) -> ScaleUp | None:
    return backing_off(cycle).get(_kind(job))


def lacks_nodes(cycle: Cycle, job: Entry) -> bool:
    """If the room is there, and is only promised to others, an autoscaler would add nothing."""
    request = cycle.request(job)
    return request is not None and not cycle.cluster.placer.fits(request, cycle.settled.capacity)


def _kind(job: Entry) -> object:
    return want_of(job).request, job.filing, job.gang.namespace


def _follow_up(
    cycle: Cycle,
    allowance: ScaleUpAllowance,
    job: Entry,
    scale_up: ScaleUp,
    answer: AutoscalerAnswer,
) -> ScaleUpPlan:
    if not may_ask(cycle, job) or (request := outstanding(job, scale_up)) is None:
        return ScaleUpPlan(job.key, None)
    less_would_do = not want_of(job).surplus and request.maximum > request.minimum
    scale_up = answered(
        scale_up, answer, cycle.now, less_would_do=less_would_do and not scale_up.failures
    )
    if not scale_up.is_open:
        return ScaleUpPlan(job.key, scale_up)
    if (allowed := allowance.take(job, request)) is None:
        return ScaleUpPlan(job.key, None)
    return ScaleUpPlan(job.key, scale_up, allowed.wanted)


def _ask(cycle: Cycle, allowance: ScaleUpAllowance, job: Entry) -> ScaleUpPlan | None:
    """For all that it could use. After a failure, for its minimum, or half as much growth."""
    want, earlier = want_of(job), job.standing.scale_up
    failures, pods = earlier.failures if earlier else 0, min(want.request.maximum, _MOST_SPARE_PODS)
    if earlier:
        pods = min(pods, sum(earlier.pods.values()) // 2) if want.surplus else 0
    if (allowed := allowance.take(job, cut_to(cycle, job, pods))) is None:
        return None
    asked, has, now = (
        {each.task: each.pods for each in allowed.wanted},
        pods_by_task(job),
        cycle.now,
    )
    target = {task: has[task] + more for task, more in asked.items()}
    scale_up = ScaleUp(ScaleUpPhase.REQUESTED, now, now, now + PATIENCE, asked, target, failures)
    return ScaleUpPlan(job.key, scale_up, allowed.wanted)


def _in_turn(cycle: Cycle, asking: Counter[str], paused: set[object]) -> Iterator[Entry]:
    """Each queue's jobs by rank, growth last. The queue with the fewest requests goes next.

    It follows the caller's changes to `asking` and `paused`.
    """
    if asking.total() >= MOST_REQUESTS:
        return
    lines: dict[str, list[tuple[bool, Rank, int, Entry, Iterator[Entry]]]] = defaultdict(list)
    serial = count()

    def line_up(jobs: Iterator[Entry]) -> None:
        if job := next(jobs, None):
            entry = want_of(job).surplus, cycle.rank(job), next(serial), job, jobs
            heapq.heappush(lines[job.filing.queue], entry)

    for job_class in cycle.cache.pending.classes.values():
        first = job_class.jobs[0]
        is_asking = first.standing.scale_up and first.standing.scale_up.is_open
        if not is_asking and _was_tried(cycle, job_class):
            line_up(iter(job_class.jobs))
    lacking: dict[object, bool] = {}
    while lines and asking.total() < MOST_REQUESTS:
        queue = min(
            lines, key=lambda key: (lines[key][0][0], asking[key], lines[key][0][3].arrival)
        )
        *_, job, rest = heapq.heappop(lines[queue])
        if (kind := _kind(job)) not in paused and may_ask(cycle, job):
            if kind not in lacking:
                lacking[kind] = lacks_nodes(cycle, job)
            if lacking[kind]:
                yield job
                line_up(rest)
        if not lines[queue]:
            del lines[queue]


def _was_tried(cycle: Cycle, job_class: EquivalenceClass) -> bool:
    """A job that no pass has looked at might yet preempt."""
    found = cycle.cache.unschedulable
    checks = (found.lacks_room, found.lacks_victims, found.never_fits)
    return any(check(job_class) for check in checks)
