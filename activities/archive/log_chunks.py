"""How logs are stored: chunks of timed lines in the store, and their index in the database.

A line is `TIME END LENGTH\\n` and its text. END counts the bytes that share its time, so any copy
of a log gives a line the same place. Replicas may thus copy one log at once: readers skip repeats.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from activities.archive.database import in_batches
from activities.archive.identity import ContainerRun, PodIdentity
from activities.archive.log_cursor import LogCursor
from activities.archive.tables import log_chunks, logs, pods

LogPlace = tuple[str, int]
"""The time of a line, and how many bytes with that time come before the place."""
START: LogPlace = ("", 0)

_CHUNKS_AT_ONCE = 64
_ROTATED = b"muster: lines may be missing here: the kubelet rotated the log before it was read\n"


@dataclass(frozen=True)
class NewChunk:
    """A chunk that is not yet in the index."""

    path: str
    start: LogPlace
    end: LogPlace
    length: int
    size: int
    lines: int


class EncodingCursor(LogCursor):
    """Gives the new lines in their stored form, and measures them."""

    _start, _size, _lines = START, 0, 0

    def seal(self, path: str, length: int) -> NewChunk:
        """The chunk of the lines that it has given since the last one."""
        end = self._given[0].decode(), self._given[1] or 0
        chunk = NewChunk(path, self._start, end, length, self._size, self._lines)
        self._size = self._lines = 0
        return chunk

    def _new_part(self, line: bytes) -> bytes:
        (time, end), first = self._given, not self._time
        text, notice = super()._new_part(line), b""
        # A stream that goes on from a place begins with the line before it, if the kubelet has it.
        if first and end and self._time > time:
            notice = self._encoded(_ROTATED, time, end + len(_ROTATED))
        time, end = self._given
        # Without a time it is the kubelet's own word that the log has gone.
        return notice + self._encoded(text, time, end) if text and time and end else b""

    def _encoded(self, text: bytes, time: bytes, end: int) -> bytes:
        if not self._size:
            self._start = time.decode(), end - len(text)
        self._size += len(text)
        self._lines += text.endswith(b"\n")
        return b"%b %d %d\n%b" % (time, end, len(text), text)


def decode_lines(data: bytes) -> tuple[list[tuple[LogPlace, bytes]], int]:
    """The whole lines that `data` starts with, each with its end, and how many bytes they take."""
    lines, at = [], 0
    while (header := data.find(b"\n", at)) >= 0:
        time, end, length = data[at:header].split()
        if (stop := header + 1 + int(length)) > len(data):
            break
        lines.append(((time.decode(), int(end)), data[header + 1 : stop]))
        at = stop
    return lines, at


@dataclass(frozen=True)
class LogAddition:
    """What is new of one container's log."""

    job: str
    pod: PodIdentity
    run: ContainerRun
    cap: int
    chunks: Sequence[NewChunk]
    complete: bool


class StoredLog(NamedTuple):
    """What the archive has of one container's log."""

    pod: PodIdentity
    run: ContainerRun
    first_time: str
    end: LogPlace
    complete: bool


class StoredChunk(NamedTuple):
    """One chunk as the index has it."""

    number: int
    path: str
    end: LogPlace
    length: int
    lines: int
    cut_before: int


def add_chunks(connection: Connection, additions: Sequence[LogAddition]) -> list[str]:
    """Returns the paths of the chunks that were cut to keep logs within their caps."""
    cut: list[str] = []
    for batch in in_batches(additions):
        found = connection.execute(select(logs).where(logs.c.id.in_([a.run.id for a in batch])))
        known = {row["id"]: dict(row) for row in found.mappings()}
        rows = [known.get(each.run.id) or _new_log(each) for each in batch]
        pairs = list(zip(rows, batch, strict=True))
        if chunks := [chunk for row, each in pairs for chunk in _extend(row, each)]:
            connection.execute(log_chunks.insert(), chunks)
        for row, each in pairs:
            cut += _cut_middle(connection, row, each.cap)
        if new := [row for row in rows if row["id"] not in known]:
            connection.execute(logs.insert(), new)
        if known:
            changed = [row | {"key": key} for key, row in known.items()]
            connection.execute(logs.update().where(logs.c.id == bindparam("key")), changed)
    return cut


def logs_of(connection: Connection, job: str) -> list[StoredLog]:
    return [
        StoredLog(
            PodIdentity(*(row[name] for name in PodIdentity._fields)),
            ContainerRun(row["name"], row["uid"], row["container"], row["restart"]),
            row["first_time"],
            (row["end_time"], row["end_offset"]),
            row["complete"],
        )
        for row in connection.execute(select(logs).where(logs.c.job == job)).mappings()
    ]


