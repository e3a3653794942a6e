"""Finds the policy that answers an event, and judges a job whose pods have all ended."""

from activities.payloads import PodObservation
from muster.models.job import Job, Task
from muster.models.policies import Action, Event, Policy
from muster.models.status import Phase
from workflows.batch_job.indexes import IndexTracker
from workflows.batch_job.state import Outcome

_LONGEST_RETRY_PAUSE = 300.0
_LONGEST_SETBACK_PAUSE = 60.0


def policy_for(job: Job, task: Task, event: Event, pod: PodObservation) -> Policy | None:
    policies = [*(task.policies or ()), *(job.policies or ())]
    return next((policy for policy in policies if _matches(policy, event, pod)), None)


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
    return min(first * 2.0 ** min(retries - 1, 30), max(first, _LONGEST_RETRY_PAUSE))


def setback_pause(setbacks: int) -> float:
    return min(2.0 ** min(setbacks - 1, 30), _LONGEST_SETBACK_PAUSE)


def judge(job: Job, indexes: IndexTracker) -> Outcome | None:
    """The job's end, if its pods' results have decided it."""
    counts = indexes.counts(0)
    tally = f"{counts.succeeded} of {counts.total} pod{'s' * (counts.total != 1)} succeeded"
    if job.min_success is not None and counts.succeeded >= job.min_success:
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
        and all(len(indexes.of(t.name).succeeded) >= (t.min_available or 0) for t in job.tasks)
    )
    if job.min_success is None and (not counts.failed or tolerated):
        return Outcome(phase=Phase.SUCCEEDED, reason="Completed", message=f"{tally}.")
    return Outcome(phase=Phase.FAILED, reason="PodFailed", message=f"Only {tally}.")
