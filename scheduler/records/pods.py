"""How a job's pods are marked, and what Muster needs to know of one."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from muster.files.outcomes import NOT_SAVED, SAVE_DELAYED, SAVE_IN_DOUBT, SAVE_RESUMED
from muster.manifests.readers.podgroup import GROUP_KEYS
from muster.models.files import HOLDER, KEEPER
from muster.values.base import Json
from muster.values.quantity import parse_quantity
from scheduler.core.model.claims import read_uses
from scheduler.core.model.disruption import PodHealth, read_health
from scheduler.core.model.gpus import read_assigned
from scheduler.core.model.plan import Place, Slot
from scheduler.core.model.resources import PodSize, pod_size
from scheduler.protocol import Fate

JOB_LABEL = "muster.sh/job"
CREATE_BY = "muster.sh/create-by"
"""A label with the time after which the API server refuses the pod, in seconds since 1970."""
ROUND = "muster.sh/round"
SLOT = "muster.sh/slot"
NAME_SUFFIX = "muster.sh/name-suffix"
"""What a pod's name would end with, in a job whose pods keep their names."""
ASSIGNED_GPUS = "muster.sh/assigned-gpus"
GATE = "muster.sh/gang"
"""Keeps other schedulers off a pod until its whole gang exists."""
SCHEDULER_NAME = "muster"
ADOPTED = "muster.sh/adopted"
"""`<PodGroup>/<pod UID>`, set by the binding. A copy of the pod has another UID, so no claim."""
ORPHANED = "orphaned"
"""Stands for the PodGroup's UID once a pod has lost its owner, as by `--cascade=orphan`."""
NO_SLOT = Slot("", -1)
"""Of an adopted pod that Muster has not bound."""

_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_SUFFIX = re.compile(r"(-a\d+)?(-r(?P<earlier>\d{1,9}))?$")
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
# Volcano calls a pod Schedulable, or Undetermined, while the rest of its gang has no room.
_SCHEDULERS_WAITS = ("Unschedulable", "Schedulable", "Undetermined", "SchedulerError")
_REJECTIONS = (
    "OutOf",
    "UnexpectedAdmissionError",
    "NodeAffinity",
    "NodePorts",
    "NodeShutdown",
    "TaintToleration",
    "TopologyAffinityError",
    "SMTAlignmentError",
)
# What the kubelet says of a pod that it evicts: past a limit, or past a request on a full node.
_PAST_LIMIT = re.compile(r"exceeded its local ephemeral storage limit|exceeds the (total )?limit")
_AMOUNT = r"([0-9]{1,20}(?:\.[0-9]{1,9})?(?:[KMGTPE]i|[mkMGTPE])?)"
_PAST_REQUEST = re.compile(
    rf"was using {_AMOUNT}, (?:request is|which exceeds its request of) {_AMOUNT}"
)
_LEAST_OVERUSE = 16 * 2**20
"""A pod that requests no disk is said to be past its request for a few lines of log."""


@dataclass(frozen=True, slots=True)
class JobPod:
    """A pod of a job, with Muster's marks and its state read out."""

    name: str
    uid: str
    job: str
    group_uid: str
    round: int
    slot: Slot
    place: Place | None
    fate: Fate
    alive: bool
    """Its containers may be running, or may yet start."""
    deleting: bool
    ready: bool
    restarts: int
    problem: str
    """Why it is stuck or was stopped, such as `ImagePullBackOff: ...`."""
    raw: Json
    health: PodHealth
    size: PodSize | None
    """Set once it is bound."""
    charged_to_job: bool
    """Otherwise the core takes it for another scheduler's."""
    adopted: bool = False
    """Another controller made it. It is of no round, and of whichever PodGroup has the name."""

    @property
    def unique_name(self) -> str:
        """As `Launch.unique_name`."""
        return self.name + str((self.raw["metadata"].get("annotations") or {}).get(NAME_SUFFIX, ""))

    @property
    def created_with_node(self) -> bool:
        return CREATE_BY in (self.raw["metadata"].get("labels") or ())

    @property
    def gated(self) -> bool:
        return bool(self.raw["spec"].get("schedulingGates"))

    @property
    def disrupted(self) -> bool:
        conditions = (self.raw.get("status") or {}).get("conditions") or ()
        return any((c["type"], c.get("status")) == ("DisruptionTarget", "True") for c in conditions)

    @property
    def saving(self) -> bool:
        """Its own containers have ended for good, and only its last save keeps it alive."""
        if not (self.alive and _keeper(self.raw) and (ends := own_ends(self.raw))):
            return False
        return self.raw["spec"].get("restartPolicy") == "Never" or _all_succeeded(ends)

    @property
    def held_to_save(self) -> bool:
        """It is saving, and a container of Muster's keeps it alive for as long as that takes."""
        return self.saving and has_holder(self.raw)

    @property
    def news(self) -> tuple[object, ...]:
        """What a workflow is woken for."""
        if self.adopted:
            return self.fate, self.alive, self.place, self.gated, self.place and self.problem
        placed_by_others = self.place and not self.charged_to_job
        facts = self.fate, self.alive, self.ready, self.restarts, self.problem
        return *facts, bool(placed_by_others)


