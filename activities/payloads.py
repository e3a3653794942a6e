"""Activities' arguments and results. Histories store them, so fields are only ever added."""

from typing import Literal

from pydantic import Field

from activities.scattered_indexes import ScatteredIndexes
from muster.models.status import JobStatus, Phase, PodResult
from muster.values.base import Json, Model
from scheduler.protocol import (
    Fate,
    Indexes,
    Mode,
    Owner,
    ResultIndex,
    Resumption,
    SchedulingRequest,
    Slots,
    Step,
    StopOrder,
)

EDITION = 1
"""Raise it in each release that changes which commands a job's workflow issues."""
VOUCHER_MEMO = "musterVoucher"
"""Who submitted the job, and with which request, signed by the replica that started it."""
JOB_ENDED = "JobEnded"
"""The type of the error, carrying a status, that says that the record is final or deleted."""
SUPERSEDED = "Superseded"
"""The type of the error that says that the record has a newer revision than a local step."""
OUT_OF_STEP = "OutOfStep"
"""The type of the error that says that the record is not as the workflow last left it."""
UNKNOWN_SERIAL = -1
"""Of a workflow that has found its job under way, and has yet to read where it stands."""


class Ticket(Model):
    """Proof that a workflow owns a job's name, with what was fixed for the job's whole life."""

    key: str
    uid: str
    mode: Mode
    search_attributes: bool = False
    edition: int = 0
    """Of the workflow's rules. A job keeps those that it began under, so its history replays."""
    serial: int | None = None
    """Of the last write that the workflow knows to be stored. None asks for no check."""
    writing: int | None = None
    """The revision of the next write, in a step that may find that it has made it already."""
    voucher: Json | None = None
    """Who submitted the job, for storing it again as it is by then. The memo's fits no change."""

    @property
    def legacy(self) -> bool:
        """Whether release 0.1 accepted the job."""
        return self.edition == 0


class QueueInput(Model):
    """The argument of `queue`: a new job, and the workflow that is to own it."""

    job: Json
    owner: Owner
    request: SchedulingRequest
    status: JobStatus
    voucher: Json | None = None
    takes_up: str | None = None
    """The UID of a record whose workflow is lost. No other job may come of this start."""
    again: bool = False
    """The job was accepted once and has its profile applied, but etcd has lost its record."""


class Queued(Model):
    """The result of `queue`: the job's record, and whether this workflow owns it."""

    ticket: Ticket
    status: JobStatus
    owned: bool = True
    """False if another workflow runs this job, and this one is to follow it."""
    job: Json | None = None
    """The job with its profile applied, if it names one."""
    offered: bool = False
    """The scheduler has offered room already, so the workflow need not wait for a signal."""
    slots: Slots | None = None
    """The record was created admitted, with these slots, so there is nothing to claim."""


class Report(Model):
    """What a workflow writes to its job's record: its request to the scheduler, and its status."""

    ticket: Ticket
    request: SchedulingRequest
    status: JobStatus
    release: Slots = Field(default_factory=dict)
    result_pages: ResultIndex | None = None
    pods_version: int = 0
    checkpoint: str | None = None


class Admitted(Model):
    """The result of `admit_gang`: the slots that the job now holds, if any."""

    slots: Slots | None = None
    """Every slot that the job now has. None if there was nothing to claim."""
    deleted: bool = False
    stored: bool = False
    """Whether the report was written."""


class Launch(Model):
    """One pod to create in a slot."""

    task: str
    index: int
    slot: int
    suffix: str = ""
    """Tells it from its index's other pods: `-a2` for its attempt, `-r1` after one earlier pod."""
    stable_name: bool | None = None
    """The pod's name lacks the suffix."""
    hook: Literal["pre", "post"] | None = None
    deferred: bool = False
    """Create it, but leave it unbound until the tasks that it depends on are ready."""
    avoid: str | None = None
    """The node on which its index last failed."""

    def pod_name(self, job: str) -> str:
        return self.unique_name(job).removesuffix(self.suffix if self.stable_name else "")

    def unique_name(self, job: str) -> str:
        """What the workflow calls the pod, so that news of an earlier one is never its own."""
        return f"{job}-{self.hook or f'{self.task}-{self.index}'}{self.suffix}"


