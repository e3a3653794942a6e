"""A job as the core sees it: compact, immutable, and free of commands and secrets."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from muster.errors import InvalidJob
from muster.manifests.checks.plugins import plugin_options
from muster.models.controls import Preemption
from muster.models.job import Job, QueueScope, Task
from muster.values.base import Json
from scheduler.core.model.pod_affinity import Labels
from scheduler.core.model.pod_shape import (
    PodShape,
    Rules,
    member_labels,
    read_template,
    reduce_template,
    rules_of,
    shape_of,
    template_labels,
)
from scheduler.core.model.quotas import QuotaScope
from scheduler.core.model.resources import Amounts, PodSize, size_in

MALFORMED = (ArithmeticError, AttributeError, KeyError, TypeError, ValueError)
"""What reading a malformed Kubernetes object raises."""

NOBODY = "unknown"
"""The submitter of a job for which none is given."""

_PREEMPTABLE = "volcano.sh/preemptable"
_SPEC_FIELDS = (
    "activeDeadlineSeconds",
    "preemptionPolicy",
    "priorityClassName",
    "terminationGracePeriodSeconds",
)
_JOB_FIELDS = (
    "name",
    "namespace",
    "queue",
    "queue_scope",
    "priority",
    "priority_class_name",
    "min_available",
    "preemption",
    "sla_waiting_time",
    "reservation",
    "topology",
    "exclusive",
    "candidate_nodes",
    "group",
    "volumes",
)
_NO_TERMS = Preemption()
_LEADERS = "muster.sh/leaders"
_IN_TURN = "muster.sh/in-turn"
"""With `_LEADERS`, what a scheduling view keeps of the job's plugins and of its sweep."""
_LEADING_ROLES = ("master", "chief", "head")


class GangTask(NamedTuple):
    """One task of a gang: a number of identical pods."""

    name: str
    shape: PodShape
    replicas: int
    minimum: int
    scope: QuotaScope
    limits: tuple[tuple[str, int], ...]
    labels: tuple[tuple[str, str], ...]
    grace: float
    leaders: int
    """How many of its first pods the others cannot run without."""

    @property
    def size(self) -> PodSize:
        return size_in(self.shape.amounts | dict(self.limits))

    def resized(self, size: PodSize) -> "GangTask":
        requests = self.shape.amounts | {"cpu": size.cpu, "memory": size.memory}
        limits = dict(self.limits) | {
            "limits.cpu": size.cpu_limit,
            "limits.memory": size.memory_limit,
        }
        shape = replace(self.shape, requests=_nonzero(requests))
        return self._replace(shape=shape, limits=_nonzero(limits))


@dataclass(frozen=True, slots=True)
class Gang:
    """What scheduling reads of a job: its tasks, and the terms on which they start together."""

    key: str
    namespace: str
    name: str
    queue: str | None
    queue_scope: QueueScope | None
    priority: int | None
    priority_class: str | None
    tasks: tuple[GangTask, ...]
    minimum: int
    rules: Rules
    run_limit: float | None
    estimate: float | None
    preemption: Preemption
    sla: float | None
    reservation: str | None
    group: str | None
    exclusive: bool
    in_turn: bool
    """Each slot runs separate pieces of work, one after another, as in a sweep."""
    submitter: str
    has_claims: bool = False
    """Some task has resource claims."""

    def labels_of(self, task: GangTask) -> Labels:
        return member_labels(self.namespace, self.name, task.name, task.labels)


def gang_of(job: Job, submitter: str = NOBODY) -> Gang:
    """Raises `InvalidJob`, naming the field, for a constraint that the core cannot evaluate."""
    leaders = _leaders(job)
    tasks = tuple(_task_of(job, task, leaders.get(task.name, 0)) for task in job.tasks)
    classes = [task.scope.priority_class for task in tasks if task.scope.priority_class]
    run_limit, estimate = _durations(job)
    return Gang(
        key=job.key,
        namespace=job.namespace,
        name=job.name,
        queue=job.queue,
        queue_scope=job.queue_scope,
        priority=job.priority,
        priority_class=job.priority_class_name or next(iter(classes), None),
        tasks=tasks,
        minimum=job.minimum,
        rules=rules_of(job),
        run_limit=run_limit,
        estimate=estimate,
        preemption=_preemption(job) or _NO_TERMS,
        sla=job.sla_waiting_time,
        reservation=job.reservation,
        group=job.group,
        exclusive=bool(job.exclusive),
        in_turn=_runs_in_turn(job),
        submitter=submitter,
        has_claims=any(task.shape.devices for task in tasks),
    )


