"""Sends spans over OTLP, if the standard OpenTelemetry variables name an endpoint."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Span, SpanContext, TraceFlags, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from muster.errors import MusterError

_PROPAGATOR = TraceContextTextMapPropagator()
_PROTOCOL = "http/protobuf"
_chosen: ContextVar[SpanContext | None] = ContextVar("chosen_ids", default=None)


class _Ids(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return chosen.trace_id if (chosen := _chosen.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return chosen.span_id if (chosen := _chosen.get()) else super().generate_span_id()


class Tracing:
    """Makes this process's spans, and hands them to the exporter."""

    def __init__(self, provider: TracerProvider) -> None:
        self._sampler = provider.sampler
        self.tracer: Tracer = provider.get_tracer("muster")

    def promise(self, parent: Context, trace_id: int, span_id: int) -> SpanContext:
        """Names a span that is made later, perhaps by another replica, so children can cite it.

        `trace_id` is used only if there is no parent.
        """
        above = trace.get_current_span(parent).get_span_context()
        trace_id = above.trace_id if above.is_valid else trace_id
        sampled = (
            self._sampler.should_sample(parent, trace_id, "").decision is Decision.RECORD_AND_SAMPLE
        )
        flags = TraceFlags(TraceFlags.SAMPLED if sampled else TraceFlags.DEFAULT)
        return SpanContext(trace_id, span_id, True, flags, above.trace_state)

    def keep(self, promised: SpanContext, name: str, parent: Context, start_ns: int) -> Span:
        token = _chosen.set(promised)
        try:
            return self.tracer.start_span(name, parent, start_time=start_ns)
        finally:
            _chosen.reset(token)


@contextmanager
def exporting() -> Iterator[Tracing | None]:
    """None when tracing is off. On exit it sends the spans that are left."""
    if not _variable("ENDPOINT") or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        yield None
        return
    if (protocol := _variable("PROTOCOL")) not in (None, _PROTOCOL):
        raise MusterError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL: Muster sends {_PROTOCOL} (port 4318), not {protocol}"
        )
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: "muster"}))
    provider = TracerProvider(resource=resource, id_generator=_Ids(), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield Tracing(provider)
    finally:
        provider.shutdown()


def read_context(carrier: Mapping[str, str]) -> Context:
    """From W3C Trace Context fields. Malformed ones give no parent."""
    return _PROPAGATOR.extract(carrier, Context())


def write_context(span: SpanContext) -> dict[str, str]:
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier, trace.set_span_in_context(trace.NonRecordingSpan(span), Context()))
    return carrier


def _variable(name: str) -> str | None:
    names = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return next(filter(None, map(os.environ.get, names)), None)