NO_NEWS = Fate.PENDING, True, False, 0, "", False


def read_job_pod(pod: Json) -> JobPod | None:
    """None for a pod that no Muster job made."""
    metadata = pod["metadata"]
    annotations = metadata.get("annotations") or {}
    owners = [ref for ref in metadata.get("ownerReferences") or () if ref["kind"] == "PodGroup"]
    task, _, number = annotations.get(SLOT, "").rpartition("/")
    if not metadata.get("ownerReferences") and (
        job := (metadata.get("labels") or {}).get(JOB_LABEL)
    ):
        owners = [{"name": job, "uid": ORPHANED}]
    if not (owners and _is_number(number) and _is_number(annotations.get(ROUND, ""))):
        return None
    owner, slot = owners[0], Slot(task, int(number))
    return _read(pod, owner["name"], owner["uid"], int(annotations[ROUND]), slot)


def read_adopted_pod(pod: Json, scheduler_names: Collection[str]) -> JobPod | None:
    """None for a pod that is not Muster's to schedule, nor a member of a gang that is."""
    metadata, bound = pod["metadata"], bool(pod["spec"].get("nodeName"))
    annotations = metadata.get("annotations") or {}
    group, _, uid = annotations.get(ADOPTED, "").partition("/")
    task, _, number = annotations.get(SLOT, "").rpartition("/")
    # What Muster has bound stays in its queue, even if the scheduler name is given up later.
    if bound and uid == metadata["uid"] and _is_name(group) and task and _is_number(number):
        return _read(pod, group, "", 0, Slot(task, int(number)))
    if pod["spec"]["schedulerName"] not in scheduler_names:
        return None
    if (group := named_group(metadata)) and _is_name(group):
        return _read(pod, group, "", 0, NO_SLOT)
    return None if bound else _read(pod, name_after(metadata), "", 0, NO_SLOT)


def read_suffix(unique_name: str) -> tuple[str, int]:
    """The name's suffix, and which of its index's pods in the round that makes it, from 1."""
    suffix = _SUFFIX.search(unique_name)
    assert suffix
    return suffix[0], int(suffix["earlier"] or 0) + 1


def named_group(metadata: Json) -> str:
    marks = (metadata.get("labels") or {}) | (metadata.get("annotations") or {})
    return next((marks[key] for key in GROUP_KEYS if marks.get(key)), "")


def name_after(owner: Json) -> str:
    """The name of the PodGroup that Muster makes for a lone pod or for a controller's pods."""
    return f"{owner['name'][:54].rstrip('.-')}-{owner['uid'][:8]}"


def _is_number(text: str) -> bool:
    """Anyone may annotate a pod, and `int` refuses very long text."""
    return text.isdecimal() and len(text) < 10


def _is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def _read(pod: Json, group: str, group_uid: str, round_number: int, slot: Slot) -> JobPod:
    metadata = pod["metadata"]
    annotations = metadata.get("annotations") or {}
    status, node = pod.get("status") or {}, pod["spec"].get("nodeName")
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    gpus = read_assigned(annotations)
    devices = read_uses(annotations) if pod["spec"].get("resourceClaims") else ()
    fate, problem = _fate(pod, conditions)
    return JobPod(
        name=metadata["name"],
        uid=metadata["uid"],
        job=f"{metadata['namespace']}/{group}",
        group_uid=group_uid,
        round=round_number,
        slot=slot,
        place=Place(node, gpus, devices) if node else None,
        fate=fate,
        alive=status.get("phase") not in ("Succeeded", "Failed"),
        deleting="deletionTimestamp" in metadata,
        ready=conditions.get("Ready", {}).get("status") == "True",
        restarts=sum(
            each.get("restartCount", 0)
            for each in container_statuses(pod)
            if each["name"] != KEEPER
        ),
        problem=problem[:300],
        raw=pod,
        health=read_health(pod),
        size=pod_size(pod) if node else None,
        charged_to_job=not group_uid or pod["spec"].get("schedulerName") == SCHEDULER_NAME,
        adopted=not group_uid,
    )


def container_statuses(pod: Json) -> list[Json]:
    """Less the container that only waits for the last save: its log and its end say nothing."""
    return [each for each in _all_statuses(pod) if each["name"] != HOLDER]


def _all_statuses(pod: Json) -> list[Json]:
    status = pod.get("status") or {}
    return [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]


def failed_save(pod: Json) -> Json | None:
    """How the sidecar of an ended pod exited, if without its last save and not for an outage."""
    last = _keeper(pod).get("state", {}).get("terminated", {})
    if last.get("message") == SAVE_IN_DOUBT and _all_succeeded(own_ends(pod)):
        # It had not heard of the success, and kept an older version as the result.
        return dict(last)
    end = _bad_end(_keeper(pod))
    last_words = end.get("message", "").rpartition(SAVE_RESUMED)[2] if end else ""
    excused = end and end["exitCode"] != NOT_SAVED and SAVE_DELAYED in last_words
    return None if excused else end


