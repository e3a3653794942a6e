"""What can be done with jobs, in terms of Temporal, the view and the core."""

import asyncio
import builtins
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from temporalio.client import (
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
)
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from activities.context import Context
from activities.podgroups.cleanup import purge
from activities.podgroups.owners import RPC_TIMEOUT, owner_has_closed
from activities.queueing import name_conflict
from activities.validation.validator import JobValidator
from muster.errors import InvalidJob, JobConflict, JobNotFound, MusterError, Unavailable
from muster.models.changes import JobChange
from muster.models.job import Job
from muster.models.reasons import Reader, word
from muster.models.reports import NodeReport, QueueReport
from muster.models.status import JobStatus, Phase
from muster.values.base import Json
from scheduler.core import Scheduler
from scheduler.kube.lease import Election
from scheduler.protocol import WAITING, WRITE_REFUSED, Mode
from scheduler.records.pods import JobPod
from scheduler.records.reading import readable
from scheduler.records.record import JobRecord
from workflows.batch_job.steps.intake import WARNINGS_MEMO

Handle = WorkflowHandle[object, object]

_PATIENCE_SECONDS = 30.0
_SECONDS_BEFORE_ASKING_TEMPORAL = 2.0
_EXPLAINED_IN_A_LIST = 500
_REFUSALS: dict[str | None, type[MusterError]] = {
    "InvalidJob": InvalidJob,
    "JobConflict": JobConflict,
}


