"""Reads a CronJob, Kubernetes' or Volcano's, into a job with a schedule."""

from collections.abc import Callable
from typing import Any

from muster.manifests.parsing.problems import Reading, validate
from muster.manifests.readers.envelope import open_manifest
from muster.models.job import Job
from muster.models.schedules import Recurrence
from muster.values.base import Json, Spec
from muster.values.scalars import Count

_TEMPLATE = "spec.jobTemplate"


class _JobTemplate(Spec):
    metadata: Json | None = None
    spec: Json


class _CronSpec(Spec):
    schedule: str
    time_zone: str | None = None
    concurrency_policy: Any = "Allow"
    starting_deadline_seconds: Count | None = None
    suspend: bool | None = None
    successful_jobs_history_limit: Count | None = None
    failed_jobs_history_limit: Count | None = None
    job_template: _JobTemplate


def read_cron_job(
    read_job: Callable[[Json, Reading], Job], document: Json, reading: Reading
) -> Job:
    """`read_job` reads a Job of the same apiVersion."""
    outer, spec = open_manifest(document, _CronSpec, reading)
    reading.origins |= {"schedule": "spec", "schedule.cron": "spec.schedule"}
    when = {
        "cron": spec.schedule,
        "timeZone": spec.time_zone,
        "concurrencyPolicy": spec.concurrency_policy,
        "startingDeadline": spec.starting_deadline_seconds,
        "suspend": spec.suspend,
    }
    schedule = validate(Recurrence, when, "schedule")
    for limit in ("successfulJobsHistoryLimit", "failedJobsHistoryLimit"):
        if limit in document["spec"]:
            reading.warn(f"spec.{limit}", "is ignored; each run stays until its TTL")
    metadata = dict(spec.job_template.metadata or {})
    metadata |= {"name": outer.name, "namespace": outer.namespace}
    for part in ("labels", "annotations"):
        if isinstance(own := metadata.get(part, {}), dict):
            metadata[part] = (getattr(outer, part) or {}) | own
    reading.origins["spec"] = f"{_TEMPLATE}.spec"
    job = read_job({**document, "metadata": metadata, "spec": spec.job_template.spec}, reading)
    for field, origin in reading.origins.items():
        if origin.startswith("spec") and not field.startswith(("spec", "schedule")):
            reading.origins[field] = f"{_TEMPLATE}.{origin}"
    job.schedule = schedule
    return job
