"""The stand-in's BatchJob workflow, which plays a script in place of running pods."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import Field
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from muster.models.job import Job
from muster.models.status import Counts, Failure, JobStatus, Phase, PodResult, Transition
from muster.values.base import Json, Model

SCRIPT_FOR = "script_for"


class Script(Model):
    """How one job is to run and end."""

    seconds: float = 0
    preemptions: int = 0
    results: list[str] = Field(default_factory=list)
    exit_code: int = 0
    log: str = ""


@workflow.defn(name="BatchJob")
class ScriptedJob:
    """Has BatchJob's result, errors, signals and `status` query."""

    def __init__(self) -> None:
        self._status = JobStatus(name="", namespace="", phase=Phase.QUEUED)
        self._held: bool | None = None
        self._stopped = False
        self._cancelled = False

    @workflow.run
    async def run(self, document: Any) -> Json:
        job, script = await _script_for(document)
        status = self._status
        status.name, status.namespace = job.name, job.namespace
        status.queue = status.queue or job.queue or "default"
        status.priority = status.priority or job.priority or 0
        status.workflow_id, status.submitted_at = workflow.info().workflow_id, workflow.now()
        self._held = bool(job.hold) if self._held is None else self._held
        while not self._cancelled and not await self._attempt(script):
            pass
        status.finished_at = workflow.now()
        if self._cancelled:
            self._enter(Phase.CANCELLED)
            return status.to_json()
        return self._end(job, script)

    @workflow.query
    def status(self) -> Json:
        return self._status.to_json()

    @workflow.signal
    def hold(self) -> None:
        self._held = self._stopped = True

    @workflow.signal
    def release(self) -> None:
        self._held = False

    @workflow.signal
    def requeue(self) -> None:
        self._stopped = True

    @workflow.signal
    def cancel(self) -> None:
        self._cancelled = self._stopped = True

    @workflow.signal
    def modify(self, change: Json) -> None:
        for field in ("queue", "priority"):
            if change.get(field) is not None:
                setattr(self._status, field, change[field])

    async def _attempt(self, script: Script) -> bool:
        """Returns whether it ran to its end."""
        status = self._status
        self._enter(Phase.HELD if self._held else Phase.QUEUED)
        await workflow.wait_condition(lambda: not self._held or self._cancelled)
        self._stopped = self._cancelled
        status.attempts += not self._cancelled
        status.started_at = status.started_at or workflow.now()
        self._enter(Phase.RUNNING)
        if script.seconds:
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._stopped, timeout=script.seconds)
        if not self._stopped and status.preemptions < script.preemptions:
            status.preemptions += 1
            self._enter(Phase.STOPPING, "Preempted")
            return False
        return not self._stopped

    def _end(self, job: Job, script: Script) -> Json:
        status, messages = self._status, iter(script.results)
        status.results = [
            PodResult(
                task=task.name,
                index=index,
                pod=f"{job.name}-{task.name}-{index}",
                succeeded=not script.exit_code,
                exit_code=script.exit_code,
                message=next(messages, None),
            )
            for task in job.tasks
            for index in job.indexes(task)
        ]
        total = len(status.results)
        if not script.exit_code:
            status.pods = Counts(total=total, succeeded=total)
            self._enter(Phase.SUCCEEDED, "Completed")
            return status.to_json()
        pod = status.results[0].pod
        status.pods, status.retries = Counts(total=total, failed=total), job.max_retry or 0
        status.failure = Failure(pod=pod, exit_code=script.exit_code, log_tail=script.log)
        self._enter(Phase.FAILED, "PodFailed")
        status.message = f"Pod {pod} failed with exit code {script.exit_code}."
        raise ApplicationError(
            status.message, status.to_json(), type="JobFailed", non_retryable=True
        )

    def _enter(self, phase: Phase, reason: str = "") -> None:
        status = self._status
        status.phase, status.reason = phase, reason or phase.value
        status.timeline.append(
            Transition(time=workflow.now(), phase=phase, reason=status.reason, message="")
        )


async def _script_for(document: object) -> tuple[Job, Script]:
    limit = timedelta(seconds=30)
    asking = workflow.start_activity(SCRIPT_FOR, document, start_to_close_timeout=limit)
    # Unshielded, older SDKs lose a cancel that arrives with the activity's result.
    answer = await asyncio.shield(asking)
    if "refusal" in answer:
        raise ApplicationError(answer["refusal"], type="InvalidJob", non_retryable=True)
    return Job.model_validate(answer["job"]), Script.model_validate(answer["script"])
