"""A job as it is stored: versioned `muster.sh/` annotations on its PodGroup."""

from dataclasses import dataclass, replace
from functools import cached_property

from pydantic import Field

from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from muster.values.base import Json, Model
from scheduler.compression import pack, unpack
from scheduler.core import Gang, gang_of
from scheduler.core.model.scale_up import ScaleUp
from scheduler.kube.client import key_of, version_of
from scheduler.protocol import Mode, Owner, ResultIndex, SchedulingRequest
from scheduler.records.allocation import Allocation
from scheduler.records.fence import Fence, read_fence
from scheduler.records.origin import Receipts, namespace_submitter
from scheduler.records.pods import JOB_LABEL, ORPHANED, JobPod
from scheduler.records.scale_up import read_scale_up

FORMAT_VERSION = "1"
FORMAT = "muster.sh/format"
OWNER = "muster.sh/owner"
SPEC_HASH = "muster.sh/spec-hash"
VETTED = "muster.sh/vetted"
MODE = "muster.sh/mode"
GANG = "muster.sh/gang"
REQUEST = "muster.sh/request"
ALLOCATION = "muster.sh/allocation"
APPLIED = "muster.sh/applied"
STATUS = "muster.sh/status"
TTL = "muster.sh/ttl-seconds"
ADOPTION = "muster.sh/adoption"
SUBMITTER = "muster.sh/submitter"
RECEIPTS = "muster.sh/receipts"
RESULTS = "muster.sh/results"
EXPIRING_CLAIMS = "muster.sh/expiring-claims"
"""The volume claims that go with the job, because it has set its own TTL."""
JOB_SPEC = "muster.sh/job-spec"
CHECKPOINT = "muster.sh/checkpoint"
"""With the spec, what a workflow needs to go on from the record. Both are parsed only then."""
STRANDED = "muster.sh/stranded"
SCALE_UP = "muster.sh/scale-up"
DIRECT_START = "muster.sh/direct-start"
FINALIZER = "muster.sh/job"
"""Keeps an unfinished job's name locked and its room charged until its pods are gone."""
_SECONDS_TO_READ_PAGES = 120
"""A caller fetches pages of results only once the job has ended."""


def is_job(pod_group: Json) -> bool:
    """Any one of Muster's marks will do: a record that has lost the others is damaged, not gone."""
    metadata = pod_group["metadata"]
    annotations, labels = metadata.get("annotations") or {}, metadata.get("labels") or {}
    locked = FINALIZER in metadata.get("finalizers", ()) and JOB_LABEL in labels
    return FORMAT in annotations or OWNER in annotations or locked


class Adoption(Model):
    """What only the record of other controllers' pods has."""

    borrowed: bool = False
    """The PodGroup is someone else's, so Muster never deletes it."""
    lsf: bool = False
    """Its pods or their owner use LSF's annotations."""
    seats: dict[str, str] = Field(default_factory=dict)
    """While a bind is under way: by `task/slot`, the `seat_id` of the only pod that may take it."""
    seated_at: float = 0.0
    seen_pods: int = 0
    """The view of pods that the record rests on. A replica that is behind it must wait."""
    succeeded: int = 0
    """Members that have succeeded count towards the minimum, even once they are deleted."""
    setbacks: int = 0
    not_before: float = 0.0
    empty_since: float | None = None
    expected: dict[str, int] | None = None
    """By task, how many pods it had before an eviction, until they are replaced."""
    expected_until: float | None = None


