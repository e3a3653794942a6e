"""The activity `launch-volcano-session-job`: submit or attach, wait, and return the logs."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from tenacity import RetryCallState, retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from activities.context import Context, expected
from muster.errors import InvalidJob, JobConflict, JobNotFound, Unavailable
from muster.models.status import JobStatus, Phase
from muster.values.base import Json, Model
from orchestrator.backend.jobs import Jobs
from orchestrator.backend.logs import LogQuery, open_logs
from orchestrator.integrations.hub.cancellation import caller_gave_up
from orchestrator.integrations.hub.request import SessionRequest, read_request
from orchestrator.settings import Settings
from scheduler.records.origin import Origin, digest, temporal_submitter
from workflows.batch_job.workflow import failure_text

log = logging.getLogger(__name__)

_BEAT_SECONDS = 0.5
_CANCEL_TRIES = 30
_LOG_LINES = 10_000
_LOG_BYTES = 256 << 10
"""Even with every byte escaped, the result stays under Temporal's 2 MB."""


class _Launch(Model):
    """What an attempt leaves in its heartbeat, so that a retry never runs the job again."""

    namespace: str
    name: str
    wait_until: float


def _log_failed_cancel(call: RetryCallState) -> None:
    error = call.outcome and call.outcome.exception()
    log.warning("cannot cancel the job of %s yet: %s", activity.info().workflow_id, error)


class Launcher:
    """Runs a job for a session of the agent hub."""

    def __init__(self, jobs: Jobs, context: Context, settings: Settings) -> None:
        self._jobs = jobs
        self._context = context
        self._settings = settings

    @activity.defn(name="launch-volcano-session-job")
    async def launch(self, *arguments: Any) -> Json:
        try:
            request = read_request(arguments)
            return await self._attempt(request)
        except (InvalidJob, JobConflict, JobNotFound) as error:
            raise expected(type(error).__name__, str(error)) from None

    async def _attempt(self, request: SessionRequest) -> Json:
        # Tasks of their own, so that a cancellation never leaves a submission half known.
        submitting = asyncio.create_task(self._submit(request))
        finishing = asyncio.create_task(self._finish(request, submitting))
        try:
            while not (await asyncio.wait([finishing], timeout=_BEAT_SECONDS))[0]:
                if submitting.done() and not submitting.exception():
                    activity.heartbeat(submitting.result())
                else:
                    activity.heartbeat(*activity.info().heartbeat_details)
                if activity.is_worker_shutdown():
                    # Without a heartbeat timeout, silence would cost the whole start-to-close.
                    raise ApplicationError(
                        "this replica is stopping; the next attempt attaches to the job",
                        type="Unavailable",
                        category=ApplicationErrorCategory.BENIGN,
                        next_retry_delay=timedelta(seconds=0.1),
                    )
            return finishing.result()
        except asyncio.CancelledError:
            await self._cancel_if_given_up(submitting)
            raise
        finally:
            finishing.cancel()
            submitting.cancel()

    async def _submit(self, request: SessionRequest) -> _Launch:
        info, settings = activity.info(), self._settings
        if info.heartbeat_details:
            return _Launch.model_validate(info.heartbeat_details[0])
        patience = request.timeout_seconds
        wait_until = time.time() + (settings.hub_timeout_seconds if patience is None else patience)
        run_id = info.workflow_run_id or info.activity_run_id
        job = request.job(settings, f"{run_id}-{info.activity_id}")
        origin = Origin(
            submitter=temporal_submitter(self._context.temporal.namespace),
            request_id=digest(run_id or "", info.activity_id),
        )
        await self._jobs.submit(job, origin, request.warnings)
        launch = _Launch(namespace=job.namespace, name=job.name, wait_until=wait_until)
        activity.heartbeat(launch)
        return launch

    async def _finish(self, request: SessionRequest, submitting: asyncio.Task[_Launch]) -> Json:
        launch, logs = await asyncio.shield(submitting), None
        if request.wait:
            left = max(launch.wait_until - time.time(), 0)
            _require_success(await self._jobs.wait(launch.namespace, launch.name, left))
            logs = await self._logs(launch)
        return {
            "status": "submitted",
            "job_name": launch.name,
            "waited": request.wait,
            "logs": logs,
        }

    async def _logs(self, launch: _Launch) -> str:
        query, kept = LogQuery(launch.namespace, launch.name, tail=_LOG_LINES), bytearray()
        with suppress(JobNotFound):  # It has succeeded, even if its pods have gone since.
            async for piece in await open_logs(self._jobs, self._context, query):
                kept += piece
                del kept[:-_LOG_BYTES]
        return kept.decode(errors="replace")

    @retry(
        retry=retry_if_exception_type((RPCError, Unavailable)),
        stop=stop_after_attempt(_CANCEL_TRIES),
        wait=wait_fixed(1),
        after=_log_failed_cancel,
        retry_error_callback=lambda _: None,  # The activity must still end as cancelled.
    )
    async def _cancel_if_given_up(self, submitting: asyncio.Task[_Launch]) -> None:
        if await caller_gave_up(self._context.temporal):
            await asyncio.wait([submitting])
            if not submitting.exception():
                launch = submitting.result()
                with suppress(JobNotFound):
                    await self._jobs.cancel(launch.namespace, launch.name)


def _require_success(status: JobStatus) -> None:
    job = f"Job {status.namespace}/{status.name}"
    if status.phase is Phase.FAILED:
        raise expected("JobFailed", failure_text(status), status)
    if status.phase is Phase.CANCELLED:
        raise expected("JobCancelled", f"{job} was cancelled. {status.message}", status)
    if status.phase is not Phase.SUCCEEDED:
        message = f"{job} is still {status.phase} after timeout_seconds, and goes on."
        raise expected("WaitTimeout", f"{message} {status.message}", status)
