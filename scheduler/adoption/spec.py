"""Reads what a gang asks for from its PodGroup, its pods and their owner."""

from dataclasses import dataclass, field

from muster.manifests.parsing.problems import Reading
from muster.manifests.readers.annotations import apply_annotations
from muster.manifests.readers.podgroup import merge_group
from muster.models.job import Job, Task
from muster.values.base import Json
from scheduler.protocol import StopOrder

LSF = "lsf.ibm.com/"
LSF_GPU = "lsf.ibm.com/gpu"
LSF_GPU_ALLOC = "lsf.ibm.com/gpuAlloc"
LSF_PENDING_REASON = "lsf.ibm.com/pendingReason"
TASK_SPEC = "volcano.sh/task-spec"

_SIZE_KEYS = ("lsf.ibm.com/minConcurrent", "scheduling.volcano.sh/group-min-member")
_OWN_MARKS = ("muster.sh/topology-required", "muster.sh/topology-preferred", "muster.sh/run-limit")
_CHOICES = ("queue", "priorityClassName", "minMember", "networkTopology", "subGroupPolicy")


@dataclass(frozen=True)
class AdoptedSpec:
    """What a gang of another controller's pods asks for: its queue, priority, size and topology."""

    job: Job
    """Everything but its tasks."""
    role_minima: dict[str, int] = field(default_factory=dict)
    run_limit: float | None = None
    """Of each pod."""
    gpus: str | None = None
    """The owner's `lsf.ibm.com/gpu`, for pods that have none."""
    lsf: bool = False
    warnings: tuple[str, ...] = ()
    refusal: StopOrder | None = None
    """Why no pod of it can be scheduled."""

    @property
    def minimum(self) -> int:
        return self.job.min_available or 1


def marks(obj: Json | None) -> dict[str, str]:
    metadata = (obj or {}).get("metadata") or {}
    return (metadata.get("labels") or {}) | (metadata.get("annotations") or {})


def gives_size(found: dict[str, str]) -> bool:
    """Whether these marks say how big the gang is, and so can stand for a PodGroup."""
    return any(map(found.get, _SIZE_KEYS)) or found.get(TASK_SPEC, "").lstrip().startswith("{")


def read_adopted_spec(
    key: str, group: Json | None, owner: Json | None, pod: Json | None
) -> AdoptedSpec:
    """The PodGroup's spec wins; then the owner's marks, the pod's and the PodGroup's.

    Raises InvalidJob.
    """
    namespace, name = key.split("/")
    found = marks(group) | marks(pod) | marks(owner)
    if not found.get(TASK_SPEC, "").lstrip().startswith("{"):
        found[TASK_SPEC] = marks(group).get(TASK_SPEC, "")
    pod_spec = pod["spec"] if pod else {}
    template: Json = {
        "spec": {"priorityClassName": pod_spec.get("priorityClassName"), "containers": [{}]}
    }
    annotations = {
        mark: value
        for mark, value in found.items()
        if mark != LSF_GPU and (mark in _OWN_MARKS or not mark.startswith("muster.sh/"))
    }
    job = Job(name=name, namespace=namespace, annotations=annotations, tasks=[])
    spec = (group or {}).get("spec") or {}
    chosen = {part: spec[part] for part in _CHOICES if spec.get(part)}
    if chosen.get("queue") == "default":
        del chosen["queue"]  # The CRD fills this in, so it says nothing.
    reading = Reading()
    with reading.locate():
        # With no task yet, `minResources` changes no template: these pods exist already.
        merge_group(job, {"metadata": {"name": name}, "spec": chosen}, Reading())
        job.tasks = [Task(name="pod", template=template)]
        apply_annotations(job, reading)
    asked = job.run_limit or job.active_deadline
    if job.profile:
        reading.warn("lsf.ibm.com/application", "is ignored: a pod that exists takes no profile")
    job.tasks, job.annotations, job.labels = [], None, None
    job.run_limit = job.active_deadline = job.profile = None
    minima: dict[str, int] = spec.get("minTaskMember") or {}
    return AdoptedSpec(
        job=job,
        run_limit=asked,
        # As in Volcano, the roles' minima hold only if the gang's covers them.
        role_minima=minima if sum(minima.values()) <= (job.min_available or 1) else {},
        gpus=marks(owner).get(LSF_GPU),
        lsf=uses_lsf(found),
        warnings=tuple(reading.warnings[:10]),
    )


def uses_lsf(found: dict[str, str]) -> bool:
    return any(mark.startswith(LSF) for mark in found)
