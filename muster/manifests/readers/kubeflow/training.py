"""What Kubeflow's training jobs share: replica specs, the run policy and the way they end."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from muster.manifests.checks.templates import read_template
from muster.manifests.parsing.problems import FieldError, Reading, join, suggest
from muster.manifests.readers.batch import restart_limit
from muster.manifests.readers.envelope import is_held
from muster.manifests.readers.podgroup import apply_min_resources
from muster.models.job import Job, Task
from muster.models.policies import Action, Event, Policy
from muster.values.base import Json, Spec
from muster.values.pod_templates import section
from muster.values.scalars import Count, Positive, Text

CleanPodPolicy = Literal["All", "Running", "None", ""]
_SIGNAL_EXITS = range(128, 256)


class ReplicaSpec(Spec):
    """One role of a training job, such as its workers."""

    replicas: Count = 1
    template: Json
    restart_policy: Literal["Always", "OnFailure", "Never", "ExitCode"] | None = None


class _SchedulingPolicy(Spec):
    min_available: Count | None = None
    queue: Text | None = None
    min_resources: Json | None = None
    priority_class: str | None = None
    schedule_timeout_seconds: Count | None = None


class _RunPolicy(Spec):
    clean_pod_policy: CleanPodPolicy | None = None
    ttl_seconds_after_finished: Count | None = None
    active_deadline_seconds: Positive | None = None
    backoff_limit: Count | None = None
    scheduling_policy: _SchedulingPolicy = Field(default_factory=_SchedulingPolicy)
    suspend: bool | None = None
    managed_by: str | None = None


class TrainingSpec(Spec):
    """The fields that the `spec` of every kind of training job has."""

    run_policy: _RunPolicy = Field(default_factory=_RunPolicy)
    # Older versions of the operators had these outside runPolicy.
    clean_pod_policy: CleanPodPolicy | None = None
    ttl_seconds_after_finished: Count | None = None
    active_deadline_seconds: Positive | None = None
    backoff_limit: Count | None = None

    @property
    def policy(self) -> _RunPolicy:
        older = _RunPolicy.model_fields.keys() & self.model_fields_set
        unset = older - self.run_policy.model_fields_set
        return self.run_policy.model_copy(update={name: getattr(self, name) for name in unset})


def read_roles(
    job: Job,
    replica_specs: Mapping[str, ReplicaSpec],
    path: str,
    restart_defaults: Mapping[str, str],
    reading: Reading,
) -> None:
    """Give the job a task for each role, in the order of `restart_defaults`, which names them."""
    written = {}
    for key in replica_specs:
        role = next((each for each in restart_defaults if each.lower() == key.lower()), None)
        if role is None:
            raise FieldError(join(path, key), f"unknown role; {suggest(key, restart_defaults)}")
        if role in written:
            raise FieldError(join(path, key), f"the role {role} appears twice")
        written[role] = key
    reading.origins["tasks"] = reading.origins["plugins"] = path
    for role in filter(written.__contains__, restart_defaults):
        spec, where = replica_specs[written[role]], join(path, written[role])
        template = read_template(spec.template, f"{where}.template", reading)
        pod = section(template, "spec")
        own = pod.get("restartPolicy")
        restart = spec.restart_policy or (reading.legacy and own) or restart_defaults[role]
        if own not in (None, "Never" if restart == "ExitCode" else restart) and not reading.legacy:
            cause = f"is ignored, as in Kubeflow; the replica spec's is {restart}"
            reading.warn(f"{where}.template.spec.restartPolicy", cause)
        pod["restartPolicy"] = "Never" if restart == "ExitCode" else restart
        task = Task(name=role.lower(), replicas=spec.replicas, template=template)
        if restart == "ExitCode":
            task.policies = [Policy(exit_codes=list(_SIGNAL_EXITS), action=Action.REPLACE_POD)]
        reading.origins[f"tasks[{len(job.tasks)}]"] = where
        job.tasks.append(task)


def role(job: Job, name: str) -> Task | None:
    return next((task for task in job.tasks if task.name == name and task.replicas), None)


def single(job: Job, *names: str) -> None:
    """Refuse more than one pod among these roles."""
    leaders = [(at, task) for at, task in enumerate(job.tasks) if task.name in names]
    if (count := sum(task.replicas for _, task in leaders)) > 1:
        cause = f"a job has one {' or '.join(names)}, not {count}"
        raise FieldError(f"tasks[{leaders[-1][0]}].replicas", cause)


def port_option(task: Task | None, port_name: str, option: str = "port") -> list[str]:
    """The plugin's option for a port that the template declares under Kubeflow's name for it."""
    containers = task.template["spec"].get("containers", ()) if task else ()
    return [
        f"--{option}={port.get('containerPort')}"
        for container in containers
        for port in container.get("ports", ())
        if port.get("name") == port_name
    ][:1]


def finish_training(
    job: Job,
    spec: TrainingSpec,
    plugins: dict[str, list[str]],
    ends_with: Sequence[str],
    reading: Reading,
) -> Job:
    """The first of the roles `ends_with` that the job has ends it by succeeding."""
    last = next(filter(None, (role(job, name) for name in ends_with)), None)
    if last is None:
        raise FieldError("tasks", f"needs a {' or '.join(name.title() for name in ends_with)}")
    policy, path = spec.policy, "spec.runPolicy"
    job.plugins = {"kubeflow": [], **plugins}
    job.on_pod_failure = Action.TERMINATE_JOB
    if policy.backoff_limit is not None:
        job.max_retry = policy.backoff_limit
        job.restart_limit = restart_limit(policy.backoff_limit, reading)
        for rule in (rule for task in job.tasks for rule in task.policies or ()):
            rule.action = Action.RESTART_POD  # ExitCode's retries are counted only under a limit.
    if len(job.tasks) > 1:
        ending = Policy(event=Event.TASK_COMPLETED, action=Action.COMPLETE_JOB)
        last.policies = [*(last.policies or ()), ending]
    job.ttl_seconds_after_finished = policy.ttl_seconds_after_finished
    job.active_deadline = policy.active_deadline_seconds
    job.hold = is_held(job, policy.suspend)
    if policy.clean_pod_policy == "None" and (len(job.tasks) > 1 or last.success_rules):
        reading.warn(
            f"{path}.cleanPodPolicy", "is ignored; pods still running at the end are stopped"
        )
    _schedule(job, policy.scheduling_policy, f"{path}.schedulingPolicy", reading)
    return job


def _schedule(job: Job, policy: _SchedulingPolicy, path: str, reading: Reading) -> None:
    job.queue, job.priority_class_name = policy.queue or None, policy.priority_class or None
    job.min_available = policy.min_available or None
    reading.origins["minAvailable"] = f"{path}.minAvailable"
    if policy.schedule_timeout_seconds:
        reading.warn(f"{path}.scheduleTimeoutSeconds", "is ignored; a waiting job has no pods")
    apply_min_resources(job, policy.min_resources, f"{path}.minResources", reading)
