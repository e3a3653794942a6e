"""A started job, whether it is a child workflow or a Nexus operation."""

import asyncio
import base64
import zlib
from collections.abc import Mapping
from typing import Any, Protocol

from temporalio import workflow
from temporalio.exceptions import CancelledError, FailureError

from muster.workflow.errors import JobCancelled, JobError, ResultsIncomplete, job_error

with workflow.unsafe.imports_passed_through():
    from muster.models.status import (
        JobStatus,
        Phase,
        PodResult,
        ResultPage,
        ResultQuery,
        with_results,
    )
    from muster.values.base import Json

_LARGEST_HISTORY_BYTES = 40 << 20
"""Temporal terminates a workflow at 50 MiB."""


class JobLink(Protocol):
    """How a handle reaches its job."""

    workflow_id: str
    outcome: asyncio.Future[Any]

    async def cancel(self) -> None:
        """Returns once the cancel will arrive, even if the caller's run closes."""

    async def steer(self, action: str, change: Json | None = None) -> None: ...

    async def results(self, query: Json) -> Any:
        """The answer to a `ResultQuery`."""


class JobHandle:
    """A started job. A child's methods send signals, which return before the job has acted."""

    def __init__(self, link: JobLink) -> None:
        self._link = link

    @property
    def workflow_id(self) -> str:
        return self._link.workflow_id

    async def result(self, *, all_results: bool = True) -> JobStatus:
        """The status of a job that succeeded. Raises a JobError otherwise.

        Results that are too many for one payload are fetched in pages, unless `all_results` is off.
        Cancelling this call cancels the job, and waits until its pods have gone.
        """
        outcome = self._link.outcome
        try:
            await workflow.wait_condition(outcome.done)
        except asyncio.CancelledError:
            await self._link.cancel()
            await workflow.wait_condition(outcome.done)
            if not outcome.cancelled():
                outcome.exception()  # Read, or asyncio logs it as lost.
            raise
        failure: JobError | None = None
        try:
            status = JobStatus.model_validate(outcome.result())
        except FailureError as error:
            failure = job_error(error)
            if failure.status is None:
                raise failure from None
            status = failure.status
        if not failure and status.phase == Phase.CANCELLED:
            failure = JobCancelled(status.message, status)
        if all_results and status.results_omitted and workflow.patched("muster-result-pages"):
            rows, obstacle = await self._pages(status)
            whole = with_results(status, rows)
            if whole.results_omitted and not failure:
                count = f"{whole.results_omitted:,} of its results are missing"
                failure = ResultsIncomplete(f"the job succeeded, but {count}: {obstacle}", status)
            status = whole
        if failure:
            failure.status = status  # Its details keep the short one, which fits in a payload.
            raise failure from None
        return status

    async def _pages(self, status: JobStatus) -> tuple[list[PodResult], str]:
        """Also returns why there are no more."""
        query = ResultQuery(
            namespace=status.namespace, name=status.name, uid=status.uid, compressed=True
        )
        rows: list[PodResult] = []
        fetched = 0
        # An old SDK does not tell the history's size.
        history_size = getattr(workflow.info(), "get_current_history_size", lambda: fetched)
        while history_size() < _LARGEST_HISTORY_BYTES:
            try:
                packed = await self._link.results(query.to_json())
            except FailureError as error:
                if isinstance(error.cause, CancelledError):
                    raise
                return rows, str(error.cause)
            fetched += len(packed)
            page = ResultPage.model_validate_json(zlib.decompress(base64.b64decode(packed)))
            rows += page.items
            if page.next is None:
                return rows, "they were not kept"
            query.page = page.next
        return rows, "this workflow's history is full; read them with muster.Client in an activity"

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
        await self._link.cancel()