class BindInput(Model):
    """The argument of `bind`: the pods to create or start."""

    ticket: Ticket
    job: Json
    round: int
    attempt: int
    launches: list[Launch]
    first: bool
    """The round's first pods. Later ones may reuse a slot whose node has changed since."""
    busy: Slots = Field(default_factory=dict)
    """The slots of the other pods that the workflow still follows."""
    revision: int | None = None
    """Of the workflow's request, so that a bind that runs late can tell."""
    variables: dict[str, str] | None = None
    """For every container, from how the workflow was started."""
    run_limit_at: float | None = None
    """When these pods reach the run limit, in a job that wants a warning before that."""


class Setback(Model):
    """Why pods did not start."""

    reason: str
    message: str
    permanent: bool = False
    launches: set[int] | None = None
    """Positions in the input. None is all of them."""
    nodes: list[str] = Field(default_factory=list)
    reproducible: bool = False
    """A dry run fails too, so another can tell when the cause has gone."""


class RehearsalInput(Model):
    """A job whose start is to be tried as a dry run."""

    ticket: Ticket
    job: Json


class Bound(Model):
    """The result of `bind`, with a setback if some pods could not start."""

    pods_version: int = 0
    setback: Setback | None = None
    resumed: bool = False
    """An earlier run started some of the pods, so their wake-ups may have come and gone."""


class PodObservation(Model):
    """What is known of a pod. The defaults are those of one that has just been created."""

    fate: Fate = Fate.PENDING
    alive: bool = True
    node: str | None = None
    ready: bool = False
    restarts: int = 0
    problem: str = ""
    exit_codes: dict[str, int] | None = None
    """By container, the first to fail first."""
    message: str | None = None
    disrupted: bool = False
    """It has ended, with Kubernetes' DisruptionTarget condition."""
    saving: bool = False
    """Its own containers have ended, and its artifacts are being saved."""
    held_to_save: bool = False
    """That can outlast an outage of the archive. Pods of earlier releases cannot."""

    def without_message(self) -> "PodObservation":
        return self.model_copy(update={"message": None}) if self.message else self


class MonitorInput(Model):
    """The argument of `monitor`: what the workflow last knew of its pods."""

    ticket: Ticket
    round: int
    pods: dict[str, PodObservation]
    pods_version: int
    thorough: bool = False
    """Ask the API server, and not the watch-fed view."""


class Seen(Model):
    """The result of `monitor`: changes to the job's pods, and the scheduler's orders."""

    changes: dict[str, PodObservation] = Field(default_factory=dict)
    size: int = 0
    """About how many bytes the changes take."""
    more: bool = False
    """The changes were cut short to keep the result small."""
    lingering: int = 0
    """Pods of this round or earlier that are alive, or are about to vanish."""
    dead_nodes: list[str] = Field(default_factory=list)
    active: Slots = Field(default_factory=dict)
    draining: Slots = Field(default_factory=dict)
    offered: bool = False
    stopping: bool = False
    order: StopOrder | None = None
    deleted: bool = False
    unsaved: str | None = None
    """The round's first pod that went without the last save of its artifacts."""
    first_failed: str | None = None
    """If several of the changes are failures."""
    bad_nodes: list[str] | None = None
    """Those that are set aside for the job, or on trial."""
    slots_on: dict[str, Slots] | None = None
    """Its slots on each node on which its pods have failed."""
    room_elsewhere: list[str] | None = None
    """The tasks of those slots for whose pods another node has room now."""


class PreemptInput(Model):
    """The argument of `preempt`: the pods to stop."""

    report: Report
    pods: list[str] | None = None
    """None stops the whole round."""
    keep_ended: bool = True
    """Leave pods that have ended, for their logs."""


class ResultsInput(Model):
    """The argument of `store_results`: one page."""

    ticket: Ticket
    number: int
    rows: list[PodResult]


class LogInput(Model):
    """The argument of `read_log_tail`: the container whose log to read."""

    ticket: Ticket
    pod: str
    container: str | None = None


