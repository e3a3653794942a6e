"""Reads a JobSet (`jobset.x-k8s.io/v1alpha2`). Each replicated job becomes one task."""

from typing import Any, Literal

from pydantic import Field

from muster.manifests.checks.conform import conform
from muster.manifests.parsing.limits import MAX_TASKS
from muster.manifests.parsing.problems import FieldError, Reading, suggest
from muster.manifests.readers.annotations import apply_podset, marks_of
from muster.manifests.readers.batch import DEFAULT_BACKOFF_LIMIT, JobSpec, restarts_in_place
from muster.manifests.readers.envelope import is_held, open_manifest
from muster.manifests.readers.spreading import EXCLUSIVE_TOPOLOGY, exclusive_partition
from muster.models.job import Job, Task, TaskDependency
from muster.models.policies import Action, Event, Policy
from muster.values.base import Json, Spec
from muster.values.pod_templates import section
from muster.values.scalars import Count

_UNSUPPORTED_IN_CHILDREN = ("backoff_limit_per_index", "max_failed_indexes", "success_policy")


class _JobTemplate(Spec):
    metadata: Json = Field(default_factory=dict)
    spec: JobSpec


class _Dependency(Spec):
    name: str
    status: Literal["Ready", "Complete"]


class _ReplicatedJob(Spec):
    name: str
    template: _JobTemplate
    replicas: Count = 1
    group_name: str | None = None
    depends_on: list[_Dependency] | None = None

    @property
    def backoff_limit(self) -> int:
        limit = self.template.spec.backoff_limit
        return DEFAULT_BACKOFF_LIMIT if limit is None else limit


class _Network(Spec):
    enable_dns_hostnames: bool = Field(default=True, alias="enableDNSHostnames")
    subdomain: str | None = None
    publish_not_ready_addresses: Literal[True] = True


class _Targeted(Spec):
    target_replicated_jobs: list[str] | None = None

    def targets(self, job: Job, path: str) -> list[Task]:
        known = [task.name for task in job.tasks]
        for name in self.target_replicated_jobs or ():
            if name not in known:
                raise FieldError(
                    f"{path}.targetReplicatedJobs", f"{name!r}: {suggest(name, known)}"
                )
        return [task for task in job.tasks if task.name in (self.target_replicated_jobs or known)]


class _SuccessPolicy(_Targeted):
    operator: Literal["All", "Any"] = "All"


class _FailureRule(_Targeted):
    name: str | None = None
    action: Literal["FailJobSet", "RestartJobSet"]
    on_job_failure_reasons: list[Any] | None = None
    on_job_failure_message_patterns: list[Any] | None = None


class _FailurePolicy(Spec):
    max_restarts: Count = 0
    restart_strategy: Literal["Recreate", "BlockingRecreate"] | None = None
    rules: list[_FailureRule] | None = None


class _StartupPolicy(Spec):
    startup_policy_order: Literal["AnyOrder", "InOrder"] = "AnyOrder"


class _Coordinator(Spec):
    replicated_job: str
    job_index: Count = 0
    pod_index: Count = 0


class _Spec(Spec):
    replicated_jobs: list[_ReplicatedJob] = Field(min_length=1, max_length=MAX_TASKS)
    network: _Network = Field(default_factory=_Network)
    success_policy: _SuccessPolicy = Field(default_factory=_SuccessPolicy)
    failure_policy: _FailurePolicy = Field(default_factory=_FailurePolicy)
    startup_policy: _StartupPolicy = Field(default_factory=_StartupPolicy)
    coordinator: _Coordinator | None = None
    suspend: bool | None = None
    managed_by: str | None = None
    ttl_seconds_after_finished: Count | None = None


def read_jobset(document: Json, reading: Reading) -> Job:
    job, spec = open_manifest(document, _Spec, reading)
    reading.origins |= {"tasks": "spec.replicatedJobs", "plugins.jobset": "spec.network"}
    sizes = []
    for position, child in enumerate(spec.replicated_jobs):
        path = f"spec.replicatedJobs[{position}]"
        reading.origins[f"tasks[{position}].template"] = f"{path}.template.spec.template"
        task = _task(child, path, reading)
        if position and spec.startup_policy.startup_policy_order == "InOrder":
            task.depends_on = TaskDependency(name=[job.tasks[-1].name])
        job.tasks.append(task)
        apply_podset(task, marks := marks_of(job, [task]), task.replicas)
        if (mark := marks.get(EXCLUSIVE_TOPOLOGY)) and task.replicas:
            exclusive_partition(task, task.replicas, mark)
        if child.replicas > 1:
            sizes.append(f"{task.name}:{task.replicas}")
        task.replicas *= child.replicas
    options = [f"--pods-per-job={','.join(sizes)}"] if sizes else []
    job.peers = spec.network.enable_dns_hostnames
    if job.peers and spec.network.subdomain not in (None, job.name):
        options.append(f"--subdomain={spec.network.subdomain}")
    if lead := spec.coordinator:
        _Targeted(target_replicated_jobs=[lead.replicated_job]).targets(job, "spec.coordinator")
        options.append(f"--coordinator={lead.replicated_job}-{lead.job_index}-{lead.pod_index}")
    job.plugins = {"jobset": options}
    (_set_legacy_failures if reading.legacy else _set_failures)(job, spec)
    _set_ending(job, spec)
    limits = {child.template.spec.active_deadline_seconds for child in spec.replicated_jobs}
    if len(limits) > 1:
        raise FieldError("spec.replicatedJobs", "activeDeadlineSeconds must be the same in all")
    job.run_limit = limits.pop()
    job.ttl_seconds_after_finished = spec.ttl_seconds_after_finished
    job.hold = is_held(job, spec.suspend)
    return job


