"""The times at which a job fails for having waited or run too long."""

from muster.models.files import SAVE_AFTER_END, SAVE_AFTER_OUTAGE
from muster.models.policies import Action, Event
from muster.models.status import Phase
from muster.values.duration import format_duration
from workflows.batch_job.policies import policy_for
from workflows.batch_job.round_pods import RoundPods
from workflows.batch_job.state import Outcome, WorkflowState

_EPILOGUE_SECONDS = 6 * 3600.0
"""A postExec pod that never starts or ends must not withhold the job's result for ever."""


def time_limits(gang: RoundPods, state: WorkflowState) -> list[tuple[float, Outcome]]:
    job, status, limits = gang.job, state.status, []
    spare = _time_to_save(gang) if job.has_files else 0

    def limit(start: float | None, seconds: float | None, reason: str, name: str) -> None:
        if start is not None and seconds is not None:
            message = f"It reached its {name} of {format_duration(seconds)}."
            limits.append((start + seconds + spare, _failed(reason, message)))

    # The run limit of a sweep's elements is each pod's own deadline.
    if state.ending or gang.preparing or not job.sweep:
        run_limit = job.run_limit or status.run_limit
        limit(state.round.clock_started_at, run_limit, "RunLimitExceeded", "run limit")
    if state.ending:
        limit(state.ending_at, _EPILOGUE_SECONDS, "PostExecFailed", "time for postExec")
        return limits
    if job.deadline:
        message = f"It had not finished by its deadline, {job.deadline.isoformat()}."
        limits.append((job.deadline.timestamp() + spare, _failed("DeadlineExceeded", message)))
    started = status.started_at.timestamp() if status.started_at else None
    # As for the Job controller, independent pods that never get to run are active too.
    active = state.tally.active_since if job.independent_pods else started
    limit(active, job.active_deadline, "DeadlineExceeded", "active deadline")
    if started is None and status.submitted_at:
        submitted = status.submitted_at.timestamp()
        limit(submitted, job.pending_limit, "PendingLimitExceeded", "pending limit")
        eligible = state.eligible_since and state.eligible_since - state.eligible_seconds
        limit(
            eligible, job.eligible_pending_limit, "PendingLimitExceeded", "eligible pending limit"
        )
    return limits


def past_run_limit(gang: RoundPods, state: WorkflowState, now: float) -> bool:
    limits = time_limits(gang, state)
    return any(time <= now and ending.reason == "RunLimitExceeded" for time, ending in limits)


def _time_to_save(gang: RoundPods) -> float:
    if not _only_saving(gang):
        return 0
    all_held = all(run.seen.held_to_save for run in gang.active)
    return SAVE_AFTER_OUTAGE if all_held else SAVE_AFTER_END


def _only_saving(gang: RoundPods) -> bool:
    """Whether the pods that decide the job have ended but for their last save, which is free."""
    runs = list(gang.active)
    saving = {run.launch.task: run.seen for run in runs if run.seen.saving}
    working = {run.launch.task for run in runs if not run.seen.saving}
    for task in saving.keys() - working:
        policy = policy_for(gang.job, gang.job.task(task), Event.TASK_COMPLETED, saving[task])
        if not working or (policy and policy.action is Action.COMPLETE_JOB):
            return True
    return False


def _failed(reason: str, message: str) -> Outcome:
    return Outcome(phase=Phase.FAILED, reason=reason, message=message)
