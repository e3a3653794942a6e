"""Reads what placement needs from a pod template, and refuses what it cannot evaluate."""

import hashlib
import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from cachetools import FIFOCache, cached

from muster.models import controls
from muster.models.job import Job, Task
from muster.values.base import Json
from scheduler.core.model import gpus, pod_affinity
from scheduler.core.model.claims import DeviceNeed, read_claim_refs
from scheduler.core.model.gpus import GpuNeed
from scheduler.core.model.node import LARGEST
from scheduler.core.model.node_affinity import Constraints, read_constraints
from scheduler.core.model.pod_affinity import JOB_LABEL, NAMESPACE, InterPodRules, Labels
from scheduler.core.model.quotas import QuotaScope, scope_of
from scheduler.core.model.resources import GPU, GPU_MEMORY, Amounts, pod_limits, pod_requests
from scheduler.core.model.storage import ClaimUse, read_claim_uses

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
_PER_POD_LABELS = (
    "muster.sh/index",
    "volcano.sh/task-index",
    "volcano.sh/partition-id",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
)


class TopologyConstraint(NamedTuple):
    """Keeps pods in one domain. A level is a node label, or a tier counted from the tightest."""

    required: str | int | None
    preferred: str | int | None
    apart: bool = False
    """No two partitions share a required domain."""


@dataclass(frozen=True)
class PodShape:
    """Pods of equal shape are interchangeable."""

    requests: tuple[tuple[str, int], ...]
    constraints: Constraints
    gpus: GpuNeed | None = None
    inter_pod: InterPodRules | None = None
    volumes: tuple[ClaimUse, ...] = ()
    gates: tuple[str, ...] = ()
    exclusive: bool = False
    topology: TopologyConstraint | None = None
    partition: tuple[int, TopologyConstraint] | None = None
    unmasked: bool = False
    """Nothing would hide from it the GPUs that are not its own."""
    devices: DeviceNeed | None = None

    @cached_property
    def itemized(self) -> bool:
        """Whether it takes more of a node than amounts."""
        return bool(self.gpus or self.exclusive or self.volumes or self.devices)

    @cached_property
    def entangled(self) -> bool:
        """Whether its own rules make pods on other nodes bear on where it may go."""
        return bool(self.inter_pod or self.volumes or (self.devices and self.devices.shared))

    @cached_property
    def amounts(self) -> Amounts:
        """What one pod counts against its queue."""
        return dict(self.requests)

    @cached_property
    def bounded_requests(self) -> tuple[tuple[str, int], ...]:
        """Cut so that sums stay within 64 bits. What is cut is still too large for any node."""
        return tuple([(name, min(amount, 2 * LARGEST)) for name, amount in self.requests])

    @cached_property
    def marks(self) -> tuple[Hashable, ...]:
        """The claims, host ports and symmetric affinity terms by which it restricts later pods."""
        marks: set[Hashable] = {use.key for use in self.volumes if use.key}
        if self.inter_pod:
            marks.update(self.inter_pod.symmetric, self.inter_pod.ports)
            marks.update(port._replace(address=None) for port in self.inter_pod.ports)
        return tuple(marks)

    @cached_property
    def _hash(self) -> int:
        return hash(
            (self.requests, self.constraints, self.gpus, self.inter_pod, self.volumes, self.devices)
        )

    def __hash__(self) -> int:
        return self._hash


class Rules(NamedTuple):
    """Constraints on the gang as a whole."""

    candidate_nodes: frozenset[str] | None = None
    topology: TopologyConstraint | None = None


class TemplateFacts(NamedTuple):
    """What follows from a pod template alone, whatever its job and its labels."""

    shape: PodShape
    has_inter_pod_rules: bool
    scope: QuotaScope
    limits: tuple[tuple[str, int], ...]


def _template_key(namespace: str, template: Json) -> bytes:
    annotations = (template.get("metadata") or {}).get("annotations")
    text = ascii((namespace, annotations, template.get("spec"), template.get("status")))
    return hashlib.sha256(text.encode()).digest()


