"""The BatchJob workflow: its argument, result, signals, updates and queries."""

import asyncio
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, CancelledError

from activities.payloads import UNKNOWN_SERIAL, ModifyInput
from muster.errors import InvalidJob
from muster.manifests import read_job
from muster.models.changes import JobChange
from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from muster.values.base import Json
from muster.values.ranges import parse_ranges
from scheduler.compression import unpack
from scheduler.protocol import WAKE_SIGNAL, Wake
from workflows.batch_job.context import ContinueAsNew, JobContext
from workflows.batch_job.handover import handed_over
from workflows.batch_job.lifecycle import live
from workflows.batch_job.reporter import Reporter
from workflows.batch_job.state import WorkflowState
from workflows.batch_job.steps import intake
from workflows.batch_job.steps.waiting import start_admitted
from workflows.common import calls
from workflows.common.undecodable import UndecodablePayload, was_undecodable
from workflows.common.visibility import show


@workflow.defn(name="BatchJob")
class BatchJob:
    """Takes a job or a job manifest, and returns its final status."""

    def __init__(self) -> None:
        info = workflow.info()
        status = JobStatus(
            name="",
            namespace="",
            phase=Phase.QUEUED,
            workflow_id=info.workflow_id,
            submitted_at=info.workflow_start_time,
        )
        self._state = WorkflowState(status=status)
        self._job: Job | None = None
        self._context: JobContext | None = None
        self._started = False
        self._living: asyncio.Task[JobStatus | None] | None = None
        self._following = False
        self._woken_early = False
        self._modifying = asyncio.Lock()
        self._changes = 0

    @workflow.run
    async def run(self, *arguments: Any) -> JobStatus:
        living, cancel_requested = asyncio.create_task(self._live(arguments)), False
        self._living = living

        def settled() -> bool:
            return living.done() and workflow.all_handlers_finished()

        while not settled():
            try:
                await workflow.wait_condition(settled)
            except asyncio.CancelledError:
                # The job cleans up after itself, so Temporal's cancel is only a request to it.
                cancel_requested = True
                self._cancel()
                if self._following:
                    living.cancel()
        if self._following and cancel_requested:
            raise CancelledError("stopped following the job")
        status = living.result()
        if status is None:
            workflow.continue_as_new(args=[self.spec(), handed_over(self._state)])
        if status.phase is Phase.FAILED:
            raise ApplicationError(
                failure_text(status), status, type="JobFailed", non_retryable=True
            )
        if status.phase is Phase.CANCELLED and cancel_requested:
            raise CancelledError(status.message, status)
        return status

    async def _live(self, arguments: tuple[Any, ...]) -> JobStatus | None:
        """Returns None to continue as new."""
        resumed = workflow.info().continued_run_id is not None and len(arguments) == 2
        if resumed:
            job, cancelled = Job.model_validate(arguments[0]), self._state.cancelled
            self._state = WorkflowState.model_validate_json(unpack(arguments[1]))
            self._state.cancelled = self._state.cancelled or cancelled
        else:
            job, self._state.status.warnings = intake.read_argument(arguments)
            self._state.status.name, self._state.status.namespace = job.name, job.namespace
            self._state.held = bool(job.hold)
        state, reporter = self._state, Reporter(self._state)
        self._job, self._started = job, True
        try:
            if not resumed:
                queued = await intake.queue(job, state, reporter)
                if queued.ticket.key != job.key:  # A reset or a retry keeps the generated name.
                    self._job = job = intake.read_argument(arguments, queued.status.name)[0]
                    state.status.name = job.name
                    queued = await intake.queue(job, state, reporter)
                if not queued.owned:
                    self._following = True
                    if state.cancelled:
                        return queued.status
                    return await intake.follow(state, queued)
                state.ticket = queued.ticket
                self._woken_early = self._woken_early or queued.offered
                if queued.job:
                    self._job = Job.model_validate(queued.job)
                    if state.held_at is None or self._legacy:  # A signal wins over the profile.
                        state.held = state.held or (bool(self._job.hold) and not job.hold)
            self._context = JobContext(self._job, state, reporter)
            self._context.woken = self._context.woken or self._woken_early
            if not resumed and queued.slots:
                start_admitted(self._context, queued)
            await live(self._context)
        except ContinueAsNew:
            state.generation += 1
            await reporter.drain()
            return None
        except calls.RecordEnded as ended:
            if intake.reset_after_the_end(state, ended.status):
                workflow.continue_as_new(arguments[0])
            state.step = "finished"
            if ended.status:
                state.status = ended.status
            elif not state.status.phase.final:
                reporter.enter(Phase.CANCELLED, "Cancelled", "Its PodGroup was deleted.")
        except ApplicationError as refusal:
            reporter.enter(Phase.FAILED, refusal.type or "Refused", refusal.message)
            raise ApplicationError(
                refusal.message, state.status, type=refusal.type, non_retryable=True
            ) from None
        reporter.notify(self._job, "end")
        await reporter.drain()
        show(state.status, state.ticket)
        return state.status

    @workflow.query(name="status")
    def status(self) -> JobStatus:
        context = self._context
        return context.reporter.status(context.gang) if context else self._state.status

    @workflow.query(name="spec")
    def spec(self) -> Json | None:
        job = self._context.job if self._context else self._job
        return job.to_json() if job else None

    @workflow.signal(name=WAKE_SIGNAL)
    async def wake(self, hint: Wake | None = None) -> None:
        await self._ready()
        if hint:
            self._state.pods_version = max(self._state.pods_version, hint.pods_version)
            self._state.recheck_asked |= hint.recheck
            self._state.cluster_restored |= hint.cluster_restored
        self._nudge()

    @workflow.signal(name="hold")
    async def hold(self, *_: Any) -> None:
        """Keep the job out of the queue. A running job is stopped, and uses no retry."""
        await self._ready()
        await self._set_held(True)

    @workflow.signal(name="release")
    async def release(self, *_: Any) -> None:
        await self._ready()
        await self._set_held(False)

    @workflow.signal(name="requeue")
    async def requeue(self, *_: Any) -> None:
        """Stop a running job and return it to its place in the queue. It uses no retry."""
        await self._ready()
        self._state.requeue_asked = self._state.step == "running"
        self._nudge()

    @workflow.signal(name="cancel")
    async def cancel_signal(self, *_: Any) -> None:
        await self._ready()
        self._cancel()

    @workflow.signal(name="modify")
    async def modify(self, change: Any = None) -> None:
        try:
            await self.modify_update(change)
        except ApplicationError as error:
            self._warn(f"modify: {error.message}")

    @workflow.signal(dynamic=True)
    async def unknown_signal(self, name: str, _: Sequence[RawValue]) -> None:
        await workflow.wait_condition(lambda: bool(self._context) or self._closed)
        if not self._legacy:
            self._warn(f"signal {name[:60]!r}: there is no such signal, so it did nothing")

    @workflow.update(name="hold")
    async def hold_update(self) -> JobStatus:
        await self._controllable()
        await self.hold()
        return await self._settled()

    @workflow.update(name="release")
    async def release_update(self) -> JobStatus:
        await self._controllable()
        await self.release()
        return await self._settled()

    @workflow.update(name="requeue")
    async def requeue_update(self) -> JobStatus:
        await self._controllable()
        if self._state.step != "running":
            raise self._conflict("only a running job can be requeued")
        await self.requeue()
        return await self._settled()

    @workflow.update(name="cancel_elements")
    async def cancel_elements(self, indexes: Any = None) -> JobStatus:
        """Stop some elements of a sweep, such as `3,10-20`, or keep them from starting."""
        sweep = (await self._controllable()).job.sweep
        if sweep is None:
            raise self._conflict("it is not a sweep, so it has no elements")
        try:
            asked = set(parse_ranges(str(indexes)))
        except ValueError as error:
            raise ApplicationError(str(error), type="InvalidJob", non_retryable=True) from None
        if unknown := asked.difference(sweep.elements()):
            raise self._conflict(f"it has no element {min(unknown)}")
        self._state.cancelled_elements |= asked
        self._nudge()
        return await self._settled()

    @workflow.update(name="modify")
    async def modify_update(self, change: Any = None) -> JobStatus:
        """Change a waiting job's queue, priority or resources. It keeps its submit time."""
        self._changes += 1
        undecodable = was_undecodable(change, f"undecodable-change-{self._changes}")
        if isinstance(change, UndecodablePayload) and not undecodable:
            return self.status()  # This replays a release that dropped such a signal.
        async with self._modifying:
            context = await self._controllable()
            if undecodable:
                cause = "Muster cannot decode the payload; see MUSTER_PAYLOAD_CODEC"
                raise ApplicationError(cause, type="InvalidJob", non_retryable=True)
            while True:
                try:
                    return await self._modify(context, change)
                except calls.OutOfStep:
                    self._nudge()  # Its next step finds the same, and goes on from the record.

    async def _modify(self, context: JobContext, change: object) -> JobStatus:
        await self._settled()
        if self._closed or self._state.step != "waiting" or self._state.ending:
            raise self._conflict("only a waiting job can be changed")
        job = _changed(context.job, change, context.ticket.legacy)
        context.paused = True
        try:
            report = context.report()
            stored = await calls.local(
                "modify", ModifyInput(report=report, job=job.to_json()), JobStatus
            )
        except calls.RecordEnded:
            raise self._conflict("its PodGroup was deleted") from None
        finally:
            context.paused = False
        self._job = context.job = context.gang.job = job
        for field in ("queue", "priority", "run_limit"):
            setattr(self._state.status, field, getattr(stored, field))
        context.ticket.serial = report.request.serial
        return self.status()

    @property
    def _closed(self) -> bool:
        return self._living is not None and self._living.done()

    @property
    def _legacy(self) -> bool:
        return bool(self._state.ticket and self._state.ticket.legacy)

    def _warn(self, warning: str) -> None:
        """A signal has no answer, so its refusal goes into the stored status."""
        Reporter(self._state).warn(warning[:400])
        if not self._legacy:
            self._nudge()

    async def _set_held(self, held: bool) -> None:
        # After any change that was sent first, or a released job could start without it.
        async with self._modifying:
            state = self._state
            serial = state.ticket.serial if state.ticket else UNKNOWN_SERIAL
            # Until the record has been read, it may say either.
            if held != state.held or serial == UNKNOWN_SERIAL:
                state.held_at = serial
            state.held = held
            self._nudge()

    async def _ready(self) -> None:
        """Messages that arrive with the first task must not be lost when the state is restored."""
        await workflow.wait_condition(lambda: self._started or self._closed)

    async def _controllable(self) -> JobContext:
        await workflow.wait_condition(
            lambda: bool(self._context) or self._following or self._closed
        )
        if self._following:
            raise self._conflict(f"workflow {self._state.status.workflow_id} runs it")
        if self._context is None or self._state.step == "finished":
            raise self._conflict("it has ended")
        return self._context

    async def _settled(self) -> JobStatus:
        context = self._context
        assert context
        await workflow.wait_condition(lambda: self._closed or not (context.busy or context.woken))
        return self.status()

    def _conflict(self, cause: str) -> ApplicationError:
        status = self._state.status
        message = f"job {status.namespace}/{status.name} is {status.phase}: {cause}"
        return ApplicationError(message, type="JobConflict", non_retryable=True)

    def _cancel(self) -> None:
        self._state.cancelled = self._state.cancelled or "Cancelled on request."
        self._nudge()

    def _nudge(self) -> None:
        self._woken_early = True
        if self._context:
            self._context.woken = True


def _changed(job: Job, change: object, legacy: bool) -> Job:
    try:
        wanted = JobChange.model_validate(change)
        if not legacy:
            wanted.check_units()
        return read_job(wanted.applied_to(job), suffix="", legacy=legacy)[0]
    except ValidationError as error:
        problem = error.errors()[0]
        message = f"{'.'.join(map(str, problem['loc'])) or 'change'}: {problem['msg']}"
    except InvalidJob as error:
        message = str(error)
    raise ApplicationError(message, type="InvalidJob", non_retryable=True)


def failure_text(status: JobStatus) -> str:
    tail = status.failure.log_tail.rstrip() if status.failure else ""
    text = f"Job {status.namespace}/{status.name} failed. {status.message}"
    return f"{text}\nIts log ends:\n{tail}" if tail else text
