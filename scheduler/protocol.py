"""What workflows and the scheduler tell each other. Light enough for workflow code to import."""

from enum import StrEnum
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from muster.values.base import Model
from muster.values.ranges import format_ranges, parse_ranges

WAKE_SIGNAL = "wake"
EVICTION_REASONS = ("Preempted", "Reclaimed", "OutranEstimate")
WRITE_REFUSED = "WriteRefused"
"""The reason of a job for which a write does not get through, as behind a dead webhook."""
RECORD_TOO_LARGE = "RecordTooLarge"
ABANDONED = "Abandoned"
"""The reason of a job that is cleared without its workflow."""
WAITING = "Queued", "Waiting for the scheduler. `muster status` gives the live reason."
"""The stored reason and message that the API replaces with the core's."""
ADMITTED = "Admitted", "Its pods are starting."

Indexes = Annotated[
    set[int],
    BeforeValidator(lambda value: parse_ranges(value) if isinstance(value, str) else value),
    PlainSerializer(format_ranges),
]
Slots = dict[str, Indexes]
"""Slot numbers by task."""


class Mode(StrEnum):
    """Which scheduler places a job's pods: Muster's own, kube-scheduler or Volcano."""

    MUSTER = "muster"
    NATIVE = "native"
    VOLCANO = "volcano"


class Resumption(StrEnum):
    """What `rerun --failed` has made of a sweep that did not succeed."""

    SUCCEEDED = "Succeeded"
    POSSIBLE = "Possible"
    """The sweep, or a rerun of it, has not yet expired or been deleted."""
    NONE = "None"


RESUMED = "+"
"""After a sweep's key in a request's `awaits`, it stands for that sweep's `Resumption`."""


class Fate(StrEnum):
    """The state of a pod, as far as its job cares."""

    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    EVICTED = "Evicted"
    """Deleted or disrupted, whatever its exit code: a pod may answer SIGTERM with 0."""
    REJECTED = "Rejected"
    """Its kubelet would not start it."""


class Owner(Model):
    """The workflow that runs a job."""

    namespace: str
    workflow_id: str
    run_id: str
    """The run that created the PodGroup."""
    first_run_id: str
    """The same through continue-as-new, and different when the id is started again."""


class TaskDemand(Model):
    """The slots that a task wants, and how many of them it must have to run."""

    slots: Indexes
    minimum: int


class SchedulingRequest(Model):
    """What a job asks of the scheduler. Only its workflow writes this."""

    revision: int = 0
    """Rises with the workflow's history, so that a late write cannot undo a newer one."""
    serial: int = 0
    """Counts the workflow's writes, so that it can tell if it has missed one. 0 in release 0.1."""
    round: int = 1
    """Rises with every requeue. Pods and grants belong to one round."""
    submitted_at: float
    eligible: bool = True
    demand: dict[str, TaskDemand] | None = None
    """None is the whole job."""
    minimum: int | None = None
    avoid: list[str] = Field(default_factory=list)
    setbacks: int = 0
    """Failures to start in a row, whose cause is not known to have gone."""
    preemptions: int = 0
    preempted_seconds: float = 0.0
    awaits: dict[str, str] = Field(default_factory=dict)
    """The jobs that it depends on, each with the progress that the workflow last saw."""
    outlasted: dict[str, str] = Field(default_factory=dict)
    """Those of them that have ended, each with the start of its UID: the name may run again."""
    provisional: bool = False
    """The record was created with its grant, and its workflow has written nothing since."""


class ResultIndex(Model):
    """Which pages hold a job's results, when they are too many for its status."""

    pages: int = 0
    first_page: dict[str, int] = Field(default_factory=dict)
    """By task. Its rows on earlier pages are void, because it has restarted since."""


class StopOrder(Model):
    """Why slots are being taken away."""

    reason: str
    message: str


class Wake(Model):
    """A hint that something changed. It may be lost, repeated or late."""

    pods_version: int = 0
    recheck: bool = False
    """Temporal or etcd may have been restored, so the workflow is to test its whole state."""
    cluster_restored: bool = False


class Step(StrEnum):
    """The activities that serve a gang of other controllers' pods."""

    MONITOR = "monitor_adopted"
    ADMIT = "admit_adopted"
    BIND = "bind_adopted"
    PREEMPT = "preempt_adopted"
