"""What must hold of a whole job, whichever form it was written in."""

import graphlib
import math
import re
from collections.abc import Mapping, Sequence

from muster.manifests.checks import names
from muster.manifests.checks.artifacts import check_files
from muster.manifests.parsing import limits
from muster.manifests.parsing.problems import FieldError, join, suggest
from muster.models import dependencies
from muster.models.controls import Sweep, Topology
from muster.models.job import Job, Task
from muster.models.policies import Action, Policy
from muster.values.ranges import parse_ranges

_MOST_SUCCESS_RULES = 20
_POSITIVE_DURATIONS = (
    "run_limit",
    "active_deadline",
    "pending_limit",
    "eligible_pending_limit",
    "silence_limit",
)


def check_job(job: Job) -> None:
    _check_names(job)
    _check_counts(job)
    check_policies(job.policies, "policies", job.tasks)
    if job.on_pod_failure is Action.RESUME_JOB:
        raise FieldError("onPodFailure", "ResumeJob does nothing for a failed pod; use Continue")
    for position, task in enumerate(job.tasks):
        check_policies(task.policies, f"tasks[{position}].policies", [task])
        _check_endings(job, task, f"tasks[{position}]")
        _check_topology(task.topology, f"tasks[{position}].topology")
    _check_topology(job.topology, "topology")
    if job.topology and job.topology.partition:
        raise FieldError("topology.partition", "belongs in a task's topology")
    _check_task_order(job)
    _check_dependencies(job)
    _check_times(job)
    _check_volumes(job)
    _check_supervision(job)
    check_files(job)


def _check_names(job: Job) -> None:
    names.check_name(job.name, "name")
    names.check_name(job.namespace, "namespace")
    references = {
        "queue": job.queue,
        "priorityClassName": job.priority_class_name,
        "profile": job.profile,
        "reservation": job.reservation,
    } | {f"candidateNodes[{at}]": node for at, node in enumerate(job.candidate_nodes or ())}
    for path, name in references.items():
        if name is not None:
            names.check_reference(name, path)
    if job.candidate_nodes == []:
        raise FieldError("candidateNodes", "must not be empty")
    names.check_labels(job.labels, "labels")
    for key in job.annotations or ():
        names.check_key(key.lower(), "annotations")
    seen = set()
    for position, task in enumerate(job.tasks):
        path = f"tasks[{position}].name"
        names.check_name(task.name, path)
        if task.name in seen:
            raise FieldError(path, f"duplicate task name {task.name!r}")
        if task.name in ("pre-exec", "post-exec"):
            raise FieldError(path, f"{task.name!r} is kept for the pods around the gang")
        seen.add(task.name)


def _check_counts(job: Job) -> None:
    if not 1 <= job.size <= limits.MAX_PODS:
        cause = f"replicas add up to {job.size:,}; a job has 1 to {limits.MAX_PODS:,} pods at once"
        raise FieldError("tasks", cause)
    for position, task in enumerate(job.tasks):
        path = f"tasks[{position}]"
        if (task.min_available or 0) > task.replicas:
            cause = f"{task.min_available} is more than the task's {task.replicas} replicas"
            raise FieldError(f"{path}.minAvailable", cause)
        if task.completions and not 1 <= task.replicas <= task.completions:
            cause = f"must be from 1 to the task's {task.completions} completions"
            raise FieldError(f"{path}.replicas", cause)
        if (task.max_retry or 0) < -1:
            raise FieldError(f"{path}.maxRetry", "must be -1 or more")
        if task.topology and (part := task.topology.partition) and task.replicas % part.size:
            cause = f"{task.replicas} replicas do not split into parts of {part.size}"
            raise FieldError(f"{path}.topology.partition", cause)
    if job.minimum > job.size:
        raise FieldError(
            "minAvailable", f"{job.minimum} is more than the job's {job.size} replicas"
        )
    if job.minimum < (floor := sum(task.min_available or 0 for task in job.tasks)):
        raise FieldError("minAvailable", f"{job.minimum} is below the tasks' own minima, {floor}")
    if job.minimum < 1:
        raise FieldError("minAvailable", "must be at least 1")
    total = count_elements(job.sweep) if job.sweep else sum(task.total for task in job.tasks)
    if total > limits.MAX_ELEMENTS:
        raise FieldError("tasks", f"{total:,} completions; the limit is {limits.MAX_ELEMENTS:,}")
    if (job.min_success or 0) > total:
        raise FieldError("minSuccess", f"{job.min_success} is more than the job's {total} pods")