def pods_lacking_logs(connection: Connection, job: str) -> list[tuple[PodIdentity, bool]]:
    """Each with whether it is known to have run. Of the others nobody has seen the end."""
    found = connection.execute(select(logs.c.uid, logs.c.container).where(logs.c.job == job))
    read: dict[str, set[str]] = {}
    for uid, container in found:
        read.setdefault(uid, set()).add(container)
    own = select(pods).where(pods.c.job == job, ~pods.c.ended | pods.c.exit_code.is_not(None))
    return [
        (PodIdentity(*(row[name] for name in PodIdentity._fields)), row["ended"])
        for row in connection.execute(own).mappings()
        if row["uid"] not in read
        or not (row["ended"] or read[row["uid"]].issuperset(row["containers"].split(",")))
    ]


def attempts_with_pods(connection: Connection, job: str) -> set[int]:
    return set(connection.scalars(select(pods.c.attempt).where(pods.c.job == job).distinct()))


def ends_of(connection: Connection, ids: Sequence[str]) -> dict[str, tuple[LogPlace, bool]]:
    """How far each of these logs is stored, and whether that is all of it."""
    return {
        row.id: ((row.end_time, row.end_offset), row.complete)
        for batch in in_batches(ids)
        for row in connection.execute(select(logs).where(logs.c.id.in_(batch)))
    }


def chunks_after(connection: Connection, log: str, number: int, time: str) -> list[StoredChunk]:
    """The next few that may have lines from `time` on. Times are compared here, as bytes."""
    while chunks := _chunks(connection, log, log_chunks.c.number > number, log_chunks.c.number):
        if wanted := [chunk for chunk in chunks if chunk.end[0] >= time]:
            return wanted
        number = chunks[-1].number
    return []


def before_last_lines(connection: Connection, log: str, lines: int) -> LogPlace:
    """The end of the last chunk that at least so many lines follow."""
    number, column = 2**31 - 1, log_chunks.c.number
    while chunks := _chunks(connection, log, column < number, column.desc()):
        for chunk in chunks:
            if lines <= 0:
                return chunk.end
            lines, number = lines - chunk.lines, chunk.number
    return START


def _chunks(connection: Connection, log: str, condition: Any, order: Any) -> list[StoredChunk]:
    query = select(log_chunks).where(log_chunks.c.log == log, condition).order_by(order)
    return [
        StoredChunk(r.number, r.path, (r.end_time, r.end_offset), r.length, r.lines, r.cut_before)
        for r in connection.execute(query.limit(_CHUNKS_AT_ONCE))
    ]


def _new_log(addition: LogAddition) -> dict[str, Any]:
    run = addition.run
    return (
        addition.pod._asdict()
        | {"id": run.id, "job": addition.job, "container": run.container, "restart": run.restart}
        | {"first_time": "", "end_time": "", "end_offset": 0, "chunks": 0, "size": 0}
        | {"complete": False}
    )


def _extend(log: dict[str, Any], addition: LogAddition) -> list[dict[str, Any]]:
    """Change the log's row, and return the rows of the chunks that add something."""
    rows = []
    for chunk in addition.chunks:
        end = log["end_time"], log["end_offset"]
        if chunk.end <= end:
            continue
        place = {"end_time": chunk.end[0], "end_offset": chunk.end[1]}
        rows.append(
            place
            | {"log": log["id"], "number": log["chunks"], "path": chunk.path, "cut_before": 0}
            | {"length": chunk.length, "size": chunk.size}
            | {"lines": chunk.lines if chunk.start >= end else 0}
            | {"in_head": not log["chunks"] or log["size"] <= addition.cap * 3 // 8}
        )
        log |= place | {"chunks": log["chunks"] + 1, "size": log["size"] + chunk.size}
        log["first_time"] = log["first_time"] or chunk.start[0]
    log["complete"] = log["complete"] or addition.complete
    return rows


def _cut_middle(connection: Connection, log: dict[str, Any], cap: int) -> list[str]:
    """Drop the oldest chunks that follow the head. The last one always stays."""
    own, paths = log_chunks.c.log == log["id"], []
    oldest = select(log_chunks).where(own, ~log_chunks.c.in_head).order_by(log_chunks.c.number)
    while log["size"] > cap and len(pair := connection.execute(oldest.limit(2)).all()) == 2:
        first, second = pair
        connection.execute(log_chunks.delete().where(own, log_chunks.c.number == first.number))
        following = log_chunks.update().where(own, log_chunks.c.number == second.number)
        connection.execute(following.values(cut_before=first.cut_before + first.size))
        log["size"] -= first.size
        paths.append(first.path)
    return paths
