"""Starts a job as a Nexus operation, from any Temporal namespace."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import exceptions, nexus, workflow

from muster.workflow.errors import JobConflict, NotServed, job_error
from muster.workflow.handle import JobHandle

with workflow.unsafe.imports_passed_through():
    from muster.values.base import Json

SERVICE = "muster"
_LONGEST_START = timedelta(seconds=10)
"""Temporal's limit on one request to a Nexus handler."""


class _Operation:
    def __init__(
        self, client: workflow.NexusClient[Any], started: workflow.NexusOperationHandle[Any]
    ) -> None:
        self._client = client
        self._started = started
        self._token = started.operation_token
        # An operation that ends before its start is recorded may have no token.
        self.workflow_id = (
            nexus.WorkflowHandle[Any].from_token(self._token).workflow_id if self._token else ""
        )
        self.outcome: asyncio.Future[Any] = asyncio.ensure_future(started)

    async def cancel(self) -> None:
        # Temporal forgets a cancel that it has not delivered by the time the caller's run closes.
        self._started.cancel()
        await workflow.wait_condition(self.outcome.done)
        if not self.outcome.cancelled():
            self.outcome.exception()  # Read, or asyncio logs it as lost.

    async def steer(self, action: str, change: Json | None = None) -> None:
        if not self._token or self.outcome.done():
            raise JobConflict(f"the job has ended, so it is too late to {action} it")
        selector = {"operationToken": self._token, "change": change}
        try:
            await self._client.execute_operation(action, selector)
        except exceptions.NexusOperationError as error:
            raise job_error(error) from None

    async def results(self, query: Json) -> Any:
        return await self._client.execute_operation("results", query)


async def start_operation(job: Json, endpoint: str, timeout: timedelta | None) -> JobHandle:
    client: workflow.NexusClient[Any] = workflow.create_nexus_client(
        service=SERVICE, endpoint=endpoint
    )
    starting: asyncio.Task[workflow.NexusOperationHandle[Any]] = asyncio.create_task(
        client.start_operation("run_job", job, schedule_to_start_timeout=timeout)
    )
    try:
        await workflow.wait_condition(starting.done)
        started = starting.result()
    except asyncio.CancelledError:
        # The request may be on its way, and only an operation that has started can be cancelled.
        with suppress(TimeoutError):
            await workflow.wait_condition(starting.done, timeout=_LONGEST_START)
        if not starting.cancel() and not starting.exception():
            await _Operation(client, starting.result()).cancel()
        raise
    except exceptions.NexusOperationError as error:
        if timeout and isinstance(error.cause, exceptions.TimeoutError):
            raise NotServed(
                f"no Muster answered at the Nexus endpoint {endpoint!r} within "
                f"{timeout.total_seconds():g} s; check that it runs, and that the endpoint's "
                "target is its Temporal namespace and task queue"
            ) from None
        raise job_error(error) from None
    return JobHandle(_Operation(client, started))
