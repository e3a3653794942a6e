"""Times, traces and logs every try of an activity. A replay runs none, so it adds nothing."""

import asyncio
import logging
import time
from contextlib import ExitStack
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import StatusCode
from temporalio import activity, client, worker
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.payloads import Admitted, job_of
from muster.models.status import JobStatus
from orchestrator.telemetry import metrics
from orchestrator.telemetry.logs import about_job
from orchestrator.telemetry.tracing import Tracing
from orchestrator.telemetry.workflow_spans import WorkflowSpans, context_in
from scheduler.protocol import Step

log = logging.getLogger("muster.steps")

_MILESTONES = {"queue", "admit_gang", "bind", "preempt", "requeue", "modify", "finish"}
_MILESTONES |= {Step.ADMIT, Step.BIND, Step.PREEMPT}


def interceptors(tracing: Tracing | None) -> list[client.Interceptor]:
    """For the Temporal client. Its workers take them from it."""
    return [_ActivityCalls(tracing), *([WorkflowSpans(tracing)] if tracing else [])]


class _ActivityCalls(client.Interceptor, worker.Interceptor):
    def __init__(self, tracing: Tracing | None) -> None:
        self._tracing = tracing

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _Call(next, self._tracing)


class _Call(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, tracing: Tracing | None) -> None:
        super().__init__(next)
        self._tracing = tracing

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        info, began, outcome = activity.info(), time.monotonic(), "error"
        step, argument = info.activity_type, input.args[0] if input.args else None
        job = job_of(argument)
        with ExitStack() as stack:
            stack.enter_context(about_job(job))
            if self._tracing:
                stack.enter_context(
                    self._tracing.tracer.start_as_current_span(
                        step,
                        context_in(input.headers),
                        attributes={"muster.try": info.attempt}
                        | ({"muster.job": job} if job else {}),
                        record_exception=False,
                        set_status_on_exception=False,
                    )
                )
            span = trace.get_current_span()
            try:
                result = await super().execute_activity(input)
            except (Exception, asyncio.CancelledError) as error:
                if (outcome := _outcome(error)) == "error":
                    span.record_exception(error)
                    span.set_status(StatusCode.ERROR, type(error).__name__)
                    log.warning("%s failed on try %d: %s", step, info.attempt, error)
                raise
            else:
                outcome = "ok"
                _log_success(step, argument, result)
                return result
            finally:
                span.set_attribute("muster.outcome", outcome)
                metrics.ACTIVITY_SECONDS.labels(step, outcome).observe(time.monotonic() - began)


def _outcome(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError):
        return "cancelled"
    if isinstance(error, ApplicationError) and error.category is ApplicationErrorCategory.BENIGN:
        return "refused" if error.non_retryable else "not_yet"
    return "error"


def _log_success(step: str, argument: object, result: object) -> None:
    if step not in _MILESTONES or (isinstance(result, Admitted) and result.slots is None):
        log.debug("%s done", step)
    elif isinstance(
        status := getattr(getattr(argument, "report", argument), "status", None), JobStatus
    ):
        log.info("%s done: %s (%s)", step, status.phase, status.reason)
    else:
        log.info("%s done", step)