def scheduling_view(job: Job) -> Job:
    """The job cut down to what `gang_of` reads."""
    run_limit, estimate = _durations(job)
    tasks = [
        Task(
            name=task.name,
            template=_reduced(job, task),
            replicas=task.replicas,
            min_available=job.task_minimum(task),
            topology=task.topology,
        )
        for task in job.tasks
    ]
    kept = {name: getattr(job, name) for name in _JOB_FIELDS} | {"preemption": _preemption(job)}
    leaders = ",".join(f"{task}={count}" for task, count in _leaders(job).items())
    marks = {_LEADERS: leaders, _IN_TURN: "true" if _runs_in_turn(job) else ""}
    kept["annotations"] = {key: value for key, value in marks.items() if value} or None
    return Job(**kept, tasks=tasks, run_limit=run_limit, running_estimate=estimate)


def _task_of(job: Job, task: Task, leaders: int) -> GangTask:
    try:
        spec = task.template.get("spec") or {}
        grace = spec.get("terminationGracePeriodSeconds")
        facts = read_template(job.namespace, task.template)
        gang_task = GangTask(
            name=task.name,
            shape=shape_of(job, task, facts),
            replicas=task.replicas,
            minimum=job.task_minimum(task),
            scope=facts.scope,
            limits=facts.limits,
            labels=tuple(sorted(template_labels(job, task).items())),
            grace=30.0 if grace is None else float(grace),
            leaders=leaders,
        )
        return _shared(gang_task)
    except MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InvalidJob(str(cause), field=f"tasks[{task.name}].template") from error


@lru_cache(maxsize=4096)
def _shared(task: GangTask) -> GangTask:
    return task


def _nonzero(amounts: Amounts) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(item for item in amounts.items() if item[1]))


def _leaders(job: Job) -> dict[str, int]:
    """A framework's master, chief, launcher or head. With none, its first worker leads."""
    if not job.plugins:
        marks = (job.annotations or {}).get(_LEADERS, "").split(",")
        return {task: int(n) for task, _, n in (m.partition("=") for m in marks) if n.isdecimal()}
    sizes = {task.name: task.replicas for task in job.tasks if task.replicas}
    leaders: dict[str, int] = {}
    for options in plugin_options(job).values():
        named = [options[role] for role in _LEADING_ROLES if options.get(role) in sizes]
        leaders |= {task: sizes[task] for task in named}
        if not named and options.get("worker") in sizes:
            leaders.setdefault(options["worker"], 1)
    return leaders


def _runs_in_turn(job: Job) -> bool:
    marked = _IN_TURN in (job.annotations or {})
    return marked or any(map(job.lists_work, job.tasks))


def _durations(job: Job) -> tuple[float | None, float | None]:
    """The limit and estimate of a whole attempt. A sweep's are for one element of many."""
    if job.sweep:
        return None, None
    limits = [limit for limit in (job.run_limit, job.active_deadline) if limit is not None]
    return min(limits, default=None), job.running_estimate


def _preemption(job: Job) -> Preemption | None:
    """The job's own terms, completed from Volcano's marker and its pods' `preemptionPolicy`."""
    terms = job.preemption or _NO_TERMS
    holders = [{"annotations": job.annotations, "labels": job.labels}]
    holders += [task.template.get("metadata") or {} for task in job.tasks]
    if terms.preemptable is None and any(
        str((holder.get(kind) or {}).get(_PREEMPTABLE)).lower() == "false"
        for holder in holders
        for kind in ("annotations", "labels")
    ):
        terms = terms.model_copy(update={"preemptable": False})
    if terms.may_preempt is None and any(
        (task.template.get("spec") or {}).get("preemptionPolicy") == "Never" for task in job.tasks
    ):
        terms = terms.model_copy(update={"may_preempt": False})
    return None if terms is _NO_TERMS else terms


def _reduced(job: Job, task: Task) -> Json:
    reduced = reduce_template(task.template)
    spec = task.template.get("spec") or {}
    reduced["spec"] |= {name: spec[name] for name in _SPEC_FIELDS if spec.get(name) is not None}
    if labels := template_labels(job, task):
        reduced["metadata"]["labels"] = labels
    return reduced
