"""Who may have a job's name: an active job keeps it, and a finished one hands it on."""

import time

from activities.context import Context, not_yet
from activities.podgroups.owners import OwnerState, owner_state
from activities.validation.validator import spec_hash
from activities.volumes.claims import release_claims
from muster.errors import JobConflict, JobNotFound
from muster.models.job import Job
from scheduler.kube import kinds
from scheduler.protocol import Owner
from scheduler.records.origin import Receipt
from scheduler.records.reading import read_record, readable
from scheduler.records.record import OWNER, SPEC_HASH, Edit, JobRecord

_READERS_PATIENCE_SECONDS = 20.0


def name_conflict(job: Job, holder: JobRecord) -> JobConflict | None:
    if holder.adopted:
        return JobConflict(f"name: PodGroup {job.key} holds another controller's pods")
    if holder.finished or holder.annotations[SPEC_HASH] == spec_hash(job):
        return None
    return JobConflict(
        f"name: job {job.key} is {holder.status.phase} with a different spec; choose another "
        f"name, wait for its end, or run `muster cancel -n {job.namespace} {job.name}`"
    )


def has_answered(holder: JobRecord, request: Receipt) -> bool:
    """Whether the request is a repeat. Raises if its key was used for something else."""
    earlier = holder.receipts.find(request.id)
    if earlier and earlier.spec_hash != request.spec_hash:
        raise JobConflict(f"Idempotency-Key: it was used for a different job {holder.key}")
    return earlier is not None


async def attach(context: Context, holder: JobRecord, request: Receipt) -> JobRecord | None:
    """Make an active job the request's answer. None if the job has ended first."""

    def change(record: JobRecord) -> Edit | None:
        if record.finished or has_answered(record, request):
            return None
        return Edit(receipts=record.receipts.adding(request))

    try:
        record = await context.store.update(holder.key, holder.uid, change)
    except JobNotFound:
        return None
    return record if has_answered(record, request) else None


def same_workflow(record: JobRecord, owner: Owner) -> bool:
    """A reset, a retry or the next run of a cron workflow is the same workflow."""
    mine = record.owner
    return (mine.workflow_id, mine.first_run_id) == (owner.workflow_id, owner.first_run_id)


async def earlier_runs_job(context: Context, namespace: str, owner: Owner) -> JobRecord | None:
    """The active job that an earlier run of this workflow left, whatever name it generated."""
    if owner.run_id == owner.first_run_id:
        return None
    groups, _ = await context.kube.list(kinds.POD_GROUP, namespace)  # The view may lag.
    for group in groups:
        if owner.first_run_id in (group["metadata"].get("annotations") or {}).get(OWNER, ""):
            record = readable(read_record(group))
            if same_workflow(record, owner) and not record.finished:
                return record
    return None


async def vacate(context: Context, holder: JobRecord, successor: Owner) -> None:
    """Remove a finished job's record. Its volumes stay, and the garbage collector has the rest."""
    ended = holder.status.finished_at
    recent = ended and time.time() < ended.timestamp() + _READERS_PATIENCE_SECONDS
    if recent and await _has_readers(context, holder, successor):
        raise not_yet(f"the end of the last job {holder.key} has yet to be read")
    await release_claims(context.kube, holder.namespace, holder.name, doomed=())
    await context.store.delete(holder)


async def _has_readers(context: Context, holder: JobRecord, successor: Owner) -> bool:
    """Its own workflow and the jobs that wait for it would take a missing record for a cancel."""
    active = (record for record in context.view.jobs.values() if not record.finished)
    if any(holder.key in record.request.awaits for record in active):
        return True
    if holder.owner.workflow_id == successor.workflow_id:
        return False
    return await owner_state(context.temporal, holder.owner) is OwnerState.RUNNING
