"""Reads stored logs as one, interleaved by time, in bounded memory."""

import heapq
from collections import deque
from collections.abc import AsyncIterator, Sequence

from activities.archive.database import Database
from activities.archive.log_chunks import (
    LogPlace,
    StoredChunk,
    StoredLog,
    before_last_lines,
    chunks_after,
    decode_lines,
)
from activities.archive.store import FileStore
from scheduler.concurrency import map_concurrently

_BYTES_FOR_ALL = 4 << 20
_LEAST_READ, _MOST_READ = 2 << 10, 256 << 10
_OPENED_AT_ONCE = 16


class LogReader:
    """One container's stored log, from a place on."""

    def __init__(self, database: Database, store: FileStore, log: StoredLog, place: LogPlace):
        self._database = database
        self._store = store
        self.log = log
        self.place = place
        """Just after the last line that was taken."""
        self.lines: deque[tuple[LogPlace, bytes]] = deque()
        self._loaded = place
        self._chunks: deque[StoredChunk] = deque()
        self._number, self._offset = -1, 0

    async def load(self, size: int = _MOST_READ) -> bool:
        """Have some `lines`, by reading `size` bytes at a time. False at the end of the log."""
        while not self.lines and self._loaded < self.log.end:
            if not self._chunks:
                wanted = self.log.run.id, self._number, self._loaded[0]
                self._chunks.extend(await self._database.read(chunks_after, *wanted))
                if not self._chunks:
                    break
            if not await self._read(self._chunks[0], size):
                size *= 4  # One line is longer.
        return bool(self.lines)

    def take(self, until: str | None) -> bytes:
        """The next loaded line, and those after it up to that time."""
        taken: list[bytes] = []
        while self.lines and not (taken and until is not None and self.lines[0][0][0] > until):
            self.place, text = self.lines.popleft()
            taken.append(text)
        return b"".join(taken)

    async def _read(self, chunk: StoredChunk, size: int) -> bool:
        start, end = self._offset, min(self._offset + size, chunk.length)
        data = await self._store.read(chunk.path, start, end) if chunk.end > self._loaded else b""
        lines, used = decode_lines(data or b"")
        if not lines and data and end < chunk.length:
            return False
        if data is None:
            self._notice(chunk.end, "a part of this log is no longer in the archive")
        elif lines and chunk.cut_before and not start:
            (time, offset), text = lines[0]
            cut = f"{chunk.cut_before:,} bytes are cut here, to keep the log within its size cap"
            self._notice((time, offset - len(text)), cut)
        time, offset = self._loaded
        for place, text in lines:
            if place > self._loaded:
                self.lines.append((place, text[offset - place[1] :] if place[0] == time else text))
        self._loaded = max(self._loaded, lines[-1][0] if lines else chunk.end)
        self._offset += used
        if not lines or self._offset == chunk.length:
            self._number, self._offset = self._chunks.popleft().number, 0
        return True

    def _notice(self, place: LogPlace, message: str) -> None:
        if place > self._loaded:
            self.lines.append((place, f"muster: {message}\n".encode()))


async def start_of_tail(
    database: Database, store: FileStore, log: StoredLog, lines: int
) -> LogPlace:
    """The place that only the log's last so many lines follow."""
    if not lines:
        return log.end
    early = await database.read(before_last_lines, log.run.id, lines + 1)

    async def line_ends() -> AsyncIterator[LogPlace]:
        reader = LogReader(database, store, log, early)
        while await reader.load():
            for place, text in reader.lines:
                if text.endswith(b"\n") or place == log.end:
                    yield place
            reader.lines.clear()

    surplus = -lines
    async for _ in line_ends():
        surplus += 1
    if surplus > 0:
        async for place in line_ends():
            if not (surplus := surplus - 1):
                return place
    return early


async def interleave(readers: Sequence[LogReader]) -> AsyncIterator[tuple[LogReader, bytes]]:
    """A log is opened only when its time comes, so a sweep needs memory for few at once."""
    unopened = deque(sorted(enumerate(readers), key=lambda each: each[1].log.first_time))
    heap: list[tuple[str, int, LogReader]] = []

    async def offer(entry: tuple[int, LogReader]) -> None:
        order, reader = entry
        share = _BYTES_FOR_ALL // (len(heap) + _OPENED_AT_ONCE)
        if await reader.load(min(max(share, _LEAST_READ), _MOST_READ)):
            heapq.heappush(heap, (reader.lines[0][0][0], order, reader))

    while heap or unopened:
        if unopened and (not heap or unopened[0][1].log.first_time <= heap[0][0]):
            batch = [unopened.popleft() for _ in range(min(_OPENED_AT_ONCE, len(unopened)))]
            await map_concurrently(offer, batch)
            continue
        _, order, reader = heapq.heappop(heap)
        others = [heap[0][0]] if heap else []
        others += [unopened[0][1].log.first_time] if unopened else []
        yield reader, reader.take(min(others, default=None))
        await offer((order, reader))
