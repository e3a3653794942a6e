"""What a job does when something happens to its pods."""

from enum import StrEnum

from pydantic import Field, field_validator

from muster.values.base import Spec
from muster.values.duration import Duration
from muster.values.scalars import Integer, Positive, Text


class Event(StrEnum):
    """Something that happens to a job's pods, which a policy can answer."""

    ANY = "*"
    POD_FAILED = "PodFailed"
    POD_EVICTED = "PodEvicted"
    POD_PENDING = "PodPending"
    UNKNOWN = "Unknown"
    TASK_COMPLETED = "TaskCompleted"
    TASK_FAILED = "TaskFailed"


class Action(StrEnum):
    """What a policy does about an event."""

    RESTART_JOB = "RestartJob"
    RESTART_TASK = "RestartTask"
    RESTART_POD = "RestartPod"
    COMPLETE_JOB = "CompleteJob"
    TERMINATE_JOB = "TerminateJob"
    ABORT_JOB = "AbortJob"
    RESUME_JOB = "ResumeJob"
    REPLACE_POD = "ReplacePod"
    """Like RestartPod, but uses no retry."""
    CONTINUE = "Continue"
    """Leave the pod failed and judge the job when the others have ended."""


class Policy(Spec):
    """Matches on `event`, `events`, or exit codes. Task policies win, then the first match."""

    action: Action
    event: Event | None = None
    events: list[Event] | None = None
    exit_code: Integer | None = None
    exit_codes: list[Integer] | None = None
    exit_codes_except: list[Integer] | None = Field(
        default=None, description="Matches every non-zero exit code but these."
    )
    container: str | None = Field(
        default=None, description="Look only at this container's exit code."
    )
    timeout: Duration | None = Field(
        default=None, description="Act only after this long, if the pod is still in that state."
    )

    @field_validator("events", mode="before")
    @classmethod
    def _one_or_many(cls, events: object) -> object:
        """Volcano's own guide writes `events: PodFailed`."""
        return [events] if isinstance(events, str) else events


class SuccessRule(Spec):
    """Met once `count` of these indexes of a task have succeeded."""

    indexes: Text = Field(description="Such as `0,4-7`.")
    count: Positive | None = Field(default=None, description="Default: all of them.")
