"""Runs jobs from the caller's own workflow, as children.

It needs no passthrough in the workflow sandbox, and sends and reads plain JSON, so any data
converter will do.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from temporalio import workflow
from temporalio.exceptions import (
    ApplicationError,
    CancelledError,
    ChildWorkflowError,
    TerminatedError,
)

with workflow.unsafe.imports_passed_through():
    from muster import errors
    from muster.models.job import Job
    from muster.models.status import JobStatus, Phase
    from muster.values.base import Json

__all__ = [
    "InvalidJob",
    "JobCancelled",
    "JobConflict",
    "JobError",
    "JobFailed",
    "JobHandle",
    "run_job",
    "start_job",
]


class JobError(ApplicationError, errors.MusterError):
    """The job did not succeed. Left uncaught, it fails the calling workflow."""

    def __init__(self, message: str, status: JobStatus | None = None) -> None:
        details = [status.to_json()] if status else []
        super().__init__(message, *details, type=type(self).__name__, non_retryable=True)
        self.status = status


class JobFailed(JobError):
    """It ran and failed. `status.failure` has the pod, its exit code and the end of its log."""

    status: JobStatus


class JobCancelled(JobError):
    """It was cancelled, deleted or terminated. Temporal's cancel and terminate leave no status."""


class InvalidJob(JobError, errors.InvalidJob):
    """It cannot run as written. The message names the field."""


class JobConflict(JobError, errors.JobConflict):
    """Another job has its name, or it has ended and can no longer be steered."""


_ERRORS: dict[str | None, type[JobError]] = {
    error.__name__: error for error in (JobFailed, InvalidJob, JobConflict)
}


class JobHandle:
    """A started job. Its methods send signals: they return before the job has acted."""

    def __init__(self, child: workflow.ChildWorkflowHandle[Any, Json]) -> None:
        self._child = child

    @property
    def workflow_id(self) -> str:
        return self._child.id

    async def result(self) -> JobStatus:
        """The status of a job that succeeded. Raises a JobError otherwise.

        Cancelling this call cancels the job, and waits until its pods have gone.
        """
        try:
            await workflow.wait_condition(self._child.done)
        except asyncio.CancelledError:
            self._child.cancel()
            await workflow.wait_condition(self._child.done)
            if not self._child.cancelled():
                self._child.exception()  # Read, or asyncio logs it as lost.
            raise
        try:
            status = JobStatus.model_validate(self._child.result())
        except ChildWorkflowError as error:
            raise _typed(error.cause) from None
        if status.phase == Phase.CANCELLED:
            raise JobCancelled(status.message, status)
        return status

    async def hold(self) -> None:
        """Keep the job out of the queue. A running job is stopped, and uses no retry."""
        await self._signal("hold")

    async def release(self) -> None:
        await self._signal("release")

    async def requeue(self) -> None:
        """Stop a running job and return it to its place in the queue."""
        await self._signal("requeue")

    async def modify(
        self,
        *,
        queue: str | None = None,
        priority: int | None = None,
        resources: Mapping[str, Json] | None = None,
    ) -> None:
        """Change a waiting job. A change that is refused shows in the status's warnings."""
        change = {"queue": queue, "priority": priority, "resources": resources and dict(resources)}
        await self._signal("modify", change)

    async def cancel(self) -> None:
        """`result` then raises JobCancelled. A job that has ended stays as it is."""
        self._child.cancel()

    async def _signal(self, name: str, *arguments: object) -> None:
        try:
            await self._child.signal(name, args=arguments)
        except ApplicationError as error:
            raise JobConflict(f"the job has ended, so it is too late to {name} it") from error


async def start_job(
    job: Job | Mapping[str, Any],
    *,
    id: str | None = None,
    task_queue: str = "muster",
    parent_close_policy: workflow.ParentClosePolicy = workflow.ParentClosePolicy.REQUEST_CANCEL,
) -> JobHandle:
    """Start a job or a job manifest. By default it is cancelled when the caller's run closes."""
    child = await workflow.start_child_workflow(
        "BatchJob",
        dict(job) if isinstance(job, Mapping) else job.to_json(),
        id=id or f"{workflow.info().workflow_id[:200]}/job-{workflow.uuid4().hex[:12]}",
        task_queue=task_queue,
        parent_close_policy=parent_close_policy,
        cancellation_type=workflow.ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED,
    )
    return JobHandle(child)


async def run_job(
    job: Job | Mapping[str, Any], *, id: str | None = None, task_queue: str = "muster"
) -> JobStatus:
    """`start_job`, then `result`."""
    return await (await start_job(job, id=id, task_queue=task_queue)).result()


def _typed(cause: BaseException | None) -> JobError:
    if isinstance(cause, TerminatedError):
        return JobCancelled("its workflow was terminated")
    if isinstance(cause, CancelledError):
        return JobCancelled("its workflow was cancelled")
    if not isinstance(cause, ApplicationError):
        return JobError(f"its workflow ended without a status: {cause}")
    status = JobStatus.model_validate(cause.details[0]) if cause.details else None
    return _ERRORS.get(cause.type, JobError)(cause.message, status)
