"""Reads a Kubernetes Job (`batch/v1`)."""

from typing import Literal

from pydantic import Field

from muster.manifests.checks.templates import read_template
from muster.manifests.parsing.problems import FieldError, Reading
from muster.manifests.readers.envelope import is_held, open_manifest
from muster.models.job import Job, Task
from muster.models.policies import Action, Event, Policy, SuccessRule
from muster.values.base import Json, Spec
from muster.values.scalars import Count, Integer, Positive, Text

_ACTIONS = {
    "FailJob": Action.TERMINATE_JOB,
    "FailIndex": Action.CONTINUE,
    "Ignore": Action.REPLACE_POD,
    "Count": Action.RESTART_POD,
}
_CONTROLLER_LABELS = frozenset(
    prefix + key
    for prefix in ("", "batch.kubernetes.io/")
    for key in ("controller-uid", "job-name")
)
DEFAULT_BACKOFF_LIMIT = 6
_NO_LIMIT = 2**31 - 1
"""The API server's default for backoffLimit beside backoffLimitPerIndex."""


class _ExitCodes(Spec):
    container_name: str | None = None
    operator: Literal["In", "NotIn"]
    values: list[Integer] = Field(min_length=1)


class _PodCondition(Spec):
    type: Literal["DisruptionTarget"]
    status: Literal["True", True] = "True"


class _FailureRule(Spec):
    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: list[_PodCondition] | None = None


class _FailurePolicy(Spec):
    rules: list[_FailureRule]


class _SuccessRule(Spec):
    succeeded_count: Positive | None = None
    succeeded_indexes: Text | None = None


class _SuccessPolicy(Spec):
    rules: list[_SuccessRule] = Field(min_length=1)


class JobSpec(Spec):
    """The `spec` of a Kubernetes Job."""

    template: Json
    parallelism: Positive = 1
    completions: Positive | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] | None = None
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    max_failed_indexes: Count | None = None
    active_deadline_seconds: Positive | None = None
    pod_failure_policy: _FailurePolicy | None = None
    success_policy: _SuccessPolicy | None = None
    ttl_seconds_after_finished: Count | None = None
    suspend: bool | None = None
    # These concern the Job controller alone. A pod is always replaced only once it has ended.
    selector: Json | None = None
    manual_selector: bool | None = None
    pod_replacement_policy: str | None = None
    managed_by: str | None = None

    def read_task(self, name: str, path: str, indexed: bool, reading: Reading) -> Task:
        template = _without_controller_labels(self.template)
        task = Task(
            name=name,
            template=read_template(template, f"{path}.template", reading),
            replicas=min(self.parallelism, self.completions or self.parallelism),
        )
        if task.template.get("spec", {}).get("restartPolicy") == "Always":
            raise FieldError(f"{path}.template.spec.restartPolicy", "must be Never or OnFailure")
        if (self.completions or 0) > task.replicas:
            task.completions = self.completions
        if self.completions is None and task.replicas > 1 and not (indexed or reading.legacy):
            task.work_queue = True
        task.policies = self._policies(f"{path}.podFailurePolicy.rules", reading) or None
        return task

    def _policies(self, path: str, reading: Reading) -> list[Policy]:
        policies = []
        on_eviction = False
        rules = self.pod_failure_policy.rules if self.pod_failure_policy else []
        for position, rule in enumerate(rules):
            where, policy = f"{path}[{position}]", Policy(action=_ACTIONS[rule.action])
            if bool(rule.on_exit_codes) == bool(rule.on_pod_conditions):
                raise FieldError(where, "needs either onExitCodes or onPodConditions")
            if rule.action == "FailIndex" and self.backoff_limit_per_index is None:
                raise FieldError(f"{where}.action", "FailIndex needs backoffLimitPerIndex")
            if codes := rule.on_exit_codes:
                policy.container = codes.container_name
                field = "exit_codes" if codes.operator == "In" else "exit_codes_except"
                setattr(policy, field, codes.values)
                policies.append(policy)
            elif not on_eviction:
                on_eviction = True
                if rule.action != "Ignore" or not reading.legacy:
                    policy.event = Event.POD_EVICTED
                    policies.append(policy)
        return policies


