"""A job's status, the same through Temporal, HTTP and the CLI."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from itertools import chain

from pydantic import Field

from muster.values.base import Model
from muster.values.duration import Duration


class Phase(StrEnum):
    """The stage of its life that a job is in."""

    HELD = "Held"
    QUEUED = "Queued"
    ADMITTED = "Admitted"
    RUNNING = "Running"
    STOPPING = "Stopping"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"

    @property
    def final(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED)


class Failure(Model):
    """The pod that failed the job, or that caused its latest retry."""

    pod: str
    container: str | None = None
    node: str | None = None
    exit_code: int | None = None
    reason: str = ""
    message: str = ""
    log_tail: str = ""


class PodResult(Model):
    """How one index of a task ended."""

    task: str
    index: int
    pod: str
    succeeded: bool
    exit_code: int | None = None
    message: str | None = Field(default=None, description="Its termination message.")


class Counts(Model):
    """How many pods a job has, in all and by state."""

    total: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class Transition(Model):
    """One entry in a job's timeline."""

    time: datetime
    phase: Phase
    reason: str
    message: str


class JobStatus(Model):
    """Where a job stands, and what has come of it so far."""

    name: str
    namespace: str
    phase: Phase
    attempts: int = Field(default=0, description="How often the gang has been admitted.")
    reason: str = ""
    message: str = ""
    queue: str | None = None
    priority: int | None = None
    run_limit: Duration | None = Field(
        default=None, description="Its own, or the one that its queue or namespace gave it."
    )
    mode: str | None = Field(default=None, description="`muster`, `native` or `volcano`.")
    workflow_id: str | None = None
    run_id: str | None = Field(default=None, description="The workflow's run that ended the job.")
    uid: str | None = Field(default=None, description="Tells this run of the name from others.")
    number: int | None = Field(default=None, description="Of a job from `bsub` or `sbatch`.")
    title: str | None = Field(default=None, description="Its name in its script.")
    sweep: str | None = Field(default=None, description="The sweep that it is, or resumes.")
    submitter: str | None = Field(
        default=None,
        description="A Kubernetes user, else `temporal:NAMESPACE` or `namespace:NAMESPACE`.",
    )
    retries: int = Field(default=0, description="Retries used, out of maxRetry.")
    preemptions: int = 0
    pods: Counts = Field(default_factory=Counts)
    scheduled_time: str | None = Field(
        default=None, description="What its pods get as MUSTER_SCHEDULED_TIME."
    )
    submitted_at: datetime | None = None
    started_at: datetime | None = Field(default=None, description="When it first ran.")
    finished_at: datetime | None = None
    failure: Failure | None = None
    results: list[PodResult] = Field(
        default_factory=list, description="Ended pods. If not all fit, failures are kept first."
    )
    results_omitted: int = Field(
        default=0, description="Ended pods that `results` lacks. A job's result pages have them."
    )
    failed_indexes: str | None = Field(default=None, description="Such as `3,17-19`.")
    warnings: list[str] = Field(default_factory=list)
    timeline: list[Transition] = Field(default_factory=list, description="The latest changes.")


class ResultQuery(Model):
    """The argument of `job_results`, the activity that gives a caller one page of results."""

    namespace: str
    name: str
    uid: str | None = Field(default=None, description="Refuse any other run of the name.")
    page: int = Field(default=0, ge=0)
    compressed: bool = Field(default=False, description="Answer with zlib, in base64.")


class ResultPage(Model):
    """Some of a job's results, in the order in which the pods ended."""

    items: list[PodResult]
    total: int = Field(description="How many pods have ended, on all pages.")
    next: int | None = Field(default=None, description="Pass as `page` for the next one.")


RESULTS_CUT = "results: not all are here"
"""How the warning begins that a final status with `resultsOmitted` carries."""


def with_results(status: JobStatus, rows: Iterable[PodResult]) -> JobStatus:
    """The status with the rows of its result pages. Of two for one index, the later counts."""
    # A row whose pod had gone when its workflow was restored lacks the details.
    in_order = sorted(chain(rows, status.results), key=lambda row: bool(row.pod))
    by_index = {(row.task, row.index): row for row in in_order}
    omitted = max(len(status.results) + status.results_omitted - len(by_index), 0)
    warnings = [text for text in status.warnings if omitted or not text.startswith(RESULTS_CUT)]
    results = [by_index[key] for key in sorted(by_index)]
    return status.model_copy(
        update={"results": results, "results_omitted": omitted, "warnings": warnings}
    )