class Jobs:
    """Submits, reads and controls jobs, for the API, the agent hub and the controllers."""

    def __init__(
        self, context: Context, validator: JobValidator, election: Election, task_queue: str
    ) -> None:
        self._context = context
        self._view = context.view
        self._validator = validator
        self._election = election
        self._task_queue = task_queue

    async def check(self, job: Job) -> None:
        """Raise whatever would refuse the job. Changes nothing."""
        if not await self._same_job(job):
            await self._validator.validate(job, self._context.mode)

    async def submit(self, job: Job, warnings: Sequence[str] = ()) -> tuple[JobStatus, bool]:
        """Returns the status, and whether the job is new: the same job twice runs once."""
        if existing := await self._same_job(job):
            return await self._live_status(existing), False
        await self._validator.validate(job, self._context.mode)
        before = self._view.jobs.get(job.key)
        for _ in range(5):
            handle, created = await self._start(job, warnings)
            if record := await self._acceptance(job, handle, before):
                if conflict := name_conflict(job, record):
                    raise conflict
                return await self._live_status(record), created
        raise Unavailable(f"workflow {job.key} keeps closing before it has queued the job")

    async def status(self, namespace: str, name: str) -> JobStatus:
        return await self._live_status(await self._record(namespace, name))

    def list(self, namespace: str | None = None) -> list[JobRecord]:
        return [
            record for record in self._view.jobs.values() if namespace in (None, record.namespace)
        ]

    async def briefs(self, records: Sequence[JobRecord]) -> builtins.list[JobStatus]:
        """Statuses for a list. Only the first few hundred waiting jobs get a live reason."""
        waiting = [record for record in records if _awaits_core(record)][:_EXPLAINED_IN_A_LIST]
        reasons = await self._reasons(waiting)
        brief: dict[str, object] = {"timeline": [], "results": []}
        reasons |= {r.key: found for r in records if (found := self._outside_reason(r))}
        return [r.status.model_copy(update=brief | reasons.get(r.key, {})) for r in records]

    async def wait(self, namespace: str, name: str, timeout: float) -> JobStatus:
        record = await self._record(namespace, name)
        if ended := await self._ended(record, timeout):
            return ended
        return await self.status(namespace, name)

    async def spec(self, namespace: str, name: str) -> Job:
        record = await self._own_record(namespace, name)
        with _temporal_errors(f"Temporal no longer has the spec of job {record.key}"):
            return Job.model_validate(
                await self._handle(record).query("spec", rpc_timeout=RPC_TIMEOUT)
            )

    async def cancel(self, namespace: str, name: str) -> JobStatus:
        """Returns once the job is stopping, or has ended."""
        record = await self._own_record(namespace, name)
        if record.finished:
            return record.status
        with suppress(JobConflict), _temporal_errors(""):  # The sweeper clears a closed one.
            await self._handle(record).cancel(rpc_timeout=RPC_TIMEOUT)
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                await self._view.until(record.key, lambda now: not now or _winding_up(now))
        current = self._view.jobs.get(record.key)
        return (current or record).status

    async def delete(self, namespace: str, name: str) -> None:
        record = await self._record(namespace, name)
        if record.fault and not record.adoption.borrowed:
            return await self._context.store.discard(record)
        record = await self._own_record(namespace, name)
        if not record.finished:
            # The finalizer keeps the PodGroup until its workflow has stopped the pods.
            await self.cancel(namespace, name)
            await self._ended(record, _PATIENCE_SECONDS)
        await purge(self._context, record)
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await self._view.until(record.key, lambda now: not now or now.uid != record.uid)
        return None

    async def hold(self, namespace: str, name: str) -> JobStatus:
        return await self._update(namespace, name, "hold")

    async def release(self, namespace: str, name: str) -> JobStatus:
        return await self._update(namespace, name, "release")

    async def requeue(self, namespace: str, name: str) -> JobStatus:
        return await self._update(namespace, name, "requeue")

    async def modify(self, namespace: str, name: str, change: JobChange) -> JobStatus:
        return await self._update(namespace, name, "modify", change)

    async def pods(self, namespace: str, name: str) -> builtins.list[JobPod]:
        record = await self._record(namespace, name)
        pods = [pod for pod in self._view.pods_of(record.key).values() if record.owns(pod)]
        return sorted(pods, key=lambda pod: (pod.round, pod.slot, pod.name))

    async def queues(self) -> builtins.list[QueueReport]:
        return await self._view.ask(lambda core: core.queues())

    async def nodes(self) -> builtins.list[NodeReport]:
        return await self._view.ask(lambda core: core.nodes())

    async def _record(self, namespace: str, name: str) -> JobRecord:
        legal = all(part.strip(".") and not {"/", "%"} & set(part) for part in (namespace, name))
        if legal and (record := await self._context.store.inspect(f"{namespace}/{name}")):
            return record
        raise JobNotFound(f"no job named {name!r} in namespace {namespace!r}")

    async def _own_record(self, namespace: str, name: str) -> JobRecord:
        record = readable(await self._record(namespace, name))
        if record.adopted:
            raise JobConflict(
                f"job {record.key} is made of another controller's pods, which Muster only "
                "schedules; use kubectl on them or on their owner"
            )
        return record

    async def _same_job(self, job: Job) -> JobRecord | None:
        """The job that holds this name, if it is this one. Raises if it is another."""
        holder = await self._context.store.read(job.key) if job.key in self._view.jobs else None
        if holder is None or holder.status.phase is Phase.CANCELLED:
            return None
        if not holder.finished:
            with _temporal_errors(f"Temporal has no namespace {holder.owner.namespace}"):
                if await owner_has_closed(self._context.temporal, holder.owner):
                    # It has just finished, or else the new workflow will clear it.
                    holder = await self._context.store.read(job.key)
                    if not (holder and holder.finished) or holder.status.phase is Phase.CANCELLED:
                        return None
            if holder.deleting or holder.status.reason == "Cancelled":
                raise JobConflict(
                    f"name: job {job.key} is being cancelled; wait until it has ended"
                )
        if conflict := name_conflict(job, holder):
            raise conflict
        return holder

    async def _start(self, job: Job, warnings: Sequence[str]) -> tuple[Handle, bool]:
        temporal = self._context.temporal
        with _temporal_errors(f"Temporal has no namespace {temporal.namespace}"):
            try:
                return await temporal.start_workflow(
                    "BatchJob",
                    job.to_json(),
                    id=job.key,
                    task_queue=self._task_queue,
                    memo={WARNINGS_MEMO: [w[:400] for w in warnings[:50]]} if warnings else None,
                    static_summary=f"{job.size} pod{'s' * (job.size != 1)} in {job.namespace}",
                    rpc_timeout=RPC_TIMEOUT,
                    # This replica runs the first task if it has room, with no trip through a queue.
                    request_eager_start=True,
                ), True
            except WorkflowAlreadyStartedError as running:
                return temporal.get_workflow_handle(job.key, run_id=running.run_id), False

    async def _acceptance(
        self, job: Job, handle: Handle, before: JobRecord | None
    ) -> JobRecord | None:
        """Wait for the job's PodGroup, or its refusal. None: the workflow was an older job's."""

        def accepted(record: JobRecord | None) -> JobRecord | None:
            return record if record and not (before and record.uid == before.uid) else None

        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_BEFORE_ASKING_TEMPORAL):
                    return await self._view.until(job.key, accepted)
            with _temporal_errors(f"workflow {job.key} vanished"):
                described = await handle.describe(rpc_timeout=RPC_TIMEOUT)
            if described.status is not WorkflowExecutionStatus.RUNNING:
                try:
                    await handle.result(follow_runs=False)
                except WorkflowFailureError as failure:
                    _raise_refusal(failure.cause)
                return accepted(await self._context.store.read(job.key))
        cause = ""
        with suppress(RPCError, WorkflowQueryFailedError):
            status = await handle.query("status", result_type=JobStatus, rpc_timeout=RPC_TIMEOUT)
            cause = f". {status.message}" if status.reason == WRITE_REFUSED else ""
        raise Unavailable(
            f"job {job.key} is stored in Temporal but not queued yet; "
            f"submitting it again is safe{cause}"
        )

    async def _ended(self, record: JobRecord, timeout: float) -> JobStatus | None:
        def final(now: JobRecord | None) -> JobStatus | None:
            if now is None or now.uid != record.uid:
                gone = {"phase": Phase.CANCELLED, "reason": "Deleted", "message": "It was deleted."}
                return record.status.model_copy(update=gone)
            return now.status if now.finished else None

        if record.finished:
            return record.status
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await self._view.until(record.key, final)
        return None

    async def _update(
        self, namespace: str, name: str, update: str, *arguments: object
    ) -> JobStatus:
        record = await self._own_record(namespace, name)
        ended = f"job {record.key} has ended, so it is too late to {update} it"
        if record.finished:
            raise JobConflict(ended)
        try:
            with _temporal_errors(ended):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._handle(record).execute_update(update, args=arguments)
        except WorkflowUpdateFailedError as failure:
            _raise_refusal(failure.cause)
            raise JobConflict(ended) from failure
        except TimeoutError:
            raise Unavailable(f"job {record.key} did not answer; it may yet {update}") from None
        return await self.status(namespace, name)

    def _handle(self, record: JobRecord) -> Handle:
        owner = record.owner
        return self._context.temporal.get_workflow_handle(
            owner.workflow_id, first_execution_run_id=owner.first_run_id
        )

    async def _live_status(self, record: JobRecord) -> JobStatus:
        if (outside := self._outside_reason(record)) or not _awaits_core(record):
            return record.status.model_copy(update=outside)
        return record.status.model_copy(update=(await self._reasons([record]))[record.key])

    async def _reasons(self, waiting: Sequence[JobRecord]) -> dict[str, dict[str, object]]:
        def explain(core: Scheduler) -> dict[str, dict[str, object]]:
            return {record.key: self._reason(core, record) for record in waiting}

        reasons = await self._view.ask_unless_busy(explain) if waiting else None
        return reasons or {record.key: _last_told(record) for record in waiting}

    def _outside_reason(self, record: JobRecord) -> dict[str, object]:
        """What holds the job up, if it is nothing that the core decides."""
        obstacle = self._view.obstacle(record)
        return obstacle.to_json() if obstacle else self._volcanos_reason(record)

    def _volcanos_reason(self, record: JobRecord) -> dict[str, object]:
        """Why a handed-off job waits, until Volcano has bound a pod of it."""
        if record.mode is not Mode.VOLCANO or record.status.phase is not Phase.ADMITTED:
            return {}
        pods = self._view.live_pods_of(record.key).values()
        if not pods or any(pod.place for pod in pods):
            return {}
        group = record.raw.get("status") or {}
        conditions = sorted(
            record.conditions, key=lambda each: str(each.get("lastTransitionTime", ""))
        )
        if conditions and conditions[-1].get("type") == "Unschedulable":
            said = conditions[-1]
            return {
                "reason": said.get("reason") or "Unschedulable",
                "message": f"Volcano: {said.get('message', '')}",
            }
        if record.status.reason != "Admitted":
            return {}  # It has Volcano's word from a pod.
        phase = group.get("phase") or "Pending"
        message = f"Volcano has bound none of its {len(pods)} pods; its PodGroup is {phase}."
        return {"reason": "WaitingForVolcano", "message": message}

    def _reason(self, core: Scheduler, record: JobRecord) -> dict[str, object]:
        """Why a job waits now. One that was requeued also keeps the cause of that."""
        if record.key not in self._view.mirror.records:
            return {}
        explanation = core.explain(record.key, time.time())
        # A status reaches whoever may read its namespace. `why` shows more to those who may see it.
        message = word(explanation.message, Reader.of(record.namespace))
        reason = explanation.reason
        if self._election.leader is None:
            reason, message = "NoLeader", f"No replica is scheduling at the moment. {message}"
        if record.status.reason == WAITING[0]:
            return {"reason": reason, "message": message}
        return {"message": f"{record.status.message} {message}"}


def _awaits_core(record: JobRecord) -> bool:
    queued = record.status.phase is Phase.QUEUED
    return queued and record.mode is Mode.MUSTER and record.request.eligible


def _last_told(record: JobRecord) -> dict[str, object]:
    """The reason that the leader last wrote for kubectl."""
    told: Json = next(iter(record.conditions), {})
    if told.get("type") != "Unschedulable" or told.get("message") in (None, WAITING[1]):
        return {"message": "The scheduler is in a long pass, and has yet to give a reason."}
    reason = told.get("reason") if record.status.reason == WAITING[0] else None
    return {"reason": reason or record.status.reason, "message": told["message"]}


def _winding_up(record: JobRecord) -> bool:
    return record.finished or record.status.phase is Phase.STOPPING


def _raise_refusal(cause: BaseException) -> None:
    if isinstance(cause, ApplicationError) and cause.type in _REFUSALS:
        raise _REFUSALS[cause.type](cause.message)


@contextmanager
def _temporal_errors(if_not_found: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            raise JobConflict(if_not_found) from error
        raise Unavailable(f"Temporal did not answer: {error.message}") from error
