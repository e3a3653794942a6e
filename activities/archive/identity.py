"""What the archive calls a job's run, its pods, and the runs of their containers."""

from collections.abc import Iterator
from typing import NamedTuple

from muster.models.files import HOLDER
from muster.values.base import Json
from scheduler.records.pods import JobPod, container_statuses
from scheduler.records.record import JobRecord


def archive_id(record: JobRecord) -> str:
    """A PodGroup of another controller's serves one run after another."""
    return f"{record.uid}-{record.request.submitted_at:.0f}" if record.adopted else record.uid


class PodIdentity(NamedTuple):
    """What users choose a pod by."""

    uid: str
    name: str
    attempt: int
    task: str
    index: int  # type: ignore[assignment]
    rank: int | None
    containers: str
    """Their names, with commas."""


def identify(pod: JobPod, record: JobRecord | None) -> PodIdentity:
    """From what Muster has told the pod, or else from its slot."""
    spec, labels = pod.raw["spec"], pod.raw["metadata"].get("labels") or {}
    told = {each["name"]: each.get("value") for each in spec["containers"][0].get("env") or ()}
    index = _number(labels.get("muster.sh/index"))
    return PodIdentity(
        uid=pod.uid,
        name=pod.name,
        attempt=_number(told.get("MUSTER_ATTEMPT")) or (record and record.status.attempts) or 1,
        task=labels.get("muster.sh/task", pod.slot.task),
        index=max(pod.slot.number, 0) if index is None else index,
        rank=_number(told.get("MUSTER_RANK")),
        containers=",".join(_container_names(pod)),
    )


class ContainerRun(NamedTuple):
    """One run of one container."""

    pod: str
    uid: str
    container: str
    restart: int

    @property
    def id(self) -> str:
        return f"{self.uid}/{self.container}/{self.restart}"

    @property
    def key(self) -> str:
        """What a reader's progress calls it."""
        return f"{self.pod}/{self.uid[:8]}/{self.container}/{self.restart}"


def container_runs(pod: JobPod) -> Iterator[ContainerRun]:
    """The runs whose logs a kubelet has: each container's latest, and the one before it."""
    for status in container_statuses(pod.raw):
        latest = ContainerRun(pod.name, pod.uid, status["name"], status.get("restartCount", 0))
        started = status.get("state", {}).keys() & {"running", "terminated"}
        if started and latest.restart:
            yield latest._replace(restart=latest.restart - 1)
        if started or status.get("lastState"):
            yield latest


def has_run_all(pod: JobPod) -> bool:
    return len({run.container for run in container_runs(pod)}) >= len(_container_names(pod))


def is_previous(pod: JobPod, run: ContainerRun) -> bool:
    return bool(run.restart < _status_of(pod, run).get("restartCount", 0))


def is_running(pod: JobPod, run: ContainerRun) -> bool:
    return not is_previous(pod, run) and "running" in _status_of(pod, run).get("state", {})


def _container_names(pod: JobPod) -> list[str]:
    spec = pod.raw["spec"]
    containers = *(spec.get("initContainers") or ()), *spec["containers"]
    return [each["name"] for each in containers if each["name"] != HOLDER]


def _status_of(pod: JobPod, run: ContainerRun) -> Json:
    return next((each for each in container_statuses(pod.raw) if each["name"] == run.container), {})


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None
