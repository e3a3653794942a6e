"""The bodies of the HTTP API that are not a job, a status or a report, and its errors."""

from collections import Counter
from typing import Literal

from pydantic import Field

from muster.errors import InvalidJob, JobConflict, JobNotFound, MusterError, Unavailable
from muster.models.history import ListedJob
from muster.models.reports import NodeReport, QueueReport
from muster.models.status import JobStatus, Phase
from muster.values.base import Json, Model

API_ROOT = "/api/v1"
IDEMPOTENCY_KEY = "Idempotency-Key"
MAX_WAIT_SECONDS = 60
MAX_PAGE = 5000


class Unauthorized(MusterError):
    """The token is missing, or Kubernetes does not know it."""


class Forbidden(MusterError):
    """The token's user may not do this."""


class BadRequest(MusterError):
    """The request is malformed in something other than the job."""


class TooLarge(InvalidJob):
    """The request is over a size limit."""


class TooManyRequests(Unavailable):
    """The token's user is over a rate limit."""

    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


STATUS_CODES: dict[type[MusterError], int] = {
    BadRequest: 400,
    Unauthorized: 401,
    Forbidden: 403,
    JobNotFound: 404,
    JobConflict: 409,
    TooLarge: 413,
    InvalidJob: 422,
    TooManyRequests: 429,
    Unavailable: 503,
}
"""A class comes before its bases."""


def published_kind(error: MusterError) -> type[MusterError]:
    """The class by whose name callers know the error."""
    return next((kind for kind in STATUS_CODES if isinstance(error, kind)), MusterError)


class Problem(Model):
    """The body of every error."""

    error: str = Field(description="A CamelCase name, such as `InvalidJob`.")
    message: str


class SubmittedJob(JobStatus):
    """The status of a job that has just been submitted."""

    created: bool = Field(description="False for a repeated request, or if the job was active.")
    kind: Literal["Schedule", "JobFlow"] | None = Field(
        default=None, description="Set if it is no job, but starts jobs later."
    )


class SubmittedJobs(Model):
    """The jobs of one submission, with the warnings from reading it."""

    items: list[SubmittedJob]
    warnings: list[str] = Field(default_factory=list)


class TakenNumbers(Model):
    """Job numbers that no other request gets."""

    first: int


class JobPage(Model):
    """Jobs, without their timelines and results."""

    items: list[ListedJob]
    total: int = Field(description="How many jobs match, on all pages.")
    phases: dict[Phase, int] = Field(
        default_factory=dict, description="How many match every filter but `phase`, by phase."
    )
    next: str | None = Field(default=None, description="Pass as `cursor` for the next page.")


class LogPosition(Model):
    """A place in one container's log."""

    time: str = Field(pattern=r"^[0-9T:.Z+-]{20,40}$", description="Of the last line before it.")
    offset: int | None = Field(
        default=None, ge=0, description="Bytes before it that have this time. Default: all."
    )


class LogProgress(Model):
    """How far a reader has got in a job's logs."""

    uid: str | None = Field(default=None, description="Of the job's run.")
    positions: dict[str, LogPosition] = Field(
        default_factory=dict, description="For each run of each container."
    )


class LogFrame(LogProgress):
    """Some lines of a log, and the progress that they make. Empty ones show that it is alive."""

    text: str = ""
    attempt: int | None = Field(default=None, description="That all its lines are of.")
    end: bool = Field(default=False, description="A stream that stops without it was cut off.")


class QueueList(Model):
    """The queues that the caller may see."""

    items: list[QueueReport]


class NodeList(Model):
    """The cluster's nodes."""

    items: list[NodeReport]


class Readiness(Model):
    """Whether a replica can serve, and if not, why."""

    ready: bool
    problems: dict[str, str] = Field(default_factory=dict, description="By component.")


def skipped_objects(objects: list[Json]) -> list[str]:
    """The warning, if any, that a submission leaves out what is not a job."""
    counts = Counter(each["kind"] for each in objects)
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    return (
        [f"skipped {kinds}: `muster apply -f` creates objects that are not jobs"] if kinds else []
    )
