"""A started job, whether it is a child workflow or a Nexus operation."""

import asyncio
from collections.abc import Mapping
from typing import Any, Protocol

from temporalio import workflow
from temporalio.exceptions import FailureError

from muster.workflow.errors import JobCancelled, job_error

with workflow.unsafe.imports_passed_through():
    from muster.models.status import JobStatus, Phase
    from muster.values.base import Json


class JobLink(Protocol):
    """How a handle reaches its job."""

    workflow_id: str
    outcome: asyncio.Future[Any]

    def cancel(self) -> None: ...

    async def steer(self, action: str, change: Json | None = None) -> None: ...


class JobHandle:
    """A started job. A child's methods send signals, which return before the job has acted."""

    def __init__(self, link: JobLink) -> None:
        self._link = link

    @property
    def workflow_id(self) -> str:
        return self._link.workflow_id

    async def result(self) -> JobStatus:
        """The status of a job that succeeded. Raises a JobError otherwise.

        Cancelling this call cancels the job, and waits until its pods have gone.
        """
        outcome = self._link.outcome
        try:
            await workflow.wait_condition(outcome.done)
        except asyncio.CancelledError:
            self._link.cancel()
            await workflow.wait_condition(outcome.done)
            if not outcome.cancelled():
                outcome.exception()  # Read, or asyncio logs it as lost.
            raise
        try:
            status = JobStatus.model_validate(outcome.result())
        except FailureError as error:
            raise job_error(error) from None
        if status.phase == Phase.CANCELLED:
            raise JobCancelled(status.message, status)
        return status

    async def hold(self) -> None:
        """Keep the job out of the queue. A running job is stopped, and uses no retry."""
        await self._link.steer("hold")

    async def release(self) -> None:
        await self._link.steer("release")

    async def requeue(self) -> None:
        """Stop a running job and return it to its place in the queue."""
        await self._link.steer("requeue")

    async def modify(
        self,
        *,
        queue: str | None = None,
        priority: int | None = None,
        resources: Mapping[str, Json] | None = None,
    ) -> None:
        """Change a waiting job. A refusal shows in a child's warnings, and raises over Nexus."""
        change = {"queue": queue, "priority": priority, "resources": resources and dict(resources)}
        await self._link.steer("modify", change)

    async def cancel(self) -> None:
        """`result` then raises JobCancelled. A job that has ended stays as it is."""
        self._link.cancel()
