"""Everything that a job's workflow remembers. It is carried whole through continue-as-new."""

from typing import Literal

from pydantic import Field

from activities.payloads import Dependency, Launch, PodObservation, Ticket
from muster.models.job import Job
from muster.models.policies import Action, Event
from muster.models.status import Failure, JobStatus, Phase, PodResult
from muster.values.base import Model
from scheduler.protocol import EVICTION_REASONS, Fate, Indexes, ResultIndex, Slots


class Outcome(Model):
    """How a round ends, and so the phase that the job enters once its pods have stopped."""

    phase: Phase
    reason: str
    message: str
    pause: float = 0.0
    """Seconds before it may be admitted again."""
    blames_pod: bool = False
    used_retry: bool = False
    failed_pod: Launch | None = None
    """The pod whose index failed with the job, and runs again if a node is to blame after all."""


class PodRun(Model):
    """One pod that the workflow has launched, and the last that was seen of it."""

    launch: Launch
    since: float
    seen: PodObservation = Field(default_factory=PodObservation)
    stopping: bool = False
    """It is being deleted, so its exit is ignored. Its index runs again once it has gone."""

    @property
    def exit_code(self) -> int | None:
        return next(iter((self.seen.exit_codes or {}).values()), None)

    @property
    def preempted_for(self) -> str | None:
        """The reason, if the job's scheduler took its room."""
        cause = self.seen.problem.partition(":")[0]
        return cause if cause in EVICTION_REASONS else None

    def crashed(self, job: Job, event: Event) -> bool:
        """Whether the event is its own failure. A lost independent pod raises the same one."""
        lost = job.independent_pods and self.seen.fate is Fate.EVICTED
        return event is Event.POD_FAILED and not lost

    def result(self, job: Job, succeeded: bool) -> PodResult:
        return PodResult(
            task=self.launch.task,
            index=self.launch.index,
            pod=self.launch.pod_name(job.name),
            succeeded=succeeded,
            exit_code=self.exit_code,
            message=self.seen.message,
        )

    def failure(self, job: Job) -> Failure:
        return Failure(
            pod=self.launch.pod_name(job.name),
            container=next(iter(self.seen.exit_codes or ()), None),
            node=self.seen.node,
            exit_code=self.exit_code,
            reason=self.seen.problem,
            message=self.seen.message or "",
        )

    def describe(self, job: Job, event: Event) -> str:
        """The event that it raised, in a sentence."""
        pod, task, problem = self.launch.pod_name(job.name), self.launch.task, self.seen.problem
        ending = "failed" if self.exit_code is None else f"exited with code {self.exit_code}"
        if self.seen.fate is Fate.EVICTED:
            ending = "was lost"
        if event is Event.TASK_COMPLETED:
            return f"Task {task} completed."
        if event is Event.TASK_FAILED:
            return f"Task {task} failed: pod {pod} {ending}."
        if event is Event.POD_PENDING:
            ending = "stayed pending too long"
        return f"Pod {pod} {ending}{f' ({problem})' if problem not in ('', 'Error') else ''}."


class TaskProgress(Model):
    """The indexes of one task that have ended, and the retries of the others."""

    succeeded: Indexes = Field(default_factory=set)
    failed: Indexes = Field(default_factory=set)
    retries: dict[int, int] = Field(default_factory=dict)
    """For unfinished indexes, where each has retries of its own."""
    launches: dict[int, int] = Field(default_factory=dict)
    """How many pods each index has had in this round."""
    not_before: dict[int, float] = Field(default_factory=dict)
    requeues: dict[int, int] = Field(default_factory=dict)
    streaks: dict[int, int] = Field(default_factory=dict)
    """How often in a row each index has run again. That lengthens its pause."""
    last_failed: PodRun | None = None
    """The latest pod whose index failed for good."""

    failures: dict[int, int] = Field(default_factory=dict)
    """By child Job: the failed pods that count against `backoffLimit`."""
    child_streaks: dict[int, int] = Field(default_factory=dict)
    """By child Job: the pods that have failed since one succeeded."""
    drained: Indexes = Field(default_factory=set)
    """The child Jobs of a work queue in which a pod has succeeded."""
    backing_off: dict[int, PodResult] = Field(default_factory=dict)
    """How the indexes of a work queue that wait for a new pod end if they get none."""


class DelayedAction(Model):
    """A policy with a timeout, waiting for it to pass."""

    action: Action
    event: Event
    due: float
    run: PodRun


Charged = Literal["job", "index", "backoffLimit", "nobody"]


class NodeFailure(Model):
    """A pod that failed on a node, and whose retries that was counted against."""

    task: str
    index: int
    node: str
    charged: Charged | None = None
    ended: bool = False
    """Its index does not run again."""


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
    """Of all the round's pods, ended or not. Only a legacy job counts them so."""
    regroup_by: float | None = None
    """It has given a slot up for one on another node, and must have its minimum again by then."""


class Tally(Model):
    """A job's finished indexes, retries and failures, which are kept from one round to the next."""

    tasks: dict[str, TaskProgress] = Field(default_factory=dict)
    retries: int = 0
    requeues: int = 0
    pre_exec_requeues: int = 0
    setbacks: int = 0
    """Failures to start in a row that were not the job's fault. They lengthen its pause."""
    obstructed: bool = False
    """A dry run of its start fails, so it asks for no room until one gets through."""
    streak: int = 0
    """Requeues in quick succession that used no retry. They lengthen its pause too."""
    active_since: float | None = None
    """When independent pods were first created, or first after a hold."""
    avoid: list[str] = Field(default_factory=list)
    node_failures: list[NodeFailure] = Field(default_factory=list)
    refunds: int = 0
    """Failures that cost no retry, as their node was bad."""
    not_before: float = 0.0
    failure: Failure | None = None
    results: list[PodResult] = Field(default_factory=list)
    """Those that the status shows."""
    unstored: list[PodResult] = Field(default_factory=list)
    """The results that are on no page yet."""
    result_pages: ResultIndex = Field(default_factory=ResultIndex)
    pages_refused: bool = False
    page_resets: int = 0
    """How often a restart has voided the pages, whose numbers are then used again."""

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
    cancelled_elements: Indexes = Field(default_factory=set)
    """Those that its user has cancelled, until they are dealt with."""
    requeue_asked: bool = False
    dependencies_met: bool = False
    dependencies: dict[str, Dependency] = Field(default_factory=dict)
    eligible_since: float | None = None
    eligible_seconds: float = 0.0
    preempted_at: float | None = None
    preempted_seconds: float = 0.0
