"""What a workflow's start says of its cause, as variables for its pods."""

from collections.abc import Mapping

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter

from muster.workflow.children import scheduled_time

TRACE_HEADER = "_tracer-data"
"""The one that Temporal's SDKs use, so a caller's own trace goes on through Muster."""
_LONGEST_TRACEPARENT = 128


def trace_fields(headers: Mapping[str, Payload]) -> dict[str, str]:
    """W3C Trace Context fields, or none if the header is missing or malformed."""
    try:
        fields = PayloadConverter.default.from_payload(headers[TRACE_HEADER], dict[str, str])
    except (KeyError, RuntimeError, TypeError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}


def pod_variables() -> dict[str, str] | None:
    traceparent = trace_fields(workflow.info().headers).get("traceparent", "")
    found = {
        "MUSTER_SCHEDULED_TIME": scheduled_time(),
        "TRACEPARENT": traceparent[:_LONGEST_TRACEPARENT],
    }
    return {name: value for name, value in found.items() if value} or None
