"""Keeps the place in one container's log, so that a broken stream loses and repeats nothing.

Byte offsets would not do: a kubelet rotates its logs, and a tail starts at an unknown one.
"""

import re

from muster.models.wire import LogPosition

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)) ")
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_MAX_LINE_BYTES = 256 << 10


class LogCursor:
    """Takes a kubelet's lines with their timestamps, and gives the new ones without."""

    def __init__(self, position: LogPosition | None = None) -> None:
        self._given = (position.time.encode(), position.offset) if position else (b"", 0)
        self.begin(at_tail=False)

    @property
    def position(self) -> LogPosition | None:
        """Just after the last text that it has given."""
        time, offset = self._given
        return LogPosition(time=time.decode(), offset=offset) if time else None

    def begin(self, at_tail: bool) -> None:
        """A new stream starts: with the log's last lines, or else no later than the position."""
        self._at_tail = at_tail
        self._time = self._given[0] if at_tail else b""
        self._offset: int | None = None if at_tail else 0
        self._unfinished = b""
        self._at_line_start = True

    def feed(self, chunk: bytes) -> bytes:
        """Returns whole lines. A carriage return ends one, unless a newline may follow it."""
        text = self._unfinished + chunk
        cut = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        if not cut and len(text) > _MAX_LINE_BYTES:
            cut = len(text)
        self._unfinished = text[cut:]
        return b"".join(map(self._new_part, _LINE.findall(text, 0, cut)))

    def take_complaint(self) -> str:
        """At a stream's end. A kubelet that fails once it has answered says why without a time."""
        if not self._at_line_start or _STAMP.match(self._unfinished):
            return ""
        text, self._unfinished = self._unfinished, b""
        return text[:300].decode(errors="replace")

    def finish(self) -> bytes:
        """Returns a last line that has no end."""
        line, self._unfinished = self._unfinished, b""
        return self._new_part(line) if line else b""

    def _new_part(self, line: bytes) -> bytes:
        if self._at_line_start and (stamp := _STAMP.match(line)):
            line = line[stamp.end() :]
            if stamp[1] > self._time:
                # A tail may begin in the middle of the lines that share a time.
                self._offset = None if self._at_tail and not self._time else 0
                self._time = stamp[1]
        self._at_line_start = line.endswith(b"\n")
        start = self._offset
        if start is not None:
            self._offset = start + len(line)
        if not self._at_tail and self._time <= self._given[0]:
            given_time, given = self._given
            if self._time < given_time or given is None or start is None:
                return b""
            line = line[max(given - start, 0) :]
        if line:
            self._given = self._time, self._offset
        return line
