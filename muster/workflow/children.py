"""Starts a job as a child workflow, in the caller's own Temporal namespace."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from muster.workflow.errors import JobConflict, NotServed
from muster.workflow.handle import JobHandle

with workflow.unsafe.imports_passed_through():
    from muster.values.base import Json

PING = "ping"
"""An activity of Muster's that does nothing."""
SCHEDULED_TIME_MEMO = "musterScheduledTime"
_SCHEDULED_TIME_ATTRIBUTE = "TemporalScheduledStartTime"


class _Child:
    def __init__(self, child: workflow.ChildWorkflowHandle[Any, Any], task_queue: str) -> None:
        self._child = child
        self._task_queue = task_queue
        self.workflow_id = child.id
        self.outcome: asyncio.Future[Any] = child

    async def cancel(self) -> None:
        self._child.cancel()

    async def steer(self, action: str, change: Json | None = None) -> None:
        try:
            await self._child.signal(action, args=[] if change is None else [change])
        except exceptions.ApplicationError as error:
            raise JobConflict(f"the job has ended, so it is too late to {action} it") from error

    async def results(self, query: Json) -> Any:
        return await workflow.execute_activity(
            "job_results",
            query,
            task_queue=self._task_queue,
            start_to_close_timeout=timedelta(seconds=30),
        )


async def start_child(
    job: Json,
    id: str,
    task_queue: str,
    parent_close_policy: workflow.ParentClosePolicy = workflow.ParentClosePolicy.REQUEST_CANCEL,
    memo: Mapping[str, Any] | None = None,
) -> JobHandle:
    due = scheduled_time()
    child = await workflow.start_child_workflow(
        "BatchJob",
        job,
        id=id,
        task_queue=task_queue,
        parent_close_policy=parent_close_policy,
        cancellation_type=workflow.ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED,
        memo={**(memo or {}), **({SCHEDULED_TIME_MEMO: due} if due else {})},
    )
    return JobHandle(_Child(child, task_queue))


def scheduled_time() -> str | None:
    """The time that this run is for, if a Schedule started it or the workflow that called it."""
    for due in workflow.info().search_attributes.get(_SCHEDULED_TIME_ATTRIBUTE, ()):
        return f"{due:%Y-%m-%dT%H:%M:%SZ}"
    inherited = workflow.memo_value(SCHEDULED_TIME_MEMO, None)
    return inherited[:40] if isinstance(inherited, str) else None


async def require_service(task_queue: str, timeout: timedelta) -> None:
    """Temporal would keep a child that nobody serves open for ever, even after a cancel."""
    if not workflow.patched("muster-ping"):
        return
    # One ping serves a whole run. Its event loop is the one place that is private to it.
    pings = vars(asyncio.get_running_loop()).setdefault("_muster_pings", {})
    if task_queue not in pings:
        pings[task_queue] = asyncio.create_task(_is_served(task_queue, timeout))
    if not await asyncio.shield(pings[task_queue]):
        pings.pop(task_queue, None)
        raise NotServed(
            f"no Muster polled the task queue {task_queue!r} of the Temporal namespace "
            f"{workflow.info().namespace!r} within {timeout.total_seconds():g} s; if it runs in "
            "another namespace, give run_job a Nexus endpoint"
        )


async def _is_served(task_queue: str, timeout: timedelta) -> bool:
    try:
        await workflow.execute_activity(
            PING,
            task_queue=task_queue,
            schedule_to_start_timeout=timeout,
            start_to_close_timeout=timedelta(seconds=10),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
    except exceptions.ActivityError as error:
        # Any other failure comes from a worker, such as a release that has no such activity.
        return getattr(error.cause, "type", None) is not exceptions.TimeoutType.SCHEDULE_TO_START
    return True