class JobRecord:
    """One version of a PodGroup. Annotations are parsed on first use."""

    def __init__(self, pod_group: Json) -> None:
        metadata = pod_group["metadata"]
        self.raw = pod_group
        self.key = key_of(pod_group)
        self.version = version_of(pod_group)
        self.namespace: str = metadata["namespace"]
        self.name: str = metadata["name"]
        self.uid: str = metadata["uid"]
        self.annotations: dict[str, str] = metadata["annotations"]
        self.deleting = "deletionTimestamp" in metadata
        self.mode = Mode(self.annotations[MODE])
        self.applied = int(self.annotations.get(APPLIED, 0))
        self.adopted = ADOPTION in self.annotations
        self.stranded = self.annotations.get(STRANDED, "")
        """Why no workflow serves the job, if the leader has found that none does."""
        self.fault: str | None = None
        """Which annotations cannot be read, and why. Nothing may act on such a record."""

    @cached_property
    def owner(self) -> Owner:
        return Owner.model_validate_json(self.annotations[OWNER])

    @cached_property
    def gang(self) -> Job:
        """The job cut down to what scheduling needs, with the pods' real shapes."""
        return Job.model_validate_json(unpack(self.annotations[GANG]))

    @cached_property
    def core_gang(self) -> Gang:
        gang = gang_of(self.gang, self.submitter)
        # Until its marks are added, it may be a sweep, whose running elements must not yield.
        return replace(gang, in_turn=True) if self.lacks_spec else gang

    @property
    def lacks_spec(self) -> bool:
        """Release 0.1 stored neither the spec nor the gang's marks. `recheck` adds them."""
        return JOB_SPEC not in self.annotations and not self.adopted

    @property
    def in_turn(self) -> bool:
        """As `Gang.in_turn`, in any mode: its pods are separate pieces of work."""
        return "muster.sh/in-turn" in (self.gang.annotations or {})

    def reuse_gang(self, earlier: "JobRecord") -> None:
        """The gang is the dearest part to parse, and seldom changes."""
        same_gang = earlier.annotations[GANG] == self.annotations[GANG]
        if same_gang and (earlier.submitter, earlier.lacks_spec) == (
            self.submitter,
            self.lacks_spec,
        ):
            parsed = vars(earlier)
            vars(self).update(
                {name: parsed[name] for name in parsed.keys() & {"gang", "core_gang"}}
            )

    @cached_property
    def request(self) -> SchedulingRequest:
        return SchedulingRequest.model_validate_json(unpack(self.annotations[REQUEST]))

    @cached_property
    def allocation(self) -> Allocation:
        return Allocation.model_validate_json(unpack(self.annotations.get(ALLOCATION, "{}")))

    @cached_property
    def status(self) -> JobStatus:
        status = JobStatus.model_validate_json(unpack(self.annotations[STATUS]))
        # Whatever a workflow reports, it cannot change these.
        status.uid, status.submitter = self.uid or None, self.annotations.get(SUBMITTER)
        return status

    @property
    def submitter(self) -> str:
        """Whom the job is charged to. The first release stored nobody."""
        return self.annotations.get(SUBMITTER) or namespace_submitter(self.namespace)

    @cached_property
    def receipts(self) -> Receipts:
        return Receipts.model_validate_json(unpack(self.annotations.get(RECEIPTS, "{}")))

    @cached_property
    def results(self) -> ResultIndex:
        return ResultIndex.model_validate_json(unpack(self.annotations.get(RESULTS, "{}")))

    @cached_property
    def adoption(self) -> Adoption:
        return Adoption.model_validate_json(unpack(self.annotations.get(ADOPTION, "{}")))

    @cached_property
    def scale_up(self) -> ScaleUp | None:
        return read_scale_up(self.annotations.get(SCALE_UP, ""))

    @property
    def direct_start(self) -> Fence:
        return read_fence(self.annotations.get(DIRECT_START, ""))

    @property
    def conditions(self) -> list[Json]:
        """Of the PodGroup's own status, where others may write anything."""
        found = (self.raw.get("status") or {}).get("conditions")
        return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []

    def owns(self, pod: JobPod) -> bool:
        """For a pod of this name's job, which may be an earlier job's."""
        if pod.group_uid == ORPHANED:
            return self.deleting and not self.adopted
        return self.adopted if pod.adopted else pod.group_uid == self.uid

    @property
    def vetted(self) -> list[str]:
        """Hashes of the specs that pods may be made from, the newest first."""
        return self.annotations.get(VETTED, self.annotations[SPEC_HASH]).split(",")

    @property
    def finished(self) -> bool:
        return self.status.phase.final

    @property
    def ended_pods(self) -> int:
        """How many results it has in all. Those of other controllers' pods are not kept."""
        return 0 if self.adopted else self.status.pods.succeeded + self.status.pods.failed

    @property
    def expires_at(self) -> float | None:
        if not self.status.finished_at or self.adoption.borrowed or self.fault:
            return None
        least = _SECONDS_TO_READ_PAGES if self.results.pages else 0
        return self.status.finished_at.timestamp() + max(int(self.annotations[TTL]), least)

    @property
    def progress(self) -> str:
        """Changes exactly when a dependency on this job could."""
        status = self.status
        return status.phase if self.finished else "Started" if status.started_at else "Waiting"

    @property
    def basis(self) -> tuple[object, ...]:
        """Everything that a scheduling decision about this job rests on."""
        request = self.request.model_copy(update={"revision": 0, "serial": 0})
        stored = (self.annotations.get(name) for name in (GANG, ALLOCATION, STRANDED))
        return self.uid, self.finished, self.deleting, request, *stored

    def owner_reference(self) -> Json:
        return {
            "apiVersion": self.raw["apiVersion"],
            "kind": "PodGroup",
            "name": self.name,
            "uid": self.uid,
            "controller": True,
        }


