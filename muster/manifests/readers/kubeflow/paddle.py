"""Reads a PaddleJob (`kubeflow.org/v1`)."""

from muster.manifests.parsing.problems import Reading
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.kubeflow import training
from muster.models.job import Job
from muster.values.base import Json


class _Spec(training.TrainingSpec):
    paddle_replica_specs: dict[str, training.ReplicaSpec]
    elastic_policy: Json | None = None


def read_paddle_job(document: Json, reading: Reading) -> Job:
    job, spec = open_manifest(document, _Spec, reading)
    roles = {"Master": "OnFailure", "Worker": "OnFailure"}
    training.read_roles(job, spec.paddle_replica_specs, "spec.paddleReplicaSpecs", roles, reading)
    if spec.elastic_policy:
        reading.warn("spec.elasticPolicy", "is ignored; the job runs with all its replicas")
    leader = training.role(job, "master") or training.role(job, "worker")
    plugins = {"paddle": training.port_option(leader, "master")}
    return training.finish_training(job, spec, plugins, ("master", "worker"), reading)
