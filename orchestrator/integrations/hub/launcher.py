"""The activity `launch-volcano-session-job`: submit or attach, wait, and return the logs."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.context import Context, expected
from activities.podgroups.names import attach
from muster.errors import InvalidJob, JobConflict, JobNotFound
from muster.models.status import JobStatus, Phase
from muster.models.wire import BadRequest
from muster.values.base import Json, Model
from orchestrator.backend.jobs import Jobs
from orchestrator.backend.log_query import LogQuery
from orchestrator.backend.logs import open_logs
from orchestrator.integrations.hub.request import SessionRequest, read_request
from orchestrator.settings import Settings
from scheduler.records.origin import CallingActivity, Origin, digest, temporal_submitter
from scheduler.records.record import SPEC_HASH
from workflows.batch_job.workflow import failure_text

_BEAT_SECONDS = 0.5
_LOG_BYTES = 256 << 10
"""Even with every byte escaped, the result stays under Temporal's 2 MB."""


class _Launch(Model):
    """What an attempt leaves in its heartbeat, so that a retry never runs the job again."""

    namespace: str
    name: str
    uid: str | None = None


class Launcher:
    """Runs a job for a session of the agent hub. `CallerWatch` cancels it if the hub gives up."""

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
        info = activity.info()
        launched = [_Launch.model_validate(each) for each in info.heartbeat_details]
        working = asyncio.create_task(self._run(request, launched))
        try:
            while not (await asyncio.wait([working], timeout=_BEAT_SECONDS))[0]:
                activity.heartbeat(*launched)
                if activity.is_worker_shutdown():
                    # Without a heartbeat timeout, silence would cost the whole start-to-close.
                    raise _try_again("Unavailable", "This replica is stopping.", 0.1)
            return working.result()
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            # A standalone activity has no workflow for the leader to watch.
            if launched and details and details.cancel_requested and not info.workflow_id:
                await self._jobs.cancel(launched[0].namespace, launched[0].name)
            raise
        finally:
            working.cancel()

    async def _run(self, request: SessionRequest, launched: list[_Launch]) -> Json:
        info, settings, origin = activity.info(), self._settings, self._origin(request)
        if not launched:
            job = request.job(settings, f"{_run_id()}-{info.activity_id}")
            status, _ = await self._jobs.submit(job, origin, request.warnings)
            launched.append(_Launch(namespace=job.namespace, name=job.name, uid=status.uid))
            activity.heartbeat(*launched)
        launch, logs = launched[0], None
        # The first release noted no caller on the record.
        if not launch.uid and (
            record := await self._context.store.read(f"{launch.namespace}/{launch.name}")
        ):
            await attach(self._context, record, origin.receipt(record.annotations[SPEC_HASH]))
        if request.wait:
            asked = request.timeout_seconds
            seconds = settings.hub_timeout_seconds if asked is None else asked
            status = await self._jobs.wait(launch.namespace, launch.name, seconds)
            if launch.uid not in (None, status.uid):
                raise JobNotFound(f"job {launch.namespace}/{launch.name} has run again since")
            _require_success(status)
            logs = await self._logs(status)
        return {
            "status": "submitted",
            "job_name": launch.name,
            "waited": request.wait,
            "logs": logs,
        }

    def _origin(self, request: SessionRequest) -> Origin:
        """All attempts of an activity are one request."""
        info = activity.info()
        origin = Origin(
            submitter=temporal_submitter(self._context.temporal.namespace),
            request_id=digest(_run_id(), info.activity_id),
        )
        if info.workflow_id:
            origin.caller = CallingActivity(
                workflow_id=info.workflow_id,
                run_id=_run_id(),
                activity_id=info.activity_id,
                waits=request.wait,
            )
        return origin

    async def _logs(self, job: JobStatus) -> str:
        """Whatever is missing is said in a line at the top."""
        kept, size = bytearray(), 0
        with suppress(JobNotFound, BadRequest):  # It has succeeded, even if its logs have gone.
            attempt = job.attempts if job.pods.total == 1 and job.attempts > 1 else None
            query = LogQuery(job.namespace, job.name, attempt=attempt, by_time=False)
            async for piece in await open_logs(self._jobs, self._context, query):
                kept += piece.text
                size += len(piece.text)
                del kept[:-_LOG_BYTES]
        notices = ""
        if size > len(kept):
            del kept[: kept.find(b"\n", 0, -1) + 1]
            notices += f"muster: this log is truncated: its first {size - len(kept):,} bytes are "
            notices += f"omitted. `muster logs -n {job.namespace} {job.name}` has them.\n"
        return notices + kept.decode(errors="replace")


def _run_id() -> str:
    info = activity.info()
    return info.workflow_run_id or info.activity_run_id or ""


def _require_success(status: JobStatus) -> None:
    job = f"Job {status.namespace}/{status.name}"
    if status.phase is Phase.FAILED:
        raise expected("JobFailed", failure_text(status), status)
    if status.phase is Phase.CANCELLED:
        raise expected("JobCancelled", f"{job} was cancelled. {status.message}", status)
    if status.phase is not Phase.SUCCEEDED:
        message = f"{job} is still {status.phase} after timeout_seconds. {status.message}"
        raise _try_again("WaitTimeout", message, 1.0, status)


def _try_again(kind: str, cause: str, seconds: float, *details: object) -> ApplicationError:
    return ApplicationError(
        f"{cause} The next attempt attaches to the job.",
        *details,
        type=kind,
        category=ApplicationErrorCategory.BENIGN,
        next_retry_delay=timedelta(seconds=seconds),
    )
