"""Reads an MPIJob (`kubeflow.org/v2beta1` or `v1`)."""

from typing import Literal

from muster.manifests.parsing.problems import Reading
from muster.manifests.readers.batch import DEFAULT_BACKOFF_LIMIT, restart_limit
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.kubeflow import training
from muster.models.job import Job, TaskDependency
from muster.models.policies import Action
from muster.values.base import Json
from muster.values.pod_templates import first_container
from muster.values.scalars import Positive


class _Spec(training.TrainingSpec):
    mpi_replica_specs: dict[str, training.ReplicaSpec]
    slots_per_worker: Positive = 1
    ssh_auth_mount_path: str = "/root/.ssh"
    mpi_implementation: Literal["OpenMPI", "Intel", "MPICH"] = "OpenMPI"
    launcher_creation_policy: Literal["AtStartup", "WaitForWorkersReady"] = "AtStartup"
    run_launcher_as_worker: bool = False
    main_container: str | None = None


def read_mpi_job(document: Json, reading: Reading) -> Job:
    job, spec = open_manifest(document, _Spec, reading)
    roles = {"Launcher": "OnFailure", "Worker": "Never"}
    training.read_roles(job, spec.mpi_replica_specs, "spec.mpiReplicaSpecs", roles, reading)
    training.single(job, "launcher")
    launcher, workers = training.role(job, "launcher"), training.role(job, "worker")
    if workers and workers.template["spec"].get("containers"):
        container = first_container(workers.template)
        if not container.get("command") and not container.get("args"):
            container["command"] = ["/usr/sbin/sshd", "-De"]
    if launcher and workers and spec.launcher_creation_policy == "WaitForWorkersReady":
        launcher.depends_on = TaskDependency(name=["worker"])
    if document["apiVersion"] == "kubeflow.org/v1":
        cause = "the launcher reaches workers by ssh, as in v2beta1, so their image needs sshd"
        reading.warn("apiVersion", cause)
    if spec.main_container:
        reading.warn("spec.mainContainer", "is ignored: ssh reaches whichever container runs sshd")
    mpi = [
        "--master=launcher",
        f"--implementation={spec.mpi_implementation}",
        f"--slots={spec.slots_per_worker}",
        *(["--master-is-worker"] if spec.run_launcher_as_worker else []),
    ]
    plugins = {"mpi": mpi, "ssh": [f"--ssh-key-file-path={spec.ssh_auth_mount_path}"]}
    training.finish_training(job, spec, plugins, ("launcher",), reading)
    # The operator runs the launcher as a Kubernetes Job, which retries unless told otherwise.
    job.on_pod_failure = Action.RESTART_JOB
    if spec.policy.backoff_limit is None:
        job.max_retry = DEFAULT_BACKOFF_LIMIT
        job.restart_limit = restart_limit(DEFAULT_BACKOFF_LIMIT, reading)
    return job
