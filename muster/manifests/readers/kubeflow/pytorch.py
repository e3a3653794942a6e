"""Reads a PyTorchJob (`kubeflow.org/v1`)."""

from typing import Any

from muster.manifests.parsing.problems import FieldError, Reading
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.kubeflow import training
from muster.models.job import Job
from muster.values.base import Json, Spec
from muster.values.scalars import Count, Positive, Text


class _Setting(Spec):
    key: str
    value: Text = ""


class _ElasticPolicy(Spec):
    min_replicas: Positive | None = None
    max_replicas: Positive | None = None
    rdzv_backend: str | None = None
    rdzv_port: Positive | None = None
    rdzv_host: str | None = None
    rdzv_id: Text | None = None
    rdzv_conf: list[_Setting] | None = None
    standalone: bool | None = None
    n_proc_per_node: Positive | None = None
    max_restarts: Count | None = None
    metrics: list[Any] | None = None


class _Spec(training.TrainingSpec):
    pytorch_replica_specs: dict[str, training.ReplicaSpec]
    elastic_policy: _ElasticPolicy | None = None
    nproc_per_node: Text | None = None


def read_pytorch_job(document: Json, reading: Reading) -> Job:
    job, spec = open_manifest(document, _Spec, reading)
    roles = {"Master": "OnFailure", "Worker": "OnFailure"}
    training.read_roles(job, spec.pytorch_replica_specs, "spec.pytorchReplicaSpecs", roles, reading)
    training.single(job, "master")
    leader = training.role(job, "master") or training.role(job, "worker")
    per_node = spec.nproc_per_node or (spec.elastic_policy and spec.elastic_policy.n_proc_per_node)
    options = training.port_option(leader, "pytorchjob-port")
    options.append(f"--nproc-per-node={per_node or 'auto'}")
    if spec.elastic_policy:
        options += _make_elastic(job, spec.elastic_policy, reading)
    return training.finish_training(job, spec, {"pytorch": options}, ("master", "worker"), reading)


def _make_elastic(job: Job, policy: _ElasticPolicy, reading: Reading) -> list[str]:
    """The job starts with as many of its workers as fit, and at least minReplicas."""
    workers = training.role(job, "worker")
    if workers is None:
        raise FieldError("spec.elasticPolicy", "needs a Worker")
    least = policy.min_replicas or policy.max_replicas or workers.replicas
    most = policy.max_replicas or max(least, workers.replicas)
    if not least <= workers.replicas <= most:
        cause = f"the {workers.replicas} workers are not within {least} to {most} replicas"
        raise FieldError("spec.elasticPolicy", cause)
    workers.min_available = least
    if not training.role(job, "master"):
        job.min_success = 1  # torchrun exits only when the whole group has finished.
    if policy.metrics:
        reading.warn("spec.elasticPolicy.metrics", "is ignored; the job grows when there is room")
    options = {
        "nnodes": f"{least}:{most}",
        "port": policy.rdzv_port,
        "rdzv-backend": policy.rdzv_backend,
        "rdzv-host": policy.rdzv_host,
        "rdzv-id": policy.rdzv_id,
        "rdzv-conf": ",".join(f"{each.key}={each.value}" for each in policy.rdzv_conf or ())
        or None,
        "max-restarts": policy.max_restarts,
        "standalone": policy.standalone or None,
    }
    return [f"--{name}={value}" for name, value in options.items() if value is not None]