def _check_endings(job: Job, task: Task, path: str) -> None:
    for field, value in (("backoffLimit", task.backoff_limit), ("workQueue", task.work_queue)):
        if value is not None and not job.independent_pods:
            raise FieldError(f"{path}.{field}", "needs independentPods: true")
    if task.work_queue and (task.completions or job.sweep):
        raise FieldError(f"{path}.workQueue", "a work queue has no completions, and is no sweep")
    if len(task.success_rules or ()) > _MOST_SUCCESS_RULES:
        raise FieldError(f"{path}.successRules", f"has more than {_MOST_SUCCESS_RULES} rules")
    for position, rule in enumerate(task.success_rules or ()):
        where = f"{path}.successRules[{position}]"
        try:
            indexes = set(parse_ranges(rule.indexes))
        except ValueError as error:
            raise FieldError(where, str(error)) from None
        if unknown := indexes.difference(job.indexes(task)):
            raise FieldError(where, f"the task has no index {min(unknown)}")
        if (rule.count or 1) > len(indexes):
            raise FieldError(where, f"needs {rule.count or 1} of only {len(indexes)} indexes")


def count_elements(sweep: Sweep) -> int:
    """Check the sweep, without listing a grid that may be huge."""
    grid = sweep.count
    if sweep.parameters is not None:
        if grid is not None:
            raise FieldError("sweep", "give count or parameters, not both")
        for name, values in sweep.parameters.items():
            path = join("sweep.parameters", name)
            if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) or name.startswith("MUSTER_"):
                raise FieldError(path, "must be a variable's name that does not start with MUSTER_")
            if not values:
                raise FieldError(path, "must not be empty")
        grid = math.prod(map(len, sweep.parameters.values())) if sweep.parameters else None
    count = grid
    if sweep.indexes is not None:
        try:
            indexes = parse_ranges(sweep.indexes)
        except ValueError as error:
            raise FieldError("sweep.indexes", str(error)) from None
        if indexes and grid is not None and indexes[-1] >= grid:
            raise FieldError("sweep.indexes", f"{indexes[-1]} is past the last element, {grid - 1}")
        count = len(indexes)
    if not count:
        raise FieldError("sweep", "has no elements; give count, parameters or indexes")
    if count > limits.MAX_ELEMENTS:
        raise FieldError("sweep", f"has more than {limits.MAX_ELEMENTS:,} elements")
    return count


def check_policies(policies: Sequence[Policy] | None, path: str, tasks: Sequence[Task]) -> None:
    seen: set[object] = set()
    containers = _container_names(tasks) if policies else {}
    for position, policy in enumerate(policies or ()):
        where = f"{path}[{position}]"
        events = list(dict.fromkeys(filter(None, [policy.event, *(policy.events or ())])))
        single = [] if policy.exit_code is None else [policy.exit_code]
        codes = [*single, *(policy.exit_codes or ())]
        by_code = bool(codes) or policy.exit_codes_except is not None
        if events and by_code:
            raise FieldError(where, "give an event or an exit code, not both")
        if not events and not by_code:
            raise FieldError(where, "needs an event, events or an exitCode")
        if codes and policy.exit_codes_except is not None:
            raise FieldError(where, "give exit codes or exitCodesExcept, not both")
        if 0 in codes:
            raise FieldError(f"{where}.exitCode", "0 is success, not an error code")
        for trigger in (*events, *single):
            if (trigger, policy.container) in seen:
                what = "exitCode" if isinstance(trigger, int) else "event"
                raise FieldError(where, f"duplicate {what} {trigger}: an earlier policy has it")
            seen.add((trigger, policy.container))
        if containers and (name := policy.container) is not None and name not in containers:
            cause = f"no container is named {name[:60]!r}; {suggest(name, containers)}"
            raise FieldError(f"{where}.container", cause)


