"""Gathers lines into chunks, and writes those of many containers together."""

import asyncio
import time
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from activities.archive.database import Database
from activities.archive.health import ArchiveUnavailable
from activities.archive.identity import ContainerRun, PodIdentity
from activities.archive.log_chunks import (
    EncodingCursor,
    LogAddition,
    NewChunk,
    add_chunks,
)
from activities.archive.store import FileStore, job_folder
from scheduler.concurrency import map_concurrently

_PERIOD_SECONDS = 0.5
_LONGEST_HOLD_SECONDS = 15.0
_LARGEST_CHUNK = 1 << 20
_BUFFERED_BYTES = 8 << 20
"""Past this, copying waits for the store, and the kubelets keep the lines."""
_RESERVE_BYTES = 16 << 20
"""More, for pods that are about to go."""
_OUTAGE_PAUSE_SECONDS = 2.0


@dataclass(eq=False)
class LogBuffer:
    """What has been read of one container's log and is not stored yet."""

    job: str
    pod: PodIdentity
    run: ContainerRun
    cap: int
    cursor: EncodingCursor = field(default_factory=EncodingCursor)
    urgent: bool = False
    """Its pod is about to go, so what is not stored cannot be read again."""
    complete: bool = False
    began: float = field(default_factory=time.monotonic)
    due: float = 0.0
    text: bytearray = field(default_factory=bytearray)
    sealed: deque[tuple[NewChunk, bytes]] = field(default_factory=deque)
    uploaded: list[NewChunk] = field(default_factory=list)


class LogWriter:
    """Stores what is buffered, within a bound on memory."""

    def __init__(self, database: Database, store: FileStore) -> None:
        self._database = database
        self._store = store
        self.unstored: set[LogBuffer] = set()
        self._buffered = 0
        self._flushing = asyncio.Lock()
        self._filled = asyncio.Event()
        self._room = asyncio.Condition()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._filled.wait(), _PERIOD_SECONDS)
            self._filled.clear()
            now, full = time.monotonic(), self._buffered >= _BUFFERED_BYTES // 2
            try:
                await self.flush([b for b in self.unstored if full or b.urgent or b.due <= now])
            except ArchiveUnavailable:
                await asyncio.sleep(_OUTAGE_PAUSE_SECONDS)

    async def add(self, buffer: LogBuffer, data: bytes) -> None:
        """Takes bytes from a kubelet, and returns when there is room for more."""
        size = min(_LARGEST_CHUNK, buffer.cap // 8)
        for start in range(0, len(data), size):
            self._append(buffer, buffer.cursor.feed(data[start : start + size]))
            if len(buffer.text) >= size:
                self._seal(buffer)
        if self._buffered >= _BUFFERED_BYTES // 2:
            self._filled.set()
        async with self._room:
            await self._room.wait_for(
                lambda: self._buffered < _BUFFERED_BYTES + buffer.urgent * _RESERVE_BYTES
            )

    def end(self, buffer: LogBuffer, complete: bool) -> None:
        self._append(buffer, buffer.cursor.finish())
        buffer.complete, buffer.due = complete, 0.0
        self.unstored.add(buffer)

    async def flush(self, buffers: list[LogBuffer]) -> None:
        """A caller that gives up waiting does not stop it."""
        if buffers:
            flushing = asyncio.ensure_future(self._flush(buffers))
            flushing.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.shield(flushing)

    async def _flush(self, buffers: list[LogBuffer]) -> None:
        async with self._flushing:
            buffers = [buffer for buffer in buffers if buffer in self.unstored]
            ended = {buffer for buffer in buffers if buffer.complete}
            for buffer in buffers:
                if not (buffer.sealed and self._store.health.problem) or buffer in ended:
                    self._seal(buffer)
            try:
                await map_concurrently(self._upload, buffers, limit=16)
            finally:
                async with self._room:
                    self._room.notify_all()
            additions = {
                b.run.id: LogAddition(b.job, b.pod, b.run, b.cap, b.uploaded, b in ended)
                for b in buffers
            }
            cut = await self._database.write(add_chunks, list(additions.values()))
            for buffer in buffers:
                if additions[buffer.run.id].chunks is buffer.uploaded:
                    buffer.uploaded = []
                    if not (buffer.text or buffer.sealed) and buffer.complete == (buffer in ended):
                        self.unstored.discard(buffer)
            await map_concurrently(self._store.delete, cut, limit=16)

    async def _upload(self, buffer: LogBuffer) -> None:
        for _ in range(len(buffer.sealed)):
            chunk, data = buffer.sealed[0]
            await self._store.put(chunk.path, data)
            buffer.sealed.popleft()
            buffer.uploaded.append(chunk)
            self._buffered -= len(data)

    def _append(self, buffer: LogBuffer, lines: bytes) -> None:
        if lines and not buffer.text:
            # Few chunks for a long run, and little to lose for a short one.
            now = time.monotonic()
            buffer.due = now + min((now - buffer.began) / 10, _LONGEST_HOLD_SECONDS)
        if lines:
            buffer.text += lines
            self._buffered += len(lines)
            self.unstored.add(buffer)

    def _seal(self, buffer: LogBuffer) -> None:
        if buffer.text:
            path = f"{job_folder(buffer.job)}/logs/{uuid.uuid4().hex}"
            buffer.sealed.append((buffer.cursor.seal(path, len(buffer.text)), bytes(buffer.text)))
            buffer.text = bytearray()