def _task(child: _ReplicatedJob, path: str, reading: Reading) -> Task:
    spec, where = child.template.spec, f"{path}.template.spec"
    for field in _UNSUPPORTED_IN_CHILDREN:
        if getattr(spec, field) is not None:
            alias = JobSpec.model_fields[field].alias
            raise FieldError(f"{where}.{alias}", "is not supported in a JobSet")
    ignored = {
        f"{path}.groupName": child.group_name not in (None, "default"),
        f"{where}.suspend": spec.suspend,
        f"{where}.ttlSecondsAfterFinished": spec.ttl_seconds_after_finished is not None,
    }
    for field in (field for field, used in ignored.items() if used):
        reading.warn(field, "is ignored: a JobSet runs as one job")
    task = spec.read_task(child.name, where, spec.completion_mode != "NonIndexed", reading)
    if task.completions and child.replicas != 1:
        raise FieldError(f"{where}.completions", "must equal parallelism unless replicas is 1")
    # There are no child Job objects, so what was said of them is said of their pods.
    metadata = conform(child.template.metadata, "Metadata", f"{path}.template.metadata", reading)
    for key, value in metadata.get("annotations", {}).items():
        section(task.template, "metadata", "annotations").setdefault(key, value)
    if child.depends_on:
        if len(statuses := {each.status for each in child.depends_on}) > 1:
            raise FieldError(f"{path}.dependsOn", "takes Ready or Complete, not both")
        names = [each.name for each in child.depends_on]
        task.depends_on = TaskDependency(name=names, completed="Complete" in statuses or None)
    return task


def _set_failures(job: Job, spec: _Spec) -> None:
    """Each Job has its own backoffLimit. One that fails restarts the set, or fails it."""
    job.independent_pods, job.on_pod_failure = True, Action.RESTART_POD
    job.max_retry, actions = spec.failure_policy.max_restarts, _failure_actions(job, spec)
    for task, child in zip(job.tasks, spec.replicated_jobs, strict=True):
        restarts = job.max_retry and actions.get(task.name) != "FailJobSet"
        action = Action.RESTART_JOB if restarts else Action.TERMINATE_JOB
        task.backoff_limit = child.backoff_limit
        task.max_retry = max(child.backoff_limit, 1) if restarts_in_place(task) else -1
        for policy in task.policies or ():
            if policy.action is Action.TERMINATE_JOB:  # FailJob fails only the child.
                policy.action = action
        _add_policy(task, Event.TASK_FAILED, action)


def _failure_actions(job: Job, spec: _Spec) -> dict[str, str]:
    """By task, the action of the first rule that targets it."""
    actions: dict[str, str] = {}
    for position, rule in enumerate(spec.failure_policy.rules or ()):
        path = f"spec.failurePolicy.rules[{position}]"
        if rule.on_job_failure_reasons or rule.on_job_failure_message_patterns:
            raise FieldError(path, "onJobFailureReasons and message patterns are not supported")
        for task in rule.targets(job, path):
            actions.setdefault(task.name, rule.action)
    return actions


def _set_legacy_failures(job: Job, spec: _Spec) -> None:
    """Release 0.1 had one count of retries: the set's restarts if it has any, else its pods'."""
    restarts, actions = spec.failure_policy.max_restarts, _failure_actions(job, spec)
    backoff_limit = max(child.backoff_limit for child in spec.replicated_jobs)
    job.max_retry = restarts or backoff_limit
    job.on_pod_failure = Action.RESTART_JOB if restarts else Action.RESTART_POD
    for task, child in zip(job.tasks, spec.replicated_jobs, strict=True):
        if restarts_in_place(task) and (restarts or not child.backoff_limit):
            task.template["spec"]["restartPolicy"] = "Never"
        elif restarts_in_place(task):
            job.restart_limit = backoff_limit
        if restarts and actions.get(task.name) != "FailJobSet":
            for policy in task.policies or ():  # A child's failure only restarts the set.
                if policy.action in (Action.TERMINATE_JOB, Action.RESTART_POD):
                    policy.action = Action.RESTART_JOB
        elif restarts or (backoff_limit and not child.backoff_limit):
            _add_policy(task, Event.POD_FAILED, Action.TERMINATE_JOB)


def _set_ending(job: Job, spec: _Spec) -> None:
    policy, path = spec.success_policy, "spec.successPolicy"
    targets = policy.targets(job, path)
    if policy.operator == "All" and len(targets) == len(job.tasks):
        return
    if policy.operator == "All" and len(targets) > 1:
        raise FieldError(path, "All is supported for one replicated job, or for every one")
    replicated = {child.name for child in spec.replicated_jobs if child.replicas > 1}
    for task in targets:
        if policy.operator == "Any" and task.name in replicated:
            raise FieldError(
                path, f"Any is not supported for {task.name}, which has several replicas"
            )
        _add_policy(task, Event.TASK_COMPLETED, Action.COMPLETE_JOB)


def _add_policy(task: Task, event: Event, action: Action) -> None:
    task.policies = [*(task.policies or ()), Policy(event=event, action=action)]
