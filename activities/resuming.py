"""Activities that bring a workflow and its record into step again.

The record and the pods are the truth, whichever side was restored, reset, lost or cut short.
"""

import zlib
from contextlib import suppress

from temporalio import activity

from activities.archive.health import ArchiveUnavailable
from activities.context import Context, job_ended, reported, unfinished
from activities.direct.fence import settle
from activities.payloads import Checkpoint, RecheckInput, Recorded, Resumed, ResumeInput, Ticket
from activities.podgroups.marks import Marks
from activities.podgroups.names import same_workflow
from activities.podgroups.owners import change_of_owner
from activities.podgroups.specs import read_spec, spec_annotation, store_large_spec
from activities.pods.roll_call import RollCall
from activities.pods.stop import delete_pods, list_pods
from activities.validation.validator import spec_hash
from muster.models.job import Job
from muster.models.status import JobStatus
from scheduler.compression import pack, unpack
from scheduler.core import scheduling_view
from scheduler.kube import kinds
from scheduler.kube.client import version_of
from scheduler.records.allocation import Allocation, numbers_by_task
from scheduler.records.pods import JobPod
from scheduler.records.record import CHECKPOINT, Edit, JobRecord


class Resuming:
    """The activities that test a workflow against its record, and hand it the record's state."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @activity.defn(name="recheck")
    async def recheck(self, asked: RecheckInput) -> int:
        """Store a report, which fails if the two have parted. Returns a sound version of pods."""
        context, report, job = self._context, asked.report, Job.model_validate(asked.job)
        record = await context.read(report.ticket)
        pods_version, latest = report.pods_version, None
        if asked.cluster_restored:
            pods_version = _newest(await list_pods(context.kube, record))
            latest = await self._latest_version(record)
        adds_spec = record.lacks_spec and spec_hash(job) in record.vetted
        if adds_spec:
            await store_large_spec(context.kube, record, job)

        def change(current: JobRecord) -> Edit:
            edit = reported(current, report)
            edit.allocation = None if latest is None else _reachable(current.allocation, latest)
            if adds_spec:
                marks = {"annotations": scheduling_view(job).annotations}
                edit.job_spec, edit.gang = (
                    spec_annotation(job),
                    current.gang.model_copy(update=marks),
                )
            return edit

        await context.update(report.ticket, change)
        return pods_version

    @activity.defn(name="resume")
    async def resume(self, asked: ResumeInput) -> Resumed:
        """Return where the job stands, and stop the pods that have no place in that."""
        context, ticket = self._context, asked.ticket.model_copy(update={"serial": None})
        record = await context.store.read(ticket.key)
        if record is None or record.uid != ticket.uid:
            marks = Marks(
                context.kube, context.temporal, context.system_namespace, activity.info().task_queue
            )
            if asked.may_store_again and (
                asked.cluster_restored or await marks.cluster_is_behind()
            ):
                return Resumed()
            if not (record and same_workflow(record, asked.owner)):
                raise job_ended(await self._archived_ending(ticket))
            if record.finished:
                raise job_ended(await self._archived_ending(ticket) or record.status)
            # A restored Temporal has forgotten that this workflow stored the job again.
            ticket.uid = record.uid
            asked = asked.model_copy(update={"ticket": ticket})
        latest = await self._latest_version(unfinished(record))

        def take_back(current: JobRecord) -> Edit | None:
            # It may have been taken up in another Temporal meanwhile.
            mine = same_workflow(current, asked.owner)
            edit = Edit() if mine else change_of_owner(current, asked.owner)
            edit.allocation = _reachable(current.allocation, latest)
            return edit if edit != Edit() else None

        record = await context.update(ticket, take_back)
        await settle(context, record)
        return Resumed(recorded=pack(await self._recorded(record, asked)), uid=record.uid)

    async def _recorded(self, record: JobRecord, asked: ResumeInput) -> Recorded:
        kube, allocation = self._context.kube, record.allocation
        known, stored = Job.model_validate(asked.job), await read_spec(kube, record)
        pods, checkpoint = await list_pods(kube, record), _checkpoint(record)
        roll_call = RollCall(stored or known, record, checkpoint, pods)
        behind = record.request.serial < (asked.ticket.serial or 0)
        stop_lost = behind and record.request.round <= asked.stopped_round
        if behind:
            roll_call.keep_work(newer := Checkpoint.model_validate_json(unpack(asked.checkpoint)))
            if stop_lost:
                roll_call.drop_undone_work(newer)
            else:
                roll_call.discount_stopped(newer)
        found, strays = roll_call.sort()
        return Recorded(
            job=stored.to_json() if stored and stored != known else None,
            status=record.status,
            request=record.request,
            behind=behind,
            stop_lost=stop_lost,
            checkpoint=Checkpoint(state=checkpoint.state, tasks=roll_call.tasks),
            claimed=allocation.claimed,
            slots=numbers_by_task(allocation.active),
            pods=found,
            results=roll_call.results(),
            result_pages=record.results,
            pods_version=max(_newest(pods), await delete_pods(kube, strays)),
        )

    async def _archived_ending(self, ticket: Ticket) -> JobStatus | None:
        """A restored Temporal may have forgotten the end of a job whose record has since gone."""
        namespace, name = ticket.key.split("/")
        with suppress(ArchiveUnavailable):
            run = await self._context.archive.find(namespace, name, ticket.uid)
            # An entry that names no run was made because someone deleted the record.
            return run.status if run and run.status.run_id else None
        return None

    async def _latest_version(self, record: JobRecord) -> int:
        path = kinds.POD.path(record.namespace)
        return version_of(await self._context.kube.request("GET", path, params={"limit": 1}))


def _checkpoint(record: JobRecord) -> Checkpoint:
    """Without one, the workflow makes do with the status and the pods."""
    try:
        # A write by release 0.1 has no serial, and leaves an old checkpoint behind.
        stored = record.annotations[CHECKPOINT] if record.request.serial else "{}"
        return Checkpoint.model_validate_json(unpack(stored))
    except (KeyError, ValueError, zlib.error):
        return Checkpoint()


def _newest(pods: list[JobPod]) -> int:
    return max((version_of(pod.raw) for pod in pods), default=0)


def _reachable(allocation: Allocation, latest: int) -> Allocation | None:
    """No view would reach a fence that a workflow has brought from before a restore of etcd."""
    return allocation.changed(fence=0) if allocation.fence > latest else None
