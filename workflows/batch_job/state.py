"""Everything that a job's workflow remembers. It is carried whole through continue-as-new."""

from typing import Literal

from pydantic import Field

from activities.payloads import Dependency, Launch, PodObservation, Ticket
from muster.models.policies import Action, Event
from muster.models.status import Failure, JobStatus, Phase, PodResult
from muster.values.base import Model
from scheduler.protocol import Indexes, Slots


class Outcome(Model):
    """How a round ends, and so the phase that the job enters once its pods have stopped."""

    phase: Phase
    reason: str
    message: str
    pause: float = 0.0
    """Seconds before it may be admitted again."""
    blames_pod: bool = False
    used_retry: bool = False


class PodRun(Model):
    """One pod that the workflow has launched, and the last that was seen of it."""

    launch: Launch
    since: float
    seen: PodObservation = Field(default_factory=PodObservation)
    stopping: bool = False
    """Its end no longer counts: its index runs again once it has gone."""


class TaskProgress(Model):
    """The indexes of one task that have ended, and the retries of the others."""

    succeeded: Indexes = Field(default_factory=set)
    failed: Indexes = Field(default_factory=set)
    retries: dict[int, int] = Field(default_factory=dict)
    """For unfinished indexes, where each has retries of its own."""
    launches: dict[int, int] = Field(default_factory=dict)
    """How many pods each index has had in this round."""
    not_before: dict[int, float] = Field(default_factory=dict)


class DelayedAction(Model):
    """A policy with a timeout, waiting for it to pass."""

    action: Action
    event: Event
    due: float
    run: PodRun


class Round(Model):
    """One admission of the gang, from its claim until its pods are gone."""

    slots: Slots = Field(default_factory=dict)
    pods: dict[str, PodRun] = Field(default_factory=dict)
    delayed: list[DelayedAction] = Field(default_factory=list)
    launched: bool = False
    prepared: bool = False
    """The preExec pod has succeeded."""
    running: bool = False
    clock_started_at: float | None = None
    restarts: int = 0


class Tally(Model):
    """What outlasts a round."""

    tasks: dict[str, TaskProgress] = Field(default_factory=dict)
    retries: int = 0
    requeues: int = 0
    setbacks: int = 0
    """Failures to start in a row that were not the job's fault. They lengthen its pause."""
    obstructed: bool = False
    """A dry run of its start fails, so it asks for no room until one gets through."""
    avoid: list[str] = Field(default_factory=list)
    not_before: float = 0.0
    failure: Failure | None = None
    results: list[PodResult] = Field(default_factory=list)
    results_omitted: int = 0

    def forget_round(self) -> None:
        for progress in self.tasks.values():
            progress.launches, progress.not_before = {}, {}


class WorkflowState(Model):
    """The state of one `BatchJob` workflow."""

    status: JobStatus
    ticket: Ticket | None = None
    step: Literal["waiting", "running", "stopping", "finished"] = "waiting"
    generation: int = 0
    """How often the workflow has continued as new."""
    round_number: int = 1
    round: Round = Field(default_factory=Round)
    tally: Tally = Field(default_factory=Tally)
    outcome: Outcome | None = None
    ending: Outcome | None = None
    """How the gang ended, kept while the postExec pod runs."""
    ending_at: float | None = None
    pods_version: int = 0

    recheck_asked: bool = False
    cluster_restored: bool = False

    held: bool = False
    held_at: int | None = None
    """The ticket's serial when its user last changed `held`. Until that rises, it is not stored."""
    cancelled: str | None = None
    requeue_asked: bool = False
    dependencies_met: bool = False
    dependencies: dict[str, Dependency] = Field(default_factory=dict)
    eligible_since: float | None = None
    eligible_seconds: float = 0.0
    preempted_at: float | None = None
    preempted_seconds: float = 0.0
