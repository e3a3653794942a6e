"""Reads a JAXJob (`kubeflow.org/v1`)."""

from muster.manifests.parsing.problems import Reading
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.kubeflow import training
from muster.models.job import Job
from muster.values.base import Json


class _Spec(training.TrainingSpec):
    jax_replica_specs: dict[str, training.ReplicaSpec]


def read_jax_job(document: Json, reading: Reading) -> Job:
    job, spec = open_manifest(document, _Spec, reading)
    roles = {"Worker": "Never"}
    training.read_roles(job, spec.jax_replica_specs, "spec.jaxReplicaSpecs", roles, reading)
    plugins = {"jax": training.port_option(training.role(job, "worker"), "jaxjob-port")}
    return training.finish_training(job, spec, plugins, ("worker",), reading)
