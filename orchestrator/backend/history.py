"""Finds a job's run, on its PodGroup or else in the archive."""

from typing import NamedTuple

from activities.archive.history import SPEC, read_document
from activities.archive.identity import archive_id
from activities.context import Context
from muster.errors import JobNotFound
from muster.models.job import Job
from muster.models.status import JobStatus
from scheduler.records.pods import JobPod
from scheduler.records.record import JobRecord


class FoundRun(NamedTuple):
    """One run of a name."""

    id: str
    status: JobStatus
    record: JobRecord | None
    """None once only the archive has it."""
    has_logs: bool = True


async def find_job(context: Context, namespace: str, name: str, uid: str | None = None) -> FoundRun:
    """The run with that UID, or else the name's latest."""
    if is_legal(namespace, name):
        record = await context.store.inspect(f"{namespace}/{name}")
        if record and uid in (None, record.uid):
            return FoundRun(archive_id(record), record.status, record)
        if run := await context.archive.find(namespace, name, uid):
            return FoundRun(run.id, run.status, None, run.has_logs)
    run_of = f"run {uid} of a " if uid else ""
    raise JobNotFound(f"no {run_of}job named {name!r} in namespace {namespace!r}")


def is_legal(*parts: str) -> bool:
    """Whether they can be looked up as a path."""
    return all(part.strip(".") and not {"/", "%"} & set(part) for part in parts)


async def archived_spec(context: Context, run: FoundRun) -> Job:
    if packed := await context.archive.database.read(read_document, run.id, SPEC):
        return Job.model_validate_json(packed)
    raise JobNotFound(f"the spec of job {run.status.namespace}/{run.status.name} was not kept")


def present_pods(context: Context, run: FoundRun) -> list[JobPod]:
    pods = context.view.pods_of(f"{run.status.namespace}/{run.status.name}").values()
    own = (p for p in pods if (run.record.owns(p) if run.record else p.group_uid == run.id))
    return sorted(own, key=lambda pod: (pod.round, pod.slot, pod.name))
