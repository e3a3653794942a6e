"""Reads what placement needs from a pod template, and refuses what it cannot evaluate."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from muster.base import Json
from muster.errors import InvalidJob
from muster.job import Job, Task
from scheduler.core.placement.constraints import Constraints, read_constraints
from scheduler.core.resources import Amounts, pod_requests

_SPEC_FIELDS = (
    "affinity",
    "nodeName",
    "nodeSelector",
    "overhead",
    "resourceClaims",
    "resources",
    "schedulingGates",
    "tolerations",
    "topologySpreadConstraints",
)
_ANNOTATIONS = ("muster.sh/gpu", "muster.sh/gpu-memory")


@dataclass(frozen=True)
class Shape:
    """Pods of equal shape are interchangeable."""

    requests: tuple[tuple[str, int], ...]
    constraints: Constraints

    @cached_property
    def amounts(self) -> Amounts:
        """What one pod counts against its queue."""
        return dict(self.requests)

    @cached_property
    def _hash(self) -> int:
        return hash((self.requests, self.constraints))

    def __hash__(self) -> int:
        return self._hash


@dataclass(frozen=True, slots=True)
class Rules:
    """Constraints on the gang as a whole."""

    candidate_nodes: frozenset[str] | None = None


def shape_of(job: Job, task: Task) -> Shape:
    _refuse_unsupported(task)
    requests = tuple(sorted(pod_requests(task.template).items()))
    return _shared(Shape(requests, read_constraints(task.template.get("spec") or {})))


def foreign_shape(pod: Json) -> Shape:
    """The shape of a pod that another scheduler has already placed."""
    return _shared(Shape(tuple(sorted(pod_requests(pod).items())), Constraints()))


def rules_of(job: Job) -> Rules:
    if job.topology:
        raise InvalidJob("topology: Muster cannot evaluate this constraint yet")
    if job.exclusive:
        raise InvalidJob("exclusive: Muster cannot evaluate this constraint yet")
    return Rules(frozenset(job.candidate_nodes) if job.candidate_nodes else None)


def reduce_template(template: Json) -> Json:
    """The parts of a pod or template that `shape_of` reads."""
    spec = template.get("spec") or {}
    reduced = {name: spec[name] for name in _SPEC_FIELDS if spec.get(name)}
    for kind in ("containers", "initContainers"):
        if spec.get(kind):
            reduced[kind] = [_reduce_container(spec, container) for container in spec[kind]]
    annotations = (template.get("metadata") or {}).get("annotations") or {}
    kept = {name: annotations[name] for name in _ANNOTATIONS if name in annotations}
    return {"metadata": {"annotations": kept} if kept else {}, "spec": reduced}


def _reduce_container(spec: Json, container: Json) -> Json:
    kept = ("name", "resources", "restartPolicy")
    reduced = {name: container[name] for name in kept if container.get(name)}
    if ports := _host_ports(spec, container):
        reduced["ports"] = ports
    return reduced


def _host_ports(spec: Json, container: Json) -> list[Json]:
    ports = container.get("ports") or ()
    if spec.get("hostNetwork"):
        return [{"hostPort": port.get("containerPort")} | port for port in ports]
    return [port for port in ports if port.get("hostPort")]


def _refuse_unsupported(task: Task) -> None:
    spec = task.template.get("spec") or {}
    affinity = spec.get("affinity") or {}
    annotations = (task.template.get("metadata") or {}).get("annotations") or {}
    containers = [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]
    present = {
        "topology": task.topology,
        "template.spec.affinity.podAffinity": affinity.get("podAffinity"),
        "template.spec.affinity.podAntiAffinity": affinity.get("podAntiAffinity"),
        "template.spec.topologySpreadConstraints": spec.get("topologySpreadConstraints"),
        "template.spec.schedulingGates": spec.get("schedulingGates"),
        "template.spec.resourceClaims": spec.get("resourceClaims"),
        "template.spec.containers.ports.hostPort": any(_host_ports(spec, c) for c in containers),
    } | {f"template.metadata.annotations[{name}]": name in annotations for name in _ANNOTATIONS}
    for field, value in present.items():
        if value:
            raise InvalidJob(
                f"tasks[{task.name}].{field}: Muster cannot evaluate this constraint yet"
            )


@lru_cache(maxsize=16384)
def _shared(shape: Shape) -> Shape:
    """One object for equal shapes, which saves memory and makes comparing them quick."""
    return shape
