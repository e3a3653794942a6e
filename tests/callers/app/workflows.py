"""The application's own `workflows`. It runs in the SDK's default sandbox, with no passthrough."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from activities import shout
from muster import InvalidJob, Job, JobStatus, Phase
from muster.workflow import JobError, run_job, start_job


@workflow.defn
class Session:
    leaving = False

    @workflow.signal
    def give_up(self) -> None:
        self.call.cancel()

    @workflow.signal
    def leave(self) -> None:
        self.leaving = True

    @workflow.run
    async def run(self, payload: Any, options: dict) -> dict:
        try:
            self.call = workflow.start_activity(
                "launch-volcano-session-job",
                payload,
                task_queue="muster",
                start_to_close_timeout=timedelta(seconds=options.get("attempt_seconds", 330)),
                retry_policy=RetryPolicy(maximum_attempts=1) if options.get("once") else None,
            )
            return await self.call
        except ActivityError as error:
            await workflow.wait_condition(lambda: not options.get("linger") or self.leaving)
            if options.get("carry_on"):  # As the hub does, even when it is cancelled.
                return {"swallowed": type(error.cause).__name__}
            raise


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, job: dict) -> dict:
        status = await run_job(Job.model_validate(job))
        assert isinstance(status, JobStatus) and status.phase is Phase.SUCCEEDED
        loud = await workflow.execute_activity(
            shout, status.results[0].message, start_to_close_timeout=timedelta(seconds=30)
        )
        return {"loud": loud, "seconds": (status.finished_at - status.started_at).total_seconds()}


@workflow.defn
class Tuner:
    """Picks the best of a sweep."""

    @workflow.run
    async def run(self, job: dict) -> dict:
        status = await run_job(job)
        best = max(status.results, key=lambda row: row.index)
        return {"count": len(status.results), "best": best.message, "warnings": status.warnings}


@workflow.defn
class Steering:
    """Calls the handle's methods as it is told, and reports the error that it caught."""

    @workflow.run
    async def run(self, job: dict) -> dict:
        self.job = await start_job(job)
        try:
            return (await self.job.result()).to_json()
        except JobError as error:
            report = {"error": type(error).__name__, "invalid": isinstance(error, InvalidJob)}
            report["message"] = error.message
            try:
                await self.job.hold()
            except JobError as late:
                report["late"] = type(late).__name__
            return report | (error.status.to_json() if error.status else {})

    @workflow.signal
    async def steer(self, steps: list) -> None:
        await workflow.wait_condition(lambda: hasattr(self, "job"))
        for name, options in steps:  # Temporal may reorder signals that are sent together.
            await getattr(self.job, name)(**options)
