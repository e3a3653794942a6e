"""The times at which a job fails for having waited or run too long."""

from muster.models.job import Job
from muster.models.status import Phase
from muster.values.duration import format_duration
from workflows.batch_job.state import Outcome, WorkflowState

_EPILOGUE_SECONDS = 6 * 3600.0
"""A postExec pod that never starts or ends must not withhold the job's result for ever."""


def time_limits(job: Job, state: WorkflowState) -> list[tuple[float, Outcome]]:
    status, limits = state.status, []

    def limit(start: float | None, seconds: float | None, reason: str, name: str) -> None:
        if start is not None and seconds is not None:
            message = f"It reached its {name} of {format_duration(seconds)}."
            limits.append((start + seconds, _failed(reason, message)))

    if state.ending or not job.sweep:  # A sweep's run limit is each pod's own deadline.
        limit(state.round.clock_started_at, job.run_limit, "RunLimitExceeded", "run limit")
    if state.ending:
        limit(state.ending_at, _EPILOGUE_SECONDS, "PostExecFailed", "time for postExec")
        return limits
    if job.deadline:
        message = f"It had not finished by its deadline, {job.deadline.isoformat()}."
        limits.append((job.deadline.timestamp(), _failed("DeadlineExceeded", message)))
    if status.started_at:
        started = status.started_at.timestamp()
        limit(started, job.active_deadline, "DeadlineExceeded", "active deadline")
    elif status.submitted_at:
        submitted = status.submitted_at.timestamp()
        limit(submitted, job.pending_limit, "PendingLimitExceeded", "pending limit")
        eligible = state.eligible_since and state.eligible_since - state.eligible_seconds
        limit(
            eligible, job.eligible_pending_limit, "PendingLimitExceeded", "eligible pending limit"
        )
    return limits


def _failed(reason: str, message: str) -> Outcome:
    return Outcome(phase=Phase.FAILED, reason=reason, message=message)
