"""Writes each log record as one line, with the job and the trace that it belongs to."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from opentelemetry import trace

_job: ContextVar[str | None] = ContextVar("job", default=None)
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@contextmanager
def about_job(key: str | None) -> Iterator[None]:
    token = _job.set(key)
    try:
        yield
    finally:
        _job.reset(token)


def configure_logging(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if form == "json" else TextLines())
    logging.basicConfig(level=level, handlers=[handler])
    logging.captureWarnings(True)


class JsonLines(logging.Formatter):
    """Formats a log record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        fields = {
            "time": time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **_ids(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


class TextLines(logging.Formatter):
    """Formats a log record for people to read."""

    def format(self, record: logging.LogRecord) -> str:
        ids = "".join(f" {name}={value}" for name, value in _ids().items())
        start = f"{self.formatTime(record)} {record.levelname} {record.name}"
        lines = [f"{start}: {record.getMessage()}{ids}"]
        if record.exc_info:
            lines += (f"  {line}" for line in self.formatException(record.exc_info).split("\n"))
        # Messages quote users' text, which must not pass for a line or steer a terminal.
        return "\n".join(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], s) for s in lines)


def _ids() -> dict[str, str]:
    ids = {"job": job} if (job := _job.get()) else {}
    if (span := trace.get_current_span().get_span_context()).is_valid:
        ids |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
    return ids
