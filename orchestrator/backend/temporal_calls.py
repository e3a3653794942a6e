"""Puts what Temporal says of a job's workflow into Muster's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.client import WorkflowHandle
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from muster.errors import InvalidJob, JobConflict, MusterError, Unavailable
from muster.models.status import JobStatus, Phase

Handle = WorkflowHandle[object, object]

_REFUSALS: dict[str | None, type[MusterError]] = {
    "InvalidJob": InvalidJob,
    "JobConflict": JobConflict,
}


def as_deleted(status: JobStatus) -> JobStatus:
    """The end of a job whose record went before its end was seen."""
    gone = {"phase": Phase.CANCELLED, "reason": "Deleted", "message": "It was deleted."}
    return status.model_copy(update=gone)


def raise_refusal(cause: BaseException) -> None:
    if isinstance(cause, ApplicationError) and cause.type in _REFUSALS:
        raise _REFUSALS[cause.type](cause.message)


@contextmanager
def temporal_errors(if_not_found: str, kind: type[MusterError] = JobConflict) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            raise kind(if_not_found) from error
        raise Unavailable(f"Temporal did not answer: {error.message}") from error
