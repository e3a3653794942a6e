"""The ways in which a job does not succeed, as its calling workflow meets them."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError, CancelledError, TerminatedError

with workflow.unsafe.imports_passed_through():
    from muster import errors
    from muster.models.status import JobStatus


class JobError(ApplicationError, errors.MusterError):
    """The job did not succeed. Left uncaught, it fails the calling workflow."""

    def __init__(self, message: str, status: JobStatus | None = None) -> None:
        details = [status.to_json()] if status else []
        super().__init__(message, *details, type=type(self).__name__, non_retryable=True)
        self.status = status


class JobFailed(JobError):
    """It ran and failed. `status.failure` has the pod, its exit code and the end of its log."""

    status: JobStatus


class JobCancelled(JobError):
    """It was cancelled, deleted or terminated. Temporal's cancel and terminate leave no status."""


class InvalidJob(JobError, errors.InvalidJob):
    """It cannot run as written. The message names the field."""


class JobConflict(JobError, errors.JobConflict):
    """Another job has its name, or it has ended and can no longer be steered."""


class ResultsIncomplete(JobError):
    """It succeeded, but some results have gone or are too large for the caller's history."""

    status: JobStatus


class NotServed(JobError):
    """No Muster took up the call in time, so no job was started."""


class NotAllowed(JobError):
    """The operator has tied this caller to other Kubernetes namespaces."""


_ERRORS: dict[str | None, type[JobError]] = {
    "Forbidden": NotAllowed,
    **{error.__name__: error for error in (JobFailed, InvalidJob, JobConflict)},
}


def job_error(failure: BaseException) -> JobError:
    """Put the failure of a child workflow or a Nexus operation into a job's terms."""
    cause = failure.__cause__
    while (
        isinstance(cause, ApplicationError) and cause.type == "OperationError" and cause.__cause__
    ):
        cause = cause.__cause__
    if isinstance(cause, TerminatedError):
        return JobCancelled("its workflow was terminated")
    if isinstance(cause, CancelledError):
        return JobCancelled("its workflow was cancelled")
    if not isinstance(cause, ApplicationError):
        return JobError(f"it ended without a status: {cause}")
    status = JobStatus.model_validate(cause.details[0]) if cause.details else None
    return _ERRORS.get(cause.type, JobError)(cause.message, status)
