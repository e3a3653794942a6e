"""Reads a Volcano Job (`batch.volcano.sh/v1alpha1`)."""

from typing import Literal

from pydantic import Field

from muster.manifests.checks.templates import read_template
from muster.manifests.parsing.limits import MAX_TASKS
from muster.manifests.parsing.problems import FieldError, Reading
from muster.manifests.readers.annotations import check_numa
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.podgroup import NetworkTopology
from muster.models.controls import Partition, Topology, Volume
from muster.models.job import Job, Task, TaskDependency
from muster.models.policies import Action, Policy
from muster.values.base import Json, Spec
from muster.values.duration import Duration
from muster.values.scalars import Count, Integer, Positive, Text

_DEFAULT_RUNS = 3


class _PartitionPolicy(Spec):
    total_partitions: Positive
    partition_size: Positive
    min_partitions: Count | None = None
    network_topology: NetworkTopology | None = None


class _Dependency(Spec):
    name: list[str] | None = None
    iteration: Literal["all", "any", ""] = "all"


class _Task(Spec):
    name: Text = ""
    replicas: Count = 1
    min_available: Count | None = None
    template: Json
    policies: list[Policy] | None = None
    max_retry: Integer | None = None
    depends_on: _Dependency | None = None
    topology_policy: str | None = None
    partition_policy: _PartitionPolicy | None = None


class _JobSpec(Spec):
    tasks: list[_Task] = Field(max_length=MAX_TASKS)
    scheduler_name: str | None = None
    queue: Text | None = None
    priority_class_name: str | None = None
    min_available: Count | None = None
    min_success: Positive | None = None
    max_retry: Count = _DEFAULT_RUNS
    policies: list[Policy] | None = None
    plugins: dict[str, list[str]] | None = None
    volumes: list[Volume] | None = None
    running_estimate: Duration | None = None
    ttl_seconds_after_finished: Count | None = None
    network_topology: NetworkTopology | None = None


_AS_WRITTEN = (
    "queue",
    "priority_class_name",
    "min_success",
    "max_retry",
    "policies",
    "plugins",
    "volumes",
    "running_estimate",
    "ttl_seconds_after_finished",
)


def read_volcano_job(document: Json, reading: Reading) -> Job:
    job, spec = open_manifest(document, _JobSpec, reading)
    for field in (*_AS_WRITTEN, "tasks", "min_available"):
        alias = Job.model_fields[field].alias or field
        reading.origins[alias] = f"spec.{alias}"
    for field in _AS_WRITTEN:
        setattr(job, field, getattr(spec, field))
    job.tasks = [_task(task, f"spec.tasks[{at}]", reading) for at, task in enumerate(spec.tasks)]
    job.on_pod_failure = Action.CONTINUE
    if not reading.legacy:  # Volcano's maxRetry counts the first run too, and 0 is unset.
        job.max_retry = (spec.max_retry or _DEFAULT_RUNS) - 1
        job.stable_pod_names = job.lost_pods_use_retries = True
    if spec.network_topology:
        job.topology = spec.network_topology.read("spec.networkTopology")
    _set_minima(job, spec.min_available, reading)
    return job


def _task(spec: _Task, path: str, reading: Reading) -> Task:
    task = Task(
        name=spec.name,
        replicas=spec.replicas,
        min_available=spec.min_available,
        template=read_template(spec.template, f"{path}.template", reading),
        policies=spec.policies or None,
        max_retry=None if spec.max_retry in (0, 3) else spec.max_retry,
    )
    if spec.depends_on and spec.depends_on.name:
        iteration = spec.depends_on.iteration or "all"
        task.depends_on = TaskDependency(name=spec.depends_on.name, iteration=iteration)
    if spec.topology_policy:
        check_numa(spec.topology_policy, f"{path}.topologyPolicy", reading)
    if policy := spec.partition_policy:
        path += ".partitionPolicy"
        if policy.total_partitions * policy.partition_size != task.replicas:
            raise FieldError(
                path, f"totalPartitions x partitionSize must be {task.replicas} replicas"
            )
        if policy.min_partitions:
            task.min_available = policy.min_partitions * policy.partition_size
        if policy.network_topology or not reading.legacy:
            network = policy.network_topology
            levels = network.read(f"{path}.networkTopology").to_json() if network else {}
            task.topology = Topology(partition=Partition(size=policy.partition_size, **levels))
    return task


def _set_minima(job: Job, minimum: int | None, reading: Reading) -> None:
    """Volcano reads 0 as unset, and drops the tasks' minima if the job's is below their sum."""
    dropped = bool(minimum) and (minimum or 0) < job.minimum
    job.min_available = minimum or None
    for position, task in enumerate(job.tasks):
        if task.min_available == task.replicas:
            task.min_available = None
        elif dropped and task.min_available is not None and task.min_available < task.replicas:
            cause = "is ignored, as in Volcano, since the job's is below the tasks' sum"
            reading.warn(f"spec.tasks[{position}].minAvailable", cause)
            task.min_available = None
