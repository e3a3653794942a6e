"""Reads a TFJob (`kubeflow.org/v1`)."""

from typing import Literal

from muster.manifests.parsing.problems import Reading
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.kubeflow import training
from muster.models.job import Job
from muster.values.base import Json

_ROLES = dict.fromkeys(("Chief", "Master", "PS", "Worker", "Evaluator"), "Never")
_ENDS_WITH = ("chief", "master", "worker")


class _Spec(training.TrainingSpec):
    tf_replica_specs: dict[str, training.ReplicaSpec]
    success_policy: Literal["", "AllWorkers"] = ""
    enable_dynamic_worker: bool = False


def read_tf_job(document: Json, reading: Reading) -> Job:
    job, spec = open_manifest(document, _Spec, reading)
    training.read_roles(job, spec.tf_replica_specs, "spec.tfReplicaSpecs", _ROLES, reading)
    training.single(job, "chief", "master")
    ports = [port for task in job.tasks for port in training.port_option(task, "tfjob-port")]
    if len(set(ports)) > 1:
        reading.warn("spec.tfReplicaSpecs", f"every role gets the first tfjob-port, {ports[0]}")
    options = [*ports[:1], "--sparse" if spec.enable_dynamic_worker else "--environment=cloud"]
    return training.finish_training(job, spec, {"tensorflow": options}, _ENDS_WITH, reading)
