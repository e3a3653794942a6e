"""The simulator's input: cluster objects, and jobs with the facts that the core never sees."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from muster.errors import InvalidJob
from muster.models.job import Job
from muster.values.base import Json
from muster.values.duration import parse_duration
from scheduler.core import Gang, gang_of
from scheduler.simulator.head_start import HeadStart, head_start_of


@dataclass(frozen=True, slots=True)
class Submission:
    """A job, the time at which it arrives, and how long it really runs."""

    name: str
    """What the output calls it."""
    job: Job
    gang: Gang
    submit: float
    runtime: float
    """Of an attempt, or of each pod where a task has more completions than replicas."""
    head_start: HeadStart | None = None


@dataclass(slots=True)
class Workload:
    """A cluster, and the jobs to simulate on it."""

    objects: list[Json] = field(default_factory=list)
    submissions: list[Submission] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def workload_of(jobs: Sequence[Job], objects: Sequence[Json]) -> Workload:
    """Raises `InvalidJob` for a bad annotation, or a constraint that the core cannot evaluate."""
    workload = Workload(list(objects))
    uses = Counter(job.name for job in jobs)
    for job in jobs:
        try:
            submit, runtime = _seconds(job, "submit", 0.0), _seconds(job, "runtime", math.inf)
            gang, head_start = gang_of(job), head_start_of(job)
        except InvalidJob as error:
            raise InvalidJob(f"job {job.key}: {error}") from error
        name = job.name if uses[job.name] == 1 else job.key
        workload.submissions.append(Submission(name, job, gang, submit, runtime, head_start))
        ignored = {
            "deadline": job.deadline,
            "pendingLimit": job.pending_limit,
            "eligiblePendingLimit": job.eligible_pending_limit,
            "minSuccess": job.min_success,
            "preExec": job.pre_exec,
            "postExec": job.post_exec,
            "tasks.dependsOn": any(task.depends_on for task in job.tasks),
        }
        workload.warnings += [
            f"job {job.key}: {setting} is not simulated" for setting in ignored if ignored[setting]
        ]
    return workload


def _seconds(job: Job, name: str, default: float) -> float:
    key = f"muster.sh/sim-{name}"
    value = (job.annotations or {}).get(key)
    try:
        return default if value is None else parse_duration(value)
    except ValueError as error:
        raise InvalidJob(f"annotations[{key}]: {error}") from error