class FollowInput(Model):
    """The argument of `follow`: a job that another workflow runs, and its last known status."""

    ticket: Ticket
    known: JobStatus


class Dependency(Model):
    """The state of a job that another one waits for."""

    progress: str
    uid: str | None = None
    phase: Phase | None = None
    started: bool = False
    exit_code: int | None = None
    resumption: Resumption | None = None
    """Of a sweep that failed or was cancelled."""


class DependencyInput(Model):
    """The argument of `read_dependencies`: the jobs to look up."""

    ticket: Ticket
    jobs: list[str]


class Dependencies(Model):
    """The result of `read_dependencies`: the jobs' states, and any circle of waiting jobs."""

    jobs: dict[str, Dependency]
    cycle: list[str] = Field(default_factory=list)
    """Jobs that wait only for each other, this one included."""


class ModifyInput(Model):
    """The argument of `modify`: the changed job."""

    report: Report
    job: Json


class TaskCheckpoint(Model):
    """Where each index of a task stood."""

    succeeded: ScatteredIndexes = Field(default_factory=set)
    failed: ScatteredIndexes = Field(default_factory=set)
    active: Indexes = Field(default_factory=set)
    """Those with a pod that the workflow was following."""
    unstored: Indexes = Field(default_factory=set)
    """Those of `listed` whose results are on no page yet."""
    listed: Indexes = Field(default_factory=set)
    """Those with a result that the workflow was holding."""
    launches: dict[int, Indexes] = Field(default_factory=dict)
    """By how many pods they have had in this round."""


class Checkpoint(Model):
    """What a record keeps of its workflow's state."""

    state: Json = Field(default_factory=dict)
    tasks: dict[str, TaskCheckpoint] | None = None


class RecheckInput(Model):
    """The argument of `recheck`: all that the workflow believes."""

    report: Report
    job: Json
    cluster_restored: bool


class ResumeInput(Model):
    """The argument of `resume`: the workflow, and what it knew."""

    ticket: Ticket
    owner: Owner
    job: Json
    checkpoint: str
    may_store_again: bool
    cluster_restored: bool
    stopped_round: int = 0
    """The last round whose pods it has begun to stop."""


class FoundPod(Model):
    """A pod that a resuming workflow is to follow."""

    launch: Launch
    number: int
    """Which of its index's pods in the round it is, from 1."""
    since: float
    restarts: int = 0
    stopping: bool = False


class Recorded(Model):
    """Where a job stands, by its record and its pods."""

    job: Json | None = None
    """Its spec, if that is not the workflow's."""
    status: JobStatus
    request: SchedulingRequest
    behind: bool
    """The record has lost writes that the workflow made."""
    stop_lost: bool = False
    """One of those stopped the record's round, so an exit with 0 need not be a success."""
    checkpoint: Checkpoint
    claimed: bool
    slots: Slots
    pods: list[FoundPod]
    results: list[PodResult]
    result_pages: ResultIndex
    pods_version: int


class Resumed(Model):
    """The result of `resume`."""

    recorded: str | None = None
    """A packed `Recorded`. None if a restore of etcd has taken the record."""
    uid: str = ""
    """The record's, which is not the ticket's if the job has been stored again since."""


class Notice(Model):
    """The argument of `notify`, and the body that is posted to the webhook."""

    event: Literal["start", "end"]
    recipient: str | None = None
    status: JobStatus


class AdoptedStepInput(Model):
    """The argument of the `PodGang` workflow, and of each of its activities."""

    ticket: Ticket
    pods_version: int = 0


class Progress(Model):
    """The result of an adopted gang's step: its status, and which step is due next or when."""

    status: JobStatus
    step: Step | None = None
    """What is due now."""
    again_at: float | None = None
    """When time alone makes another look worth while."""


def job_of(argument: object) -> str | None:
    """The key of the job that an activity's argument is about."""
    if isinstance(argument, QueueInput | Notice):
        return f"{argument.status.namespace}/{argument.status.name}"
    ticket = getattr(getattr(argument, "report", argument), "ticket", None)
    return ticket.key if isinstance(ticket, Ticket) else None
