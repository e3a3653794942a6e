"""Starts a job's workflow, unless the request is a repeat or the job is active already."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from temporalio.client import (
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from activities.context import Context
from activities.payloads import VOUCHER_MEMO
from activities.podgroups.names import attach, has_answered, name_conflict
from activities.podgroups.owners import RPC_TIMEOUT, OwnerState, owner_state
from activities.podgroups.vouchers import Vouchers, voucher_of
from activities.validation.validator import JobValidator, spec_hash
from muster.errors import JobConflict, Unavailable
from muster.models.job import Job
from muster.models.status import JobStatus
from muster.values.base import Json
from orchestrator.backend.temporal_calls import Handle, as_deleted, raise_refusal, temporal_errors
from scheduler.protocol import WRITE_REFUSED
from scheduler.records.origin import Origin, Receipt
from scheduler.records.record import JobRecord
from workflows.batch_job.steps.intake import WARNINGS_MEMO

_PATIENCE_SECONDS = 30.0
_SECONDS_BEFORE_ASKING_TEMPORAL = 2.0
_SECONDS_FOR_A_CLOSING_WORKFLOW = 0.1


class Submissions:
    """Turns requests into jobs: one job for each request, and one active job for each name."""

    def __init__(self, context: Context, validator: JobValidator, task_queue: str) -> None:
        self._context = context
        self._validator = validator
        self._task_queue = task_queue
        self._vouchers = Vouchers(context)

    async def check(self, job: Job, origin: Origin) -> None:
        holder = await self._holder(job)
        if not (holder and await self._answers(holder, job, origin.receipt(spec_hash(job)))):
            await self._validator.validate(job, self._context.mode)

    async def submit(
        self, job: Job, origin: Origin, warnings: Sequence[str]
    ) -> tuple[JobRecord | JobStatus, bool]:
        """Returns the job's record, or its last status if that has gone, and whether it is new."""
        request = origin.receipt(spec_hash(job))
        for _ in range(5):
            holder = await self._holder(job)
            if holder and await self._answers(holder, job, request):
                if record := await attach(self._context, holder, request):
                    return record, False
                continue
            await self._validator.validate(job, self._context.mode)
            handle, request_id = await self._start(job, origin, warnings)
            if request_id in (None, request.id):
                return await self._acceptance(job, handle, request, started=request_id is None)
            await self._wait_for_rival(job, handle, holder)
        raise Unavailable(f"other requests keep taking the name {job.key}")

    async def memo(
        self, job: Job, origin: Origin, warnings: Sequence[str], workflow_id: str
    ) -> Json:
        """What a job's workflow is told beside the job."""
        return {
            VOUCHER_MEMO: await self._vouchers.issue(origin, workflow_id, spec_hash(job)),
            **({WARNINGS_MEMO: [text[:400] for text in warnings[:50]]} if warnings else {}),
        }

    async def _holder(self, job: Job) -> JobRecord | None:
        # A record that the view lacks is met by the workflow.
        known = job.key in self._context.view.jobs
        return await self._context.store.read(job.key) if known else None

    async def _answers(self, holder: JobRecord, job: Job, request: Receipt) -> bool:
        """Whether the job that has the name is this one. Raises if it is in the way."""
        if has_answered(holder, request):
            return True
        if not (holder.finished or holder.adopted):
            with temporal_errors(f"Temporal has no namespace {holder.owner.namespace}"):
                state = await owner_state(self._context.temporal, holder.owner)
            if state is OwnerState.CLOSED:
                return False  # It has just finished, or else the new workflow will clear it.
            if state is OwnerState.LOST and not name_conflict(job, holder):
                return False  # The new workflow takes it up.
            if holder.deleting or holder.status.reason == "Cancelled":
                raise JobConflict(
                    f"name: job {job.key} is being cancelled; wait until it has ended"
                )
        if conflict := name_conflict(job, holder):
            raise conflict
        return not holder.finished

    async def _start(
        self, job: Job, origin: Origin, warnings: Sequence[str]
    ) -> tuple[Handle, str | None]:
        """Also returns the id of the request that started the workflow, unless this call did."""
        temporal = self._context.temporal
        memo = await self.memo(job, origin, warnings, job.key)
        signature = memo[VOUCHER_MEMO]["signature"]
        # The id's last run is looked at first: it may be this request's, with its record gone.
        reuse = WorkflowIDReusePolicy.REJECT_DUPLICATE
        with temporal_errors(f"Temporal has no namespace {temporal.namespace}"):
            while True:
                try:
                    start = temporal.start_workflow(
                        "BatchJob",
                        job.to_json(),
                        id=job.key,
                        id_reuse_policy=reuse,
                        task_queue=self._task_queue,
                        memo=memo,
                        static_summary=f"{job.size} pod{'s' * (job.size != 1)} in {job.namespace}",
                        rpc_timeout=RPC_TIMEOUT,
                        # This replica runs the first task if it has room, with no trip to a queue.
                        request_eager_start=True,
                    )
                    return await self._context.own_starts.follow(signature, start), None
                except WorkflowAlreadyStartedError as earlier:
                    handle = temporal.get_workflow_handle(job.key, run_id=earlier.run_id)
                run = await handle.describe(rpc_timeout=RPC_TIMEOUT)
                voucher = await voucher_of(run)
                request_id = voucher.origin.request_id if voucher else ""
                if request_id == origin.request_id or run.status is WorkflowExecutionStatus.RUNNING:
                    return handle, request_id
                reuse = WorkflowIDReusePolicy.ALLOW_DUPLICATE

    async def _acceptance(
        self, job: Job, handle: Handle, request: Receipt, started: bool
    ) -> tuple[JobRecord | JobStatus, bool]:
        """Wait for the job's record, or for its refusal."""
        run_id = handle.run_id or handle.result_run_id

        def accepted(record: JobRecord) -> bool:
            return record.owner.run_id == run_id or bool(record.receipts.find(request.id))

        record = await self._record_or_close(job, handle, accepted, _SECONDS_BEFORE_ASKING_TEMPORAL)
        if record:
            return record, started and record.owner.run_id == run_id
        with temporal_errors(f"workflow {job.key} vanished"):
            try:
                await handle.result(follow_runs=False)
            except WorkflowFailureError as failure:
                raise_refusal(failure.cause)
            status = await _status_in(handle)
        return status if status.phase.final else as_deleted(status), started

    async def _wait_for_rival(self, job: Job, handle: Handle, before: JobRecord | None) -> None:
        """Another request's workflow has the id. It is about to queue its job, or to close."""

        def queued(record: JobRecord) -> bool:
            return not (record.finished or (before and record.uid == before.uid))

        await self._record_or_close(job, handle, queued, _SECONDS_FOR_A_CLOSING_WORKFLOW)

    async def _record_or_close(
        self, job: Job, handle: Handle, wanted: Callable[[JobRecord], bool], period: float
    ) -> JobRecord | None:
        def found(record: JobRecord | None) -> JobRecord | None:
            return record if record and wanted(record) else None

        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout(period):
                    return await self._context.view.until(job.key, found)
            with temporal_errors(f"workflow {job.key} vanished"):
                described = await handle.describe(rpc_timeout=RPC_TIMEOUT)
            if described.status is not WorkflowExecutionStatus.RUNNING:
                return found(await self._context.store.read(job.key))
        cause = ""
        with suppress(RPCError, WorkflowQueryFailedError):
            status = await _status_in(handle)
            cause = f". {status.message}" if status.reason == WRITE_REFUSED else ""
        raise Unavailable(
            f"job {job.key} is stored in Temporal but not queued yet; repeating the request with "
            f"the same Idempotency-Key is safe{cause}"
        )


async def _status_in(handle: Handle) -> JobStatus:
    status: JobStatus = await handle.query("status", result_type=JobStatus, rpc_timeout=RPC_TIMEOUT)
    return status