def missed_last_save(pod: Json) -> bool:
    """For a pod that has ended or gone. One on a lost node still shows its sidecar running."""
    keeper = _keeper(pod)
    return "running" in keeper.get("state", {}) or _bad_end(keeper) is not None


def _bad_end(keeper: Json) -> Json | None:
    end = keeper.get("state", {}).get("terminated") or keeper.get("lastState", {}).get("terminated")
    known = end and end.get("reason") != "ContainerStatusUnknown"
    return dict(end) if known and end.get("exitCode") else None


def _keeper(pod: Json) -> Json:
    statuses = (pod.get("status") or {}).get("initContainerStatuses") or ()
    return next((each for each in statuses if each["name"] == KEEPER), {})


def has_holder(pod: Json) -> bool:
    return any(each["name"] == HOLDER for each in _all_statuses(pod))


def own_ends(pod: Json) -> list[Json]:
    """Empty until all its containers have ended."""
    return ends if all(ends := ends_so_far(pod)) else []


def ends_so_far(pod: Json) -> list[Json]:
    """For each of its own containers. That of one which has not ended is empty."""
    statuses = (
        each for each in pod["status"].get("containerStatuses") or () if each["name"] != HOLDER
    )
    return [each.get("state", {}).get("terminated") or {} for each in statuses]


def _all_succeeded(ends: list[Json]) -> bool:
    return bool(ends) and not any(end.get("exitCode") for end in ends)


def _only_saved_late(pod: Json) -> bool:
    """A kubelet fails a pod at its deadline, even if all that still runs is its last save."""
    status, limit = pod["status"], pod["spec"].get("activeDeadlineSeconds")
    if not (status.get("reason") == "DeadlineExceeded" and limit and _keeper(pod)):
        return False
    ends = own_ends(pod)
    times = [status.get("startTime", ""), *(end.get("finishedAt", "") for end in ends)]
    if not (_all_succeeded(ends) and all(times)):
        return False
    start, *finishes = (datetime.fromisoformat(time).timestamp() for time in times)
    return bool(max(finishes) < start + limit)


def _only_holder_failed(pod: Json) -> bool:
    return has_holder(pod) and not pod["status"].get("reason") and _all_succeeded(own_ends(pod))


def _fate(pod: Json, conditions: dict[str, Json]) -> tuple[Fate, str]:
    status = pod.get("status") or {}
    phase = status.get("phase", "Pending")
    disruption = conditions.get("DisruptionTarget", {})
    disrupted = disruption.get("status") == "True"
    ready = conditions.get("Ready", {})
    if ready.get("reason") == "Evict":  # Volcano says why here, and then deletes the pod.
        cause = "Reclaimed" if "reclaim" in ready.get("message", "") else "Preempted"
        return Fate.EVICTED, f"{cause}: by Volcano"
    if phase == "Failed" and status.get("reason") == "Evicted" and _overused(status):
        return Fate.FAILED, ""
    if "deletionTimestamp" in pod["metadata"]:
        return Fate.EVICTED, _cause(disruption) if disrupted else "it was deleted"
    if phase == "Failed" and status.get("reason", "").startswith(_REJECTIONS):
        return Fate.REJECTED, _cause(status)
    if phase == "Failed" and status.get("reason") == "Evicted" and not container_statuses(pod):
        return Fate.REJECTED, _cause(status)  # The node was under pressure when it arrived.
    if phase in ("Failed", "Succeeded"):
        if disrupted:
            return Fate.EVICTED, _cause(disruption)
        succeeded = phase == "Succeeded" or _only_saved_late(pod) or _only_holder_failed(pod)
        return Fate.SUCCEEDED if succeeded and not failed_save(pod) else Fate.FAILED, ""
    fate = Fate.PENDING if phase == "Pending" else Fate.RUNNING
    if conditions.get("PodScheduled", {}).get("reason") in _SCHEDULERS_WAITS:
        return fate, _cause(conditions["PodScheduled"])
    for container in _all_statuses(pod):
        waiting = container.get("state", {}).get("waiting")
        if waiting and waiting.get("reason") and waiting["reason"] not in _ORDINARY_WAITS:
            return fate, _cause(waiting)
    return fate, ""


def _overused(status: Json) -> bool:
    """Whether its own use of memory or disk got it evicted, as it would again on any node."""
    message = status.get("message", "")
    excesses = (
        parse_quantity(used) - parse_quantity(requested)
        for used, requested in _PAST_REQUEST.findall(message)
    )
    return bool(_PAST_LIMIT.search(message)) or sum(excesses) >= _LEAST_OVERUSE


def _cause(source: Json) -> str:
    return ": ".join(filter(None, (source.get("reason"), source.get("message"))))
