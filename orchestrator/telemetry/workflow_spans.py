"""Carries a trace from a request through a workflow to its activities.

A run's span takes its ids from the run, so every replay on every replica arrives at the same
ones, and it is sent only by the task that ends the run. The SDK's own interceptor would start
a new trace for each wake-up signal, and for each replay of a workflow that came without one.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, NoReturn

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanContext, StatusCode
from temporalio import client, worker, workflow
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError, CancelledError, FailureError

from muster.models.status import JobStatus
from orchestrator.telemetry.tracing import Tracing, read_context, write_context
from workflows.common.lineage import TRACE_HEADER, trace_fields

Headers = Mapping[str, Payload]


def context_in(headers: Headers) -> Context:
    return read_context(trace_fields(headers))


def _with_context(headers: Headers, span: SpanContext) -> Headers:
    if not span.is_valid:
        return headers
    return {**headers, TRACE_HEADER: PayloadConverter.default.to_payload(write_context(span))}


class WorkflowSpans(client.Interceptor, worker.Interceptor):
    """The Temporal interceptor that passes the trace context on in headers."""

    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return _Starts(next)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        class Run(_Run):
            tracing = self._tracing

        return Run


class _Starts(client.OutboundInterceptor):
    async def start_workflow(
        self, input: client.StartWorkflowInput
    ) -> client.WorkflowHandle[Any, Any]:
        input.headers = _with_context(input.headers, trace.get_current_span().get_span_context())
        return await super().start_workflow(input)


class _Run(worker.WorkflowInboundInterceptor):
    tracing: Tracing

    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        info = outbound.info()
        self._parent = context_in(info.headers)
        self._span = self.tracing.promise(
            self._parent, _number(info.first_execution_run_id, 16), _number(info.run_id, 8)
        )
        super().init(_Calls(outbound, self._span, self._parent))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        try:
            result = await super().execute_workflow(input)
        except (FailureError, workflow.ContinueAsNewError) as ending:
            details = (
                ending.details if isinstance(ending, ApplicationError | CancelledError) else ()
            )
            self._send(details[0] if details else None, ending)
            raise
        self._send(result, None)
        return result

    def _send(self, status: object, ending: BaseException | None) -> None:
        if workflow.unsafe.is_replaying():
            return
        info = workflow.info()
        began = int(info.workflow_start_time.timestamp() * 1e9)
        with workflow.unsafe.sandbox_unrestricted():
            span = self.tracing.keep(self._span, info.workflow_type, self._parent, began)
            span.set_attributes(
                {"temporalWorkflowID": info.workflow_id, "temporalRunID": info.run_id}
            )
            if isinstance(status, JobStatus):
                _describe(span, status, began)
            if isinstance(ending, ApplicationError):
                # Its message may quote the job's log, which not every reader of traces may see.
                span.set_status(StatusCode.ERROR, ending.type)
            span.end()


def _describe(span: trace.Span, status: JobStatus, began: int) -> None:
    span.set_attributes(
        {
            "muster.job": f"{status.namespace}/{status.name}",
            "muster.queue": status.queue or "",
            "muster.phase": status.phase.value,
            "muster.attempts": status.attempts,
        }
    )
    for entry in status.timeline:
        if (time := int(entry.time.timestamp() * 1e9)) >= began:
            span.add_event(entry.phase.value, {"muster.reason": entry.reason}, time)


class _Calls(worker.WorkflowOutboundInterceptor):
    def __init__(
        self, next: worker.WorkflowOutboundInterceptor, span: SpanContext, parent: Context
    ) -> None:
        super().__init__(next)
        self._span = span
        self._parent = trace.get_current_span(parent).get_span_context()

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        input.headers = _with_context(input.headers, self._span)
        return super().start_activity(input)

    def start_local_activity(
        self, input: worker.StartLocalActivityInput
    ) -> workflow.ActivityHandle[Any]:
        input.headers = _with_context(input.headers, self._span)
        return super().start_local_activity(input)

    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        input.headers = _with_context(input.headers, self._span)
        return await super().start_child_workflow(input)

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        input.headers = _with_context(input.headers, self._parent)
        super().continue_as_new(input)


def _number(run_id: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(run_id.encode(), digest_size=size).digest())
