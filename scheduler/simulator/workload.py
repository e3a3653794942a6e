"""The simulator's input: cluster objects, and jobs with the facts that the core never sees."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from muster.errors import InvalidJob
from muster.models.job import Job
from muster.values.base import Json
from muster.values.duration import parse_duration
from scheduler.core import Gang, gang_of
from scheduler.core.model.gang import MALFORMED, NOBODY
from scheduler.core.placement import DeviceCatalog
from scheduler.settings import CoreSettings
from scheduler.simulator.head_start import HeadStart, first_problem, head_start_of

SETTINGS, USAGE = "muster-settings", "muster-usage"
"""The ConfigMaps in which a snapshot has the service's settings, and what it had learnt."""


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
    checkpoint_every: float = math.inf


@dataclass(slots=True)
class Workload:
    """A cluster, and the jobs to simulate on it."""

    objects: list[Json] = field(default_factory=list)
    submissions: list[Submission] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def data_of(self, config_map: str) -> Json:
        """What the last ConfigMap of this name holds."""
        found = (
            obj.get("data") or {}
            for obj in reversed(self.objects)
            if (obj["kind"], obj["metadata"]["name"]) == ("ConfigMap", config_map)
        )
        return next(found, {})

    def settings(self) -> CoreSettings:
        """A snapshot's, or else the defaults. Raises `InvalidJob` if they are malformed."""
        try:
            return CoreSettings.model_validate_json(self.data_of(SETTINGS).get("settings", "{}"))
        except ValidationError as error:
            raise InvalidJob(f"ConfigMap {SETTINGS}: {first_problem(error)}") from error


def config_map(name: str, **data: str) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def workload_of(jobs: Sequence[Job], objects: Sequence[Json]) -> Workload:
    """Raises `InvalidJob` for a bad annotation, or a constraint that the core cannot evaluate."""
    workload = Workload(list(objects))
    uses = Counter(job.name for job in jobs)
    catalog = _device_catalog(objects)
    for job in jobs:
        try:
            submit, runtime = _seconds(job, "submit", 0.0), _seconds(job, "runtime", math.inf)
            every = _seconds(job, "checkpoint", math.inf) or math.inf
            user = (job.annotations or {}).get("muster.sh/sim-user") or NOBODY
            gang, head_start = gang_of(job, user), head_start_of(job)
        except InvalidJob as error:
            raise InvalidJob(f"job {job.key}: {error}") from error
        gang = catalog.resolve(gang)  # So that the results count the devices of its claims.
        name = job.name if uses[job.name] == 1 else job.key
        submission = Submission(name, job, gang, submit, runtime, head_start, every)
        workload.submissions.append(submission)
        ignored = {
            "schedule": job.schedule,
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


def _device_catalog(objects: Sequence[Json]) -> DeviceCatalog:
    catalog = DeviceCatalog(())
    for obj in objects:
        with suppress(*MALFORMED):  # The simulation reports it.
            if obj["kind"] in DeviceCatalog.KINDS:
                catalog.put(obj, present=True)
    return catalog


def _seconds(job: Job, name: str, default: float) -> float:
    key = f"muster.sh/sim-{name}"
    value = (job.annotations or {}).get(key)
    try:
        return default if value is None else parse_duration(value)
    except ValueError as error:
        raise InvalidJob(f"annotations[{key}]: {error}") from error
