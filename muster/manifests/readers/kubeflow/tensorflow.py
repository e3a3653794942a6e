"""Reads a TFJob (`kubeflow.org/v1`)."""

from typing import Literal

from muster.manifests.parsing.problems import Reading
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.kubeflow import training
from muster.models.job import Job, Task
from muster.models.policies import Action, Event, Policy, SuccessRule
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
    workers = None if reading.legacy else training.role(job, "worker")
    led = training.role(job, "chief") or training.role(job, "master")
    if workers and workers.replicas > 1 and not (led or spec.success_policy == "AllWorkers"):
        workers.success_rules = [SuccessRule(indexes="0")]
    training.finish_training(job, spec, {"tensorflow": options}, _ENDS_WITH, reading)
    # Kubeflow fails any job at its first failed pod if backoffLimit is 0.
    if workers and spec.enable_dynamic_worker and spec.policy.backoff_limit != 0:
        _make_dynamic(workers, ends_job=not led)
    return job


def _make_dynamic(workers: Task, ends_job: bool) -> None:
    """The job goes on without a worker that fails, and a lost one is replaced alone."""
    answers = {Event.POD_FAILED: Action.CONTINUE, Event.POD_EVICTED: Action.REPLACE_POD}
    if ends_job:  # Once all have ended without success, Kubeflow's job would wait for ever.
        answers[Event.TASK_FAILED], workers.max_retry = Action.TERMINATE_JOB, -1
    added = (Policy(event=event, action=action) for event, action in answers.items())
    workers.policies = [*(workers.policies or ()), *added]