def _container_names(tasks: Sequence[Task]) -> dict[str, None]:
    return dict.fromkeys(
        container["name"]
        for task in tasks
        for group in ("initContainers", "containers")
        for container in task.template.get("spec", {}).get(group, ())
        if "name" in container
    )


def _check_topology(topology: Topology | None, path: str) -> None:
    for levels in filter(None, (topology, topology and topology.partition)):
        for level in (levels.required, levels.preferred):
            if isinstance(level, str):
                names.check_key(level, path)


def find_cycle(waits_for: Mapping[str, Sequence[str]]) -> str | None:
    try:
        graphlib.TopologicalSorter(waits_for).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(reversed(error.args[1]))
    return None


def _check_task_order(job: Job) -> None:
    waits_for = {task.name: task.depends_on.name if task.depends_on else [] for task in job.tasks}
    for position, task in enumerate(job.tasks):
        for name in waits_for[task.name]:
            if name not in waits_for:
                cause = f"no task is named {name[:60]!r}; {suggest(name, waits_for)}"
                raise FieldError(f"tasks[{position}].dependsOn.name", cause)
    if cycle := find_cycle(waits_for):
        raise FieldError("tasks", f"dependsOn forms a cycle: {cycle}")


def _check_dependencies(job: Job) -> None:
    if job.depends_on is None:
        return
    try:
        keys = dependencies.parse(job.depends_on).jobs(job.namespace)
    except ValueError as error:
        raise FieldError("dependsOn", str(error)) from None
    for key in sorted(keys):
        for name in key.split("/"):
            names.check_name(name, "dependsOn")
    if job.key in keys:
        raise FieldError("dependsOn", f"a cycle: {job.name} waits for itself")


def _check_times(job: Job) -> None:
    for field in _POSITIVE_DURATIONS:
        if getattr(job, field) == 0:
            path = Job.model_fields[field].alias or field
            raise FieldError(path, "must be above 0; leave it out for no limit")
    for path, time in (("beginTime", job.begin_time), ("deadline", job.deadline)):
        if time and not 1970 <= time.year <= 9000:
            raise FieldError(path, f"the year {time.year} is out of range")
    if job.begin_time and job.deadline and job.deadline <= job.begin_time:
        raise FieldError("deadline", "must be after beginTime")


def _check_supervision(job: Job) -> None:
    """Muster can put itself in front of a command, but not of an image's own entry point."""
    if job.post_exec and job.post_exec.max_requeue is not None:
        raise FieldError("postExec.maxRequeue", "belongs in preExec")
    asked = {
        "warningSignal": job.warning_signal,
        "relaySignals": job.relay_signals,
        "outputFiles": job.output_files,
    }
    for field in (field for field, value in asked.items() if value and not job.profile):
        for position, task in enumerate(job.tasks):
            if not (task.template.get("spec", {}).get("containers") or [{}])[0].get("command"):
                path = f"tasks[{position}].template.spec.containers[0].command"
                raise FieldError(path, f"is required with {field}")


def _check_volumes(job: Job) -> None:
    seen = set()
    for position, volume in enumerate(job.volumes or ()):
        path = f"volumes[{position}]"
        if not volume.mount_path or volume.mount_path in seen:
            raise FieldError(f"{path}.mountPath", "must be a path that no other volume has")
        seen.add(volume.mount_path)
        if volume.volume_claim_name is not None:
            names.check_reference(volume.volume_claim_name, f"{path}.volumeClaimName")
