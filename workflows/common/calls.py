"""Calls activities by name, so that workflow code never imports Kubernetes.

Short steps are local activities, which cost Temporal half as much. A step is an ordinary
activity if it may be long, or if the decision behind it must be in history before it acts.
"""

import asyncio
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from activities.payloads import JOB_ENDED, OUT_OF_STEP, SUPERSEDED, BindInput
from muster.models.status import JobStatus
from muster.values.base import Model

T = TypeVar("T")

# An accepted job outlasts any outage, so steps are retried without end.
_FOR_EVER = RetryPolicy(
    initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=10)
)
_ANCHOR_SECONDS = 86400
LONGEST_HISTORY = 2000
"""A workflow continues as new once its history has more events than this."""
EVENTS_PER_RUN = 1_000_000
"""A revision is this number times the count of earlier runs, plus the events of this run."""


class RecordEnded(Exception):
    """The job's record is final, and `status` is its status; or it was deleted, and has none."""

    def __init__(self, status: JobStatus | None) -> None:
        self.status = status


class OutOfStep(Exception):
    """The job's record is not as this workflow last left it."""


async def local(name: str, argument: Model, result: type[T], summary: str = "") -> T:
    while True:
        try:
            return await _run_locally(name, argument, result, summary)
        except ApplicationError as error:
            if error.type != SUPERSEDED:
                raise
        # The record has a newer revision than this step. Either another worker has taken the
        # workflow over, and this one never gets past the timer; or a dead worker wrote that
        # revision, and the timer makes the history long enough for a newer one.
        await workflow.sleep(0.2, summary="Repeat a step")
        _renew_revision(argument)


def _renew_revision(argument: Any) -> None:
    report = getattr(argument, "report", argument)
    holder: Any = argument if isinstance(argument, BindInput) else report.request
    earlier_runs = holder.revision - holder.revision % EVENTS_PER_RUN
    holder.revision = earlier_runs + workflow.info().get_current_history_length()


async def _run_locally(name: str, argument: Model, result: type[T], summary: str) -> T:
    call = workflow.execute_local_activity(
        name,
        argument,
        result_type=result,
        start_to_close_timeout=timedelta(seconds=60),
        # Longer pauses become timers, so that queries are answered during an outage.
        local_retry_threshold=timedelta(seconds=1),
        retry_policy=_FOR_EVER,
        summary=summary or None,
    )
    # While a local activity is slow, the SDK completes the workflow task and starts another. Replay
    # merges the two if the first has no command, and then gives the code before this step the later
    # task's clock. This timer is that command. If the step is quick it is never sent.
    anchor = asyncio.get_running_loop().call_later(_ANCHOR_SECONDS, lambda: None)
    try:
        return await _outcome(call, result)
    finally:
        anchor.cancel()


async def ordinary(
    name: str, argument: Model, result: type[T], summary: str, limit: timedelta = timedelta(hours=1)
) -> T:
    call = workflow.execute_activity(
        name,
        argument,
        result_type=result,
        start_to_close_timeout=limit,
        heartbeat_timeout=timedelta(seconds=10),
        retry_policy=_FOR_EVER,
        summary=summary,
    )
    return await _outcome(call, result)


async def _outcome(call: Any, result: type[T]) -> T:
    """Unwraps the errors that activities raise on purpose."""
    try:
        value: T = await call
    except (ActivityError, ApplicationError) as error:
        cause = error.cause if isinstance(error, ActivityError) else error
        if not isinstance(cause, ApplicationError):
            raise
        if cause.type == JOB_ENDED:
            status = JobStatus.model_validate(cause.details[0]) if cause.details else None
            raise RecordEnded(status) from None
        if cause.type == OUT_OF_STEP:
            raise OutOfStep from None
        raise ApplicationError(cause.message, type=cause.type, non_retryable=True) from None
    return value