@cached(FIFOCache(4096), key=_template_key, lock=threading.Lock())
def read_template(namespace: str, template: Json) -> TemplateFacts:
    """Cached, since the jobs of a backlog have few templates between them."""
    spec = template.get("spec") or {}
    annotations = (template.get("metadata") or {}).get("annotations") or {}
    claims = read_claim_refs(namespace, spec)
    requests = pod_requests(template)
    for name in requests.keys() & {GPU, GPU_MEMORY}:
        raise ValueError(f"{name} is an annotation of the pod, not a container's resource")
    need = gpus.read_need(annotations)
    has_rules = pod_affinity.read_inter_pod_rules(spec, {NAMESPACE: namespace}) is not None
    shape = PodShape(
        requests=_sorted(requests, need),
        constraints=read_constraints(spec),
        gpus=need,
        volumes=read_claim_uses(namespace, spec),
        gates=tuple(gate["name"] for gate in spec.get("schedulingGates") or ()),
        unmasked=gpus.UNMASKED in annotations,
        devices=DeviceNeed(claims) if claims else None,
    )
    limits = tuple(sorted(pod_limits(template).items()))
    return TemplateFacts(_shared(shape), has_rules, scope_of(template), limits)


def shape_of(job: Job, task: Task, facts: TemplateFacts) -> PodShape:
    """The template's shape, with what the job and the task add to it."""
    spec = task.template.get("spec") or {}
    added: dict[str, Any] = {}
    if facts.has_inter_pod_rules:
        added["inter_pod"] = _inter_pod_rules(job, task)
    if job.volumes:
        added["volumes"] = read_claim_uses(job.namespace, spec, job)
    if job.exclusive:
        added["exclusive"] = True
    if task.topology:
        added["topology"] = _topology_constraint(task.topology)
        if partition := task.topology.partition:
            levels = _topology_constraint(partition) or TopologyConstraint(None, None)
            added["partition"] = partition.size, levels
    return _shared(replace(facts.shape, **added)) if added else facts.shape


def _inter_pod_rules(job: Job, task: Task) -> InterPodRules | None:
    labels = member_labels(job.namespace, job.name, task.name, template_labels(job, task).items())
    inter_pod = pod_affinity.read_inter_pod_rules(task.template["spec"], labels)
    if inter_pod and job.indexes(task)[1:]:
        for key in set(inter_pod.keys(required=True)).intersection(_PER_POD_LABELS):
            raise ValueError(f"Muster cannot select pods by {key}, which differs within a task")
    return inter_pod


def read_foreign(pod: Json) -> tuple[PodShape, Labels, tuple[int, ...]]:
    """The shape, labels and GPUs of a pod that is already placed."""
    metadata, spec = pod["metadata"], pod["spec"]
    namespace = metadata.get("namespace") or "default"
    labels = {key: str(value) for key, value in (metadata.get("labels") or {}).items()}
    labels[NAMESPACE] = namespace
    if metadata.get("deletionTimestamp"):
        labels[pod_affinity.TERMINATING] = ""
    annotations = metadata.get("annotations") or {}
    assigned = gpus.read_assigned(annotations) if gpus.ASSIGNED in annotations else ()
    try:
        need = gpus.read_need(annotations) if assigned else None
    except ValueError:
        need = None  # Whatever its annotations say, the pod still fills its node.
    inter_pod = pod_affinity.read_inter_pod_rules(spec, labels)
    volumes = read_claim_uses(namespace, spec)
    shape = PodShape(_sorted(pod_requests(pod), need), _ANYWHERE, need, inter_pod, volumes)
    # Few pods share their claims, so such a shape would only crowd the cache.
    return shape if volumes else _shared(shape), labels, assigned


def rules_of(job: Job) -> Rules:
    candidates = frozenset(job.candidate_nodes) if job.candidate_nodes else None
    return Rules(candidates, _topology_constraint(job.topology))


