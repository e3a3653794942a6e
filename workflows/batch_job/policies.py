"""Finds the policy that answers an event, and judges a job whose pods have all ended."""

import math
from functools import lru_cache

from activities.payloads import PodObservation
from muster.models.job import Job, Task
from muster.models.policies import Action, Event, Policy
from muster.models.status import Phase
from muster.values.ranges import parse_ranges
from scheduler.protocol import Fate
from workflows.batch_job.indexes import IndexTracker
from workflows.batch_job.round_pods import RoundPods
from workflows.batch_job.state import Outcome, PodRun

_LONGEST_RETRY_PAUSE = 300.0
_LONGEST_SETBACK_PAUSE = 60.0
_FIRST_REPLACEMENT_PAUSE, _LONGEST_REPLACEMENT_PAUSE = 10.0, 600.0
"""The Job controller's."""


def policy_for(job: Job, task: Task, event: Event, pod: PodObservation) -> Policy | None:
    events = [event]
    if job.independent_pods and event is Event.POD_FAILED and pod.disrupted:
        events.append(Event.POD_EVICTED)  # One list of rules, as in a podFailurePolicy.
    policies = [*(task.policies or ()), *(job.policies or ())]
    return next((each for each in policies if any(_matches(each, e, pod) for e in events)), None)


def _matches(policy: Policy, event: Event, pod: PodObservation) -> bool:
    events = {policy.event, *(policy.events or ())}
    if event is Event.POD_PENDING and policy.timeout is None:
        return False  # Every pod is pending at first.
    if event in events:
        return True
    if Event.ANY in events:
        return event is not Event.TASK_COMPLETED or policy.action is Action.COMPLETE_JOB
    if event is not Event.POD_FAILED:
        return False
    codes = [
        code
        for container, code in (pod.exit_codes or {}).items()
        if code and policy.container in (None, container)
    ]
    if policy.exit_codes_except is not None:
        return any(code not in policy.exit_codes_except for code in codes)
    return any(code == policy.exit_code or code in (policy.exit_codes or ()) for code in codes)


def default_failure_action(job: Job) -> Action:
    if job.on_pod_failure:
        return job.on_pod_failure
    return Action.RESTART_POD if retries_per_index(job) else Action.RESTART_JOB


def retries_per_index(job: Job) -> bool:
    return bool(job.sweep or job.retry_per_index)


def retry_pause(job: Job, retries: int) -> float:
    first = 1.0 if job.retry_backoff is None else job.retry_backoff
    return _doubling(first, retries, _LONGEST_RETRY_PAUSE)


def replacement_pause(job: Job, failures: int) -> float:
    first = _FIRST_REPLACEMENT_PAUSE if job.retry_backoff is None else job.retry_backoff
    return _doubling(first, failures, _LONGEST_REPLACEMENT_PAUSE)


def loss_pause(losses: int) -> float:
    """One loss is bad luck, and costs no time."""
    return _doubling(1.0, losses - 1, _LONGEST_RETRY_PAUSE) if losses > 1 else 0.0


def setback_pause(setbacks: int) -> float:
    return _doubling(1.0, setbacks, _LONGEST_SETBACK_PAUSE)


def _doubling(first: float, count: int, longest: float) -> float:
    return min(first * 2.0 ** min(count - 1, 30), max(first, longest))


def pending_timeouts(gang: RoundPods) -> list[tuple[PodRun, Action, float]]:
    """Each pending pod that a PodPending policy covers, with its action and when that is due."""
    if not (gang.job.policies or any(task.policies for task in gang.job.tasks)):
        return []
    timeouts: list[tuple[PodRun, Action, float]] = []
    for run in gang.active:
        if run.seen.fate is Fate.PENDING and not (run.launch.deferred or run.launch.hook):
            task = gang.job.task(run.launch.task)
            policy = policy_for(gang.job, task, Event.POD_PENDING, run.seen)
            if policy and policy.action not in (Action.CONTINUE, Action.RESUME_JOB):
                timeouts.append((run, policy.action, run.since + (policy.timeout or 0)))
    return timeouts


def judge(gang: RoundPods) -> Outcome | None:
    """The job's end, if its pods' results have decided it."""
    job, indexes = gang.job, gang.indexes
    counts = indexes.counts(0)
    tally = f"{counts.succeeded} of {counts.total} pod{'s' * (counts.total != 1)} succeeded"
    if succeeds_early(gang):
        return Outcome(phase=Phase.SUCCEEDED, reason="Completed", message=f"{tally}.")
    if job.max_failed_indexes is not None and counts.failed > job.max_failed_indexes:
        message = f"{counts.failed} indexes failed; maxFailedIndexes is {job.max_failed_indexes}."
        return Outcome(phase=Phase.FAILED, reason="TooManyFailures", message=message)
    if counts.succeeded + counts.failed < counts.total:
        return None
    tolerated = (
        job.on_pod_failure is Action.CONTINUE
        and not retries_per_index(job)
        and counts.succeeded >= max(job.minimum, 1)
        and not any(_falls_short(gang, task) for task in job.tasks)
    )
    if job.min_success is None and (tolerated or all(map(indexes.completed, job.tasks))):
        return Outcome(phase=Phase.SUCCEEDED, reason="Completed", message=f"{tally}.")
    return Outcome(phase=Phase.FAILED, reason="PodFailed", message=f"Only {tally}.")


def succeeds_early(gang: RoundPods) -> bool:
    """Whether `minSuccess` or a success rule is met, whatever becomes of the other pods."""
    job, counts = gang.job, gang.indexes.counts(0)
    all_ended = counts.succeeded + counts.failed == counts.total
    if job.independent_pods and retries_per_index(job) and counts.failed and all_ended:
        return False  # The Job controller looks at failed indexes before its successPolicy.
    if counts.succeeded >= (job.min_success or math.inf):
        return True
    return any(_meets_a_rule(task, gang.indexes) for task in job.tasks)


def culprit(gang: RoundPods) -> PodRun | None:
    """A pod that failed for good, if possible in a task that could not do without it."""
    tasks = sorted(gang.job.tasks, key=lambda task: not _falls_short(gang, task))
    return next(filter(None, (gang.indexes.of(task.name).last_failed for task in tasks)), None)


def _falls_short(gang: RoundPods, task: Task) -> bool:
    required = (task.min_available or 0) if gang.legacy else gang.job.required_successes(task)
    return len(gang.indexes.of(task.name).succeeded) < required


def _meets_a_rule(task: Task, indexes: IndexTracker) -> bool:
    succeeded = indexes.of(task.name).succeeded
    return any(
        len(succeeded & (named := _index_set(rule.indexes))) >= (rule.count or len(named))
        for rule in task.success_rules or ()
    )


@lru_cache(maxsize=64)
def _index_set(ranges: str) -> frozenset[int]:
    return frozenset(parse_ranges(ranges))
