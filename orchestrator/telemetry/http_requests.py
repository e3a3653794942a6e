"""Counts and traces HTTP requests."""

import time
from contextlib import nullcontext
from http import HTTPMethod

from opentelemetry import trace
from opentelemetry.trace import SpanKind, StatusCode
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.telemetry import metrics
from orchestrator.telemetry.logs import about_job
from orchestrator.telemetry.tracing import Tracing, read_context

_JOB_ROUTES = "/api/v1/jobs/"


class ObservedRequests:
    """ASGI middleware that records the metrics and the span of each request."""

    def __init__(self, app: ASGIApp, tracing: Tracing | None) -> None:
        self._app = app
        self._tracing = tracing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        began, answered, job = time.monotonic(), False, _job_in(scope["path"])

        def answer(code: int) -> None:
            nonlocal answered
            answered = True
            route = getattr(scope.get("route"), "path", "other")
            metrics.REQUESTS.labels(method, route, code).inc()
            metrics.REQUEST_SECONDS.labels(method, route).observe(time.monotonic() - began)
            span.update_name(f"{method} {route}")
            span.set_attributes({"http.route": route, "http.response.status_code": code})
            if code >= 500:
                span.set_status(StatusCode.ERROR)

        async def watched(message: Message) -> None:
            if message["type"] == "http.response.start":
                answer(message["status"])
            await send(message)

        span = self._start_span(method, Headers(scope=scope), job)
        with about_job(job), trace.use_span(span, True) if self._tracing else nullcontext():
            try:
                await self._app(scope, receive, watched)
            except Exception:
                if not answered:  # Starlette answers for it, outside every middleware.
                    answer(500)
                raise

    def _start_span(self, method: str, headers: Headers, job: str | None) -> trace.Span:
        """Reads start no trace of their own: probes and polls would bury the jobs."""
        if not self._tracing or (method in ("GET", "HEAD") and "traceparent" not in headers):
            return trace.INVALID_SPAN
        attributes = {"http.request.method": method} | ({"muster.job": job} if job else {})
        tracer = self._tracing.tracer
        return tracer.start_span(method, read_context(headers), SpanKind.SERVER, attributes)


def _job_in(path: str) -> str | None:
    if not path.startswith(_JOB_ROUTES):
        return None
    return "/".join(path.removeprefix(_JOB_ROUTES).split("/")[:2])[:320]
