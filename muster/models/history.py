"""What the archive tells of jobs: past runs, their pods, and what they used."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from muster.models.status import JobStatus
from muster.values.base import Model

MAX_HISTORY_PAGE = 500


class ListedJob(JobStatus):
    """A status, with what a list shows beside it."""

    resources: dict[str, str] | None = Field(
        default=None, description="What its pods request, when all that may run at once do."
    )
    nodes: list[str] | None = Field(default=None, description="In history: where its pods ran.")


class HistoryPage(Model):
    """Finished runs, the latest to end first."""

    items: list[ListedJob]
    next: str | None = Field(
        default=None, description="Pass as `cursor`. A page of a search may be short, or empty."
    )


class PodSummary(Model):
    """One pod that a job has or had on a node."""

    name: str
    uid: str
    attempt: int
    task: str
    index: int
    rank: int | None = None
    node: str
    containers: list[str]
    state: str = Field(description="Pending, Running, Succeeded, Failed, Preempted or Stopped.")
    exit_code: int | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


class PodPage(Model):
    """A job's pods, by attempt, task and index."""

    items: list[PodSummary]
    total: int
    next: int | None = Field(default=None, description="Pass as `offset` for the next page.")


class UsageKey(StrEnum):
    """What usage is summed by."""

    QUEUE = "queue"
    USER = "user"
    NAMESPACE = "namespace"
    GROUP = "group"
    PROJECT = "project"


class UsageRow(Model):
    """What one queue, user, namespace, group or project used. Hours are of requests."""

    name: str = Field(description="Empty for jobs that have no group or project.")
    start: datetime | None = Field(default=None, description="With `step`: of its hour or day.")
    jobs: int = Field(description="How many ended. Waits and preemptions are theirs.")
    cpu_hours: float
    memory_gib_hours: float
    gpu_hours: float
    mean_wait_seconds: float = Field(description="A job's time in the queue, requeues included.")
    preemptions: int
    lost_cpu_hours: float = Field(description="The part that pods used which were then preempted.")
    lost_memory_gib_hours: float
    lost_gpu_hours: float


class UsageReport(Model):
    """Usage in a span of time, to the minute."""

    items: list[UsageRow]