def restarts_in_place(task: Task) -> bool:
    return bool(task.template.get("spec", {}).get("restartPolicy") == "OnFailure")


def restart_limit(backoff_limit: int, reading: Reading) -> int:
    """Restarts in place fail a job when they reach its backoffLimit, not when they pass it."""
    return backoff_limit if reading.legacy else max(backoff_limit - 1, 0)


def read_batch_job(document: Json, reading: Reading) -> Job:
    job, spec = open_manifest(document, JobSpec, reading)
    reading.origins |= {
        "tasks": "spec.parallelism",
        "tasks[0]": "spec",
        "tasks[0].policies": "spec.podFailurePolicy.rules",
        "tasks[0].successRules": "spec.successPolicy.rules",
        "minSuccess": "spec.successPolicy",
    }
    job.labels = {k: v for k, v in (job.labels or {}).items() if k not in _CONTROLLER_LABELS}
    indexed = spec.completion_mode == "Indexed"
    job.tasks = [spec.read_task("main", "spec", indexed, reading)]
    job.plugins = {"batch": ["--indexed"] if indexed else []}
    job.peers = False
    if spec.backoff_limit_per_index is not None and not indexed:
        raise FieldError("spec.backoffLimitPerIndex", "needs completionMode: Indexed")
    _set_failures(job, spec, reading)
    for position, rule in enumerate(spec.success_policy.rules if spec.success_policy else ()):
        _add_success_rule(job, rule, f"spec.successPolicy.rules[{position}]", reading)
    job.active_deadline = spec.active_deadline_seconds
    job.ttl_seconds_after_finished = spec.ttl_seconds_after_finished
    job.hold = is_held(job, spec.suspend)
    return job


def _set_failures(job: Job, spec: JobSpec, reading: Reading) -> None:
    task, limit = job.tasks[0], spec.backoff_limit
    job.on_pod_failure, job.max_failed_indexes = Action.RESTART_POD, spec.max_failed_indexes
    job.independent_pods = None if reading.legacy else True
    if spec.backoff_limit_per_index is not None:
        job.max_retry, job.retry_per_index = spec.backoff_limit_per_index, True
        if reading.legacy:
            limit = job.max_retry
        else:
            limit = task.backoff_limit = None if limit == _NO_LIMIT else limit
    elif spec.max_failed_indexes is not None:
        raise FieldError("spec.maxFailedIndexes", "needs backoffLimitPerIndex")
    else:
        limit = job.max_retry = DEFAULT_BACKOFF_LIMIT if limit is None else limit
    if restarts_in_place(task) and limit is not None:
        job.restart_limit = restart_limit(limit, reading)


def _add_success_rule(job: Job, rule: _SuccessRule, path: str, reading: Reading) -> None:
    task, count = job.tasks[0], rule.succeeded_count
    if rule.succeeded_indexes is None and count:
        job.min_success = min(job.min_success or count, count)
    elif rule.succeeded_indexes is None or reading.legacy:
        raise FieldError(path, "needs succeededIndexes or succeededCount")
    else:
        added = SuccessRule(indexes=rule.succeeded_indexes, count=count)
        task.success_rules = [*(task.success_rules or ()), added]


def _without_controller_labels(template: Json) -> Json:
    """`kubectl get` shows the labels that tied the pods to the old Job object."""
    metadata = template.get("metadata")
    if not isinstance(metadata, dict) or not isinstance(metadata.get("labels"), dict):
        return template
    labels = {k: v for k, v in metadata["labels"].items() if k not in _CONTROLLER_LABELS}
    return template | {"metadata": metadata | {"labels": labels}}
