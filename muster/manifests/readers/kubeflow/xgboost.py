"""Reads an XGBoostJob (`kubeflow.org/v1`)."""

from muster.manifests.parsing.problems import Reading
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.kubeflow import training
from muster.models.job import Job
from muster.values.base import Json

_PORT = "xgboostjob-port"


class _Spec(training.TrainingSpec):
    xgb_replica_specs: dict[str, training.ReplicaSpec]


def read_xgboost_job(document: Json, reading: Reading) -> Job:
    job, spec = open_manifest(document, _Spec, reading)
    roles = {"Master": "Never", "Worker": "Never"}
    training.read_roles(job, spec.xgb_replica_specs, "spec.xgbReplicaSpecs", roles, reading)
    training.single(job, "master")
    options = [
        *training.port_option(training.role(job, "master"), _PORT),
        *training.port_option(training.role(job, "worker"), _PORT, "worker-port"),
    ]
    return training.finish_training(job, spec, {"xgboost": options}, ("master",), reading)
