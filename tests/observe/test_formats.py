"""The shape of log lines, when tracing is on, and what counts as a wait."""

import json
import logging
import sys

import pytest
from temporalio.converter import PayloadConverter

from muster.errors import MusterError
from muster.models.status import JobStatus
from orchestrator.telemetry.logs import JsonLines, TextLines, about_job
from orchestrator.telemetry.meter import last_wait
from orchestrator.telemetry.tracing import exporting
from orchestrator.telemetry.workflow_spans import context_in

TEXT = "one\ntwo \x1b[31m \x9b"


def failure():
    try:
        raise ValueError(TEXT)
    except ValueError:
        return logging.LogRecord("test", logging.ERROR, "", 0, "saw %s", (TEXT,), sys.exc_info())


def test_a_json_record_is_one_line_that_keeps_its_text():
    with about_job("team/train"):
        line = JsonLines().format(failure())
    assert line.isprintable()
    fields = json.loads(line)
    assert (fields["message"], fields["job"]) == (f"saw {TEXT}", "team/train")
    assert TEXT in fields["exception"] and "trace_id" not in fields


def test_text_in_a_text_record_cannot_pass_for_another_record():
    with about_job("team/train"):
        first, *rest = TextLines().format(failure()).split("\n")
    assert first.endswith(r"ERROR test: saw one\ntwo \x1b[31m \x9b job=team/train")
    assert all(line.startswith("  ") and line.isprintable() for line in rest)


def test_tracing_needs_an_endpoint_and_refuses_another_protocol(monkeypatch):
    for name in ("EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT", "SDK_DISABLED"):
        monkeypatch.delenv(f"OTEL_{name}", raising=False)
    with exporting() as tracing:
        assert tracing is None
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.invalid:4317")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(MusterError, match=r"http/protobuf .* not grpc"), exporting():
        pass


@pytest.mark.parametrize(
    "value", [None, b"\xff", "text", [1], {"traceparent": 1}, {"traceparent": "x"}]
)
def test_a_malformed_trace_header_is_no_parent(value):
    assert not context_in({"_tracer-data": PayloadConverter.default.to_payload(value)})


@pytest.mark.parametrize(
    ("phases", "wait"),
    [
        ("Queued Admitted", (0, 1)),
        ("Queued Running", (0, 1)),
        ("Queued Held Queued Queued Admitted Running", (2, 4)),
        ("Queued Admitted Running Stopping Queued Admitted Admitted", (4, 5)),
        ("Admitted Running", None),
    ],
)
def test_a_wait_is_the_last_unbroken_time_in_the_queue(phases, wait):
    timeline = [
        {"time": second, "phase": phase, "reason": "", "message": ""}
        for second, phase in enumerate(phases.split())
    ]
    assert last_wait(JobStatus(name="a", namespace="b", phase="Running", timeline=timeline)) == wait
