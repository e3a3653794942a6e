"""Fills a job's unset fields from the labels and annotations that other schedulers use."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from muster.lsf.gpus import request_gpus
from muster.manifests.checks import names
from muster.manifests.parsing.limits import MAX_MARKS
from muster.manifests.parsing.problems import FieldError, Reading, join, nearest
from muster.models.controls import Partition, Preemption, Topology
from muster.models.job import Job, Task
from muster.values.duration import parse_duration
from muster.values.quantity import check_unit

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
QUEUE_KEYS = (
    "scheduling.volcano.sh/queue-name",
    "volcano.sh/queue-name",
    KUEUE_QUEUE,
    "lsf.ibm.com/queue",
    "lsf.ibm.com/serviceClass",
)
_GPU_MEMORY = "muster.sh/gpu-memory"
_PODSET = "kueue.x-k8s.io/podset-"


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
        raise ValueError(f"expected a whole number above 0, not {text[:60]!r}")
    return int(text)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f"expected true or false, not {text[:60]!r}")
    return text.lower() == "true"


class _Rule(NamedTuple):
    field: str
    read: Callable[[str], Any]
    keys: tuple[str, ...]


_RULES = (
    _Rule("queue", str, QUEUE_KEYS),
    _Rule("priority_class_name", str, ("kueue.x-k8s.io/priority-class",)),
    _Rule(
        "min_available",
        whole_number,
        (
            "lsf.ibm.com/minConcurrent",
            "scheduling.volcano.sh/group-min-member",
            "kueue.x-k8s.io/job-min-parallelism",
        ),
    ),
    _Rule("run_limit", parse_duration, ("muster.sh/run-limit",)),
    _Rule("silence_limit", parse_duration, ("muster.sh/silence-limit",)),
    _Rule("active_deadline", parse_duration, ("kueue.x-k8s.io/max-exec-time-seconds",)),
    _Rule("sla_waiting_time", parse_duration, ("sla-waiting-time", "volcano.sh/sla-waiting-time")),
    _Rule("topology.required", str, ("muster.sh/topology-required",)),
    _Rule("topology.preferred", str, ("muster.sh/topology-preferred",)),
    _Rule("preemption.preemptable", _boolean, ("volcano.sh/preemptable",)),
    _Rule("preemption.protect_first", parse_duration, ("volcano.sh/cooldown-time",)),
    _Rule("group", str, ("lsf.ibm.com/fairshareGroup",)),
    _Rule("profile", str, ("lsf.ibm.com/application",)),
    _Rule("reservation", str, ("lsf.ibm.com/reservation",)),
)
_PARTS = {"topology": Topology, "preemption": Preemption}
_LSF_LABELS = ("lsf.ibm.com/project", "lsf.ibm.com/user")
_KNOWN = (
    *(key for rule in _RULES for key in rule.keys),
    *_LSF_LABELS,
    *(f"lsf.ibm.com/{key}" for key in ("gpu", "gpuAlloc", "jobGroup", "jobId", "pendingReason")),
    *(f"muster.sh/{key}" for key in ("gpu", "gpu-memory", "gpu-model", "gpu-nvlink")),
    *(f"muster.sh/{key}" for key in ("sim-submit", "sim-runtime", "sim-state", "one-pod-per-node")),
)
_PREFERENCES = ("volcano.sh/resource-strategy-scoring-type", "volcano.sh/resource-strategy-weight")
_UNSUPPORTED = (
    f"{_PODSET}group-name",
    f"{_PODSET}slice-required-topology-constraints",
    "volcano.sh/jdb-min-available",
    "volcano.sh/jdb-max-unavailable",
)


class Mark(NamedTuple):
    """A label or annotation, and where it was written."""

    mapping: str
    key: str
    value: str

    @property
    def path(self) -> str:
        return join(self.mapping, self.key)

    def read(self, parse: Callable[[str], Any]) -> Any:
        try:
            return parse(self.value.strip())
        except ValueError as error:
            raise FieldError(self.path, str(error)) from None


def marks_of(job: Job, tasks: list[Task] | None = None) -> dict[str, Mark]:
    """By key, the first mark on the job or else on one of these tasks (default: all)."""
    marks: dict[str, Mark] = {}
    for path, mapping in _mappings(job, job.tasks if tasks is None else tasks):
        if len(mapping or ()) > MAX_MARKS:
            raise FieldError(path, f"has more than {MAX_MARKS:,} entries")
        for key, value in (mapping or {}).items():
            if value and key not in marks:
                marks[key] = Mark(path, key, value)
    return marks


def _mappings(job: Job, tasks: list[Task]) -> Iterator[tuple[str, dict[str, str] | None]]:
    yield "annotations", job.annotations
    yield "labels", job.labels
    chosen = {id(task) for task in tasks}
    for position, task in enumerate(job.tasks):
        if id(task) in chosen:
            metadata = task.template.get("metadata", {})
            for group in ("annotations", "labels"):
                yield f"tasks[{position}].template.metadata.{group}", metadata.get(group)


def apply_annotations(job: Job, reading: Reading) -> None:
    marks = marks_of(job)
    for rule in _RULES:
        if mark := next((marks[key] for key in rule.keys if key in marks), None):
            _fill(job, rule.field, mark.read(rule.read))
    if (mark := marks.get("lsf.ibm.com/serviceClass")) and mark.value != job.queue:
        reading.warn(mark.path, f"is ignored, since the job names the queue {job.queue}")
    for key in _LSF_LABELS:
        if key in marks and names.is_label_value(marks[key].value):
            job.labels = {key: marks[key].value} | (job.labels or {})
    for key, mark in marks.items():
        _check_mark(key, mark, reading)
    for task in job.tasks if _GPU_MEMORY in marks and not reading.legacy else ():
        if memory := marks_of(job, [task]).get(_GPU_MEMORY):
            memory.read(partial(check_unit, _GPU_MEMORY))
    per_task = any(key.startswith((_PODSET, "lsf.ibm.com/gpu")) for key in marks)
    for task in job.tasks if per_task else ():
        own = marks_of(job, [task])
        apply_podset(task, own)
        if gpus := own.get("lsf.ibm.com/gpu"):
            gpus.read(partial(request_gpus, task.template))
    classes = {task.template.get("spec", {}).get("priorityClassName") for task in job.tasks}
    if len(named := classes - {None, ""}) == 1:
        _fill(job, "priority_class_name", named.pop())


def _fill(job: Job, field: str, value: object) -> None:
    part, _, name = field.rpartition(".")
    if part and getattr(job, part) is None:
        setattr(job, part, _PARTS[part]())
    owner = getattr(job, part) if part else job
    if getattr(owner, name) is None:
        setattr(owner, name, value)


def _check_mark(key: str, mark: Mark, reading: Reading) -> None:
    if key in _UNSUPPORTED:
        raise FieldError(mark.path, "is not supported")
    if key == "volcano.sh/numa-topology-policy":
        check_numa(mark.value, mark.path, reading)
    elif key in _PREFERENCES:
        reading.warn(mark.path, "is ignored; the operator chooses how nodes are scored")
    elif key.startswith(("muster.sh/", "lsf.ibm.com/")) and key not in _KNOWN:
        prefix, _, name = key.partition("/")
        siblings = [each.partition("/")[2] for each in _KNOWN if each.startswith(prefix)]
        if close := nearest(name, siblings, 0.85):
            raise FieldError(mark.path, f"unknown key; did you mean '{prefix}/{close}'?")
        if prefix == "lsf.ibm.com":
            reading.warn(mark.path, "is not an LSF option that Muster knows, and is ignored")


def check_numa(policy: str, path: str, reading: Reading) -> None:
    if policy == "best-effort":
        reading.warn(path, "is left to the kubelet; Muster does not place by NUMA node")
    elif policy != "none":
        raise FieldError(
            path, f"{policy[:60]!r} is not supported: Muster does not place by NUMA node"
        )


def apply_podset(task: Task, marks: dict[str, Mark], slice_size: int | None = None) -> None:
    """Read Kueue's topology annotations. Only a JobSet has a default `slice_size`."""
    topology = Topology()
    for strength in ("required", "preferred"):
        if mark := marks.get(f"{_PODSET}{strength}-topology"):
            setattr(topology, strength, mark.value)
    if task.topology is None and (level := marks.get(f"{_PODSET}slice-required-topology")):
        if size := marks.get(f"{_PODSET}slice-size"):
            slice_size = size.read(whole_number)
        if slice_size is None:
            raise FieldError(level.path, f"needs {_PODSET}slice-size beside it")
        topology.partition = Partition(size=slice_size, required=level.value)
    if task.topology is None and topology.to_json():
        task.topology = topology