@dataclass
class Edit:
    """The parts of a record to replace."""

    allocation: Allocation | None = None
    request: SchedulingRequest | None = None
    status: JobStatus | None = None
    gang: Job | None = None
    applied: int | None = None
    spec: Json | None = None
    vetted: list[str] | None = None
    adoption: Adoption | None = None
    receipts: Receipts | None = None
    results: ResultIndex | None = None
    owner: Owner | None = None
    job_spec: str | None = None
    checkpoint: str | None = None
    stranded: str | None = None
    scale_up: str | None = None
    direct_start: Fence | None = None

    def annotations(self) -> dict[str, str]:
        parts = {
            ALLOCATION: self.allocation,
            REQUEST: self.request,
            STATUS: self.status,
            GANG: self.gang,
            ADOPTION: self.adoption,
            RECEIPTS: self.receipts,
            RESULTS: self.results,
            OWNER: self.owner,
        }
        encoded = {name: pack(part) for name, part in parts.items() if part is not None}
        texts = {JOB_SPEC: self.job_spec, CHECKPOINT: self.checkpoint, STRANDED: self.stranded}
        texts[SCALE_UP] = self.scale_up
        texts[DIRECT_START] = str(self.direct_start) if self.direct_start else None
        encoded |= {name: text for name, text in texts.items() if text is not None}
        if self.vetted:
            encoded[VETTED] = ",".join(self.vetted)
        return encoded if self.applied is None else {**encoded, APPLIED: str(self.applied)}


_GROUP_PHASES = {
    Phase.HELD: "Pending",
    Phase.QUEUED: "Pending",
    Phase.ADMITTED: "Inqueue",
    Phase.RUNNING: "Running",
    Phase.STOPPING: "Running",
}


def group_status(status: JobStatus, adopted: bool = False) -> Json:
    """The job's status in Volcano's words, for people with kubectl. Muster never reads it."""
    condition = {
        "type": "Unschedulable" if status.phase is Phase.QUEUED else status.phase.value,
        "status": "True",
        "reason": status.reason,
        "message": status.message,
    }
    if status.timeline:
        condition["lastTransitionTime"] = f"{status.timeline[-1].time:%Y-%m-%dT%H:%M:%SZ}"
    phase = _GROUP_PHASES.get(status.phase, "Completed")
    return {
        # Operators stop creating pods for a PodGroup that goes back to Pending.
        "phase": "Inqueue" if adopted and phase == "Pending" else phase,
        "conditions": [condition],
        "running": status.pods.running,
        "succeeded": status.pods.succeeded,
        "failed": status.pods.failed,
    }
