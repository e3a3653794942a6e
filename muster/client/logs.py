"""Reads a job's logs as a stream, and takes it up again where it broke. Free of I/O."""

import math
import time
from dataclasses import replace

from muster.client.operations import OUTAGE_PATIENCE_SECONDS, HttpRequest, Scope, job_path, parse
from muster.errors import MusterError, Unavailable
from muster.models.wire import LogFrame, LogProgress


class LogStream:
    """Says which request to send next, and turns the lines of its answer into text."""

    def __init__(self, request: HttpRequest) -> None:
        self._first = request
        self._progress = LogProgress()
        self._heard_at = -math.inf
        self.ended = False

    def request(self) -> HttpRequest:
        request = replace(self._first, body=self._progress.model_dump_json().encode())
        if self._heard_at == -math.inf:
            return request
        return replace(request, params={**request.params, "tail": None}, delay=0.5)

    def take(self, line: str) -> str:
        if not line.endswith("}"):
            raise Unavailable("the stream of logs was cut off in the middle of a line")
        frame = parse(LogFrame, line.encode())
        self._heard_at, self.ended = time.monotonic(), frame.end
        self._progress.uid = frame.uid or self._progress.uid
        self._progress.positions |= frame.positions
        return frame.text

    def closed(self) -> None:
        if not self.ended:
            raise Unavailable("the stream of logs was cut off")

    def broke(self, error: MusterError) -> None:
        """Raises, unless it is worth sending another request."""
        patient = time.monotonic() < self._heard_at + OUTAGE_PATIENCE_SECONDS
        if not (patient and isinstance(error, Unavailable) and self._first.params["follow"]):
            raise error


def stream_logs(
    scope: Scope,
    name: str,
    *,
    follow: bool = True,
    pod: str | None = None,
    container: str | None = None,
    attempt: int | None = None,
    task: str | None = None,
    rank: int | None = None,
    index: int | None = None,
    uid: str | None = None,
    tail: int | None = None,
    prefix: bool | None = None,
) -> LogStream:
    """The job's logs in pieces as they come, by default until the job ends. Rides out a restart."""
    params = {"follow": follow, "pod": pod, "container": container, "tail": tail, "prefix": prefix}
    params |= {"attempt": attempt, "task": task, "rank": rank, "index": index, "uid": uid}
    return LogStream(HttpRequest("POST", job_path(scope, name, "logs"), params))