def template_labels(job: Job, task: Task) -> dict[str, str]:
    """With those that the job's kind adds, which a template that was never rendered lacks."""
    given = (task.template.get("metadata") or {}).get("labels") or {}
    labels = {key: str(value) for key, value in given.items()}
    plugins = job.plugins or ()
    if "batch" in plugins:
        labels = {"job-name": job.name, "batch.kubernetes.io/job-name": job.name} | labels
    if "kubeflow" in plugins:
        marks = {"job-name": job.name, "replica-type": task.name}
        labels = {f"training.kubeflow.org/{key}": value for key, value in marks.items()} | labels
    if "jobset" in plugins:
        marks = {"jobset-name": job.name, "replicatedjob-name": task.name}
        labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in marks.items()} | labels
    if "lsf" in plugins:
        labels = {"lsf.ibm.com/jobId": job.name} | labels
    return labels


def index_labels(shared: Labels, index: int) -> dict[str, str]:
    """The labels that tell apart the pods of a task, all of which have the `shared` ones."""
    keys = ["muster.sh/index", "volcano.sh/task-index"]
    if "batch.kubernetes.io/job-name" in shared:
        keys.append("batch.kubernetes.io/job-completion-index")
    if "training.kubeflow.org/job-name" in shared:
        keys.append("training.kubeflow.org/replica-index")
    return dict.fromkeys(keys, str(index))


def member_labels(namespace: str, job: str, task: str, own: Iterable[tuple[str, str]]) -> Labels:
    """The labels that all of a task's pods will have. Pods that Volcano made keep its own."""
    volcanos = {
        "volcano.sh/job-name": job,
        "volcano.sh/job-namespace": namespace,
        "volcano.sh/task-spec": task,
    }
    return volcanos | dict(own) | {NAMESPACE: namespace, JOB_LABEL: job, "muster.sh/task": task}


def reduce_template(template: Json) -> Json:
    """The parts of a pod or template that its shape depends on, labels aside."""
    spec = template.get("spec") or {}
    reduced = {name: spec[name] for name in _SPEC_FIELDS if spec.get(name)}
    for kind in ("containers", "initContainers"):
        if spec.get(kind):
            reduced[kind] = [_reduce_container(spec, container) for container in spec[kind]]
    volumes = spec.get("volumes") or ()
    if claims := [v for v in volumes if v.get("persistentVolumeClaim") or v.get("ephemeral")]:
        reduced["volumes"] = claims
    annotations = (template.get("metadata") or {}).get("annotations") or {}
    kept = {
        name: annotations[name]
        for name in (*gpus.ANNOTATIONS, gpus.UNMASKED)
        if name in annotations
    }
    return {"metadata": {"annotations": kept} if kept else {}, "spec": reduced}


def _reduce_container(spec: Json, container: Json) -> Json:
    kept = ("name", "resources", "restartPolicy")
    reduced = {name: container[name] for name in kept if container.get(name)}
    if ports := pod_affinity.host_ports(spec, container):
        reduced["ports"] = ports
    return reduced


def _topology_constraint(levels: controls.Levels | None) -> TopologyConstraint | None:
    if levels is None or not (levels.required or levels.preferred):
        return None
    apart = isinstance(levels, controls.Partition) and bool(levels.apart)
    return TopologyConstraint(levels.required, levels.preferred, apart)


def _sorted(requests: Amounts, need: GpuNeed | None) -> tuple[tuple[str, int], ...]:
    return _shared_requests(tuple(sorted((requests | need.amounts if need else requests).items())))


@lru_cache(maxsize=4096)
def _shared_requests(requests: tuple[tuple[str, int], ...]) -> tuple[tuple[str, int], ...]:
    """Pods with claims of their own differ in shape, but seldom in this."""
    return requests


_ANYWHERE = Constraints()


@lru_cache(maxsize=16384)
def _shared(shape: PodShape) -> PodShape:
    """One object for equal shapes, which saves memory and makes comparing them quick."""
    return shape
