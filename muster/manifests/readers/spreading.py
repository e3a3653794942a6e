"""Turns annotations that keep a job's pods together or apart into pod affinities.

The terms name the job, so they are written afresh at each reading: a rerun has another name.
"""

from itertools import permutations

from muster.manifests.parsing.problems import FieldError, Reading, suggest
from muster.manifests.readers.annotations import Mark, marks_of
from muster.models.controls import Partition, Topology
from muster.models.job import Job, Task
from muster.values.base import Json
from muster.values.pod_templates import section

ONE_POD_PER_NODE = "muster.sh/one-pod-per-node"
EXCLUSIVE_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_EXCLUSIVE_LABEL = "muster.sh/exclusive-topology"
_TASK_TOPOLOGY = "volcano.sh/task-topology-"
_JOB, _TASK, _HOSTNAME = "muster.sh/job", "muster.sh/task", "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def apply_spreading(job: Job, reading: Reading) -> None:
    marks = marks_of(job)
    for ending, kind in (("affinity", "podAffinity"), ("anti-affinity", "podAntiAffinity")):
        if mark := marks.get(_TASK_TOPOLOGY + ending):
            _prefer(job, mark, kind)
    if mark := marks.get(_TASK_TOPOLOGY + "task-order"):
        reading.warn(mark.path, "is ignored; Muster places a gang's tasks together")
    for task in job.tasks if marks.keys() & {ONE_POD_PER_NODE, EXCLUSIVE_TOPOLOGY} else ():
        own = marks_of(job, [task])
        if ONE_POD_PER_NODE in own:
            _add(task, "podAntiAffinity", _REQUIRED, _term(_HOSTNAME, (_JOB, "In", [job.name])))
        if mark := own.get(EXCLUSIVE_TOPOLOGY):
            _keep_domain(job, task, mark)


def exclusive_partition(task: Task, size: int, mark: Mark) -> None:
    """Each run of `size` pods gets a domain of its own."""
    task.topology = task.topology or Topology()
    if task.topology.partition:
        raise FieldError(mark.path, "cannot be given beside Kueue's slice topology")
    task.topology.partition = Partition(size=size, required=mark.value, apart=True)


def _keep_domain(job: Job, task: Task, mark: Mark) -> None:
    """As in JobSet, a domain is kept only from other jobs that ask for one of their own."""
    if not (task.topology and task.topology.partition and task.topology.partition.apart):
        raise FieldError(mark.path, "is supported only in a JobSet")
    section(task.template, "metadata", "labels")[_EXCLUSIVE_LABEL] = "true"
    exclusive = (_EXCLUSIVE_LABEL, "In", ["true"])
    others = _term(mark.value, exclusive, (_JOB, "NotIn", [job.name]))
    others["namespaceSelector"] = {}
    siblings = _term(mark.value, exclusive, (_JOB, "In", [job.name]), (_TASK, "NotIn", [task.name]))
    for term in (others, siblings):
        _add(task, "podAntiAffinity", _REQUIRED, term)


def _prefer(job: Job, mark: Mark, kind: str) -> None:
    """In `ps,worker;chief` a group of several relates its tasks, and a group of one its pods."""
    tasks = {task.name: task for task in job.tasks}
    related: dict[str, set[str]] = {}
    for group in filter(str.strip, mark.value.lower().split(";")):
        names = list(dict.fromkeys(name.strip() for name in group.split(",")))
        for name in (name for name in names if name not in tasks):
            raise FieldError(mark.path, f"no task is named {name[:60]!r}; {suggest(name, tasks)}")
        for one, other in permutations(names, 2) if names[1:] else [(names[0], names[0])]:
            related.setdefault(one, set()).add(other)
    for name, others in related.items():
        term = _term(_HOSTNAME, (_JOB, "In", [job.name]), (_TASK, "In", sorted(others)))
        _add(tasks[name], kind, _PREFERRED, {"weight": 100, "podAffinityTerm": term})


def _term(level: str, *rules: tuple[str, str, list[str]]) -> Json:
    expressions = [{"key": key, "operator": test, "values": values} for key, test, values in rules]
    return {"labelSelector": {"matchExpressions": expressions}, "topologyKey": level}


def _add(task: Task, kind: str, strength: str, term: Json) -> None:
    affinity = section(task.template, "spec", "affinity", kind)
    kept = [each for each in affinity.get(strength, ()) if _unnamed(each) != _unnamed(term)]
    affinity[strength] = [*kept, term]


def _unnamed(value: object) -> object:
    """The term without the job's name."""
    if isinstance(value, dict):
        named = value.get("key") == _JOB
        return {k: _unnamed(v) for k, v in value.items() if not (named and k == "values")}
    return [_unnamed(each) for each in value] if isinstance(value, list) else value
