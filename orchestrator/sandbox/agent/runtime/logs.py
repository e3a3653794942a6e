"""The output of one run of a container, kept with a time on each line."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from orchestrator.sandbox.agent.objects import precise_timestamp

# As on a real node, a full log starts afresh and its older lines are gone.
_MAX_BYTES = 32 << 20
_STAMP_BYTES = len(precise_timestamp()) + 1
_BLOCK_BYTES = 1 << 18


@dataclass(frozen=True)
class LogOptions:
    """The query parameters of a request for a container's log."""

    follow: bool = False
    tail_lines: int | None = None
    timestamps: bool = False
    # Compared as text with each line's time.
    since: bytes = b""


class Log:
    """A file of timestamped output that can be read while it is written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None
        self._openings = 0
        self._mid_line = False
        self._changed = asyncio.Event()

    def open(self) -> None:
        self.path.unlink(missing_ok=True)
        self._file = self.path.open("wb", buffering=0)
        self._openings += 1
        self._mid_line = False

    def write(self, output: bytes) -> None:
        if self._file and self._file.tell() > _MAX_BYTES:
            self.close()
            self.open()
        if self._file and output:
            stamp = f"{precise_timestamp()} ".encode()
            stamped = output[:-1].replace(b"\n", b"\n" + stamp) + output[-1:]
            self._file.write(stamped if self._mid_line else stamp + stamped)
            self._mid_line = not output.endswith(b"\n")
            self._wake_readers()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
        self._wake_readers()

    async def read(self, query: LogOptions) -> AsyncGenerator[bytes, None]:
        tail_lines = query.tail_lines
        while self.path.exists():
            with self.path.open("rb") as file:
                writer, openings = self._file, self._openings
                if tail_lines is not None:
                    file.seek(_start_of_last_lines(file, tail_lines))
                    tail_lines = None
                async for block in self._read_file(file, writer, query):
                    yield block
            if not query.follow or self._openings == openings:
                return

    async def _read_file(
        self, file: BinaryIO, writer: BinaryIO | None, query: LogOptions
    ) -> AsyncIterator[bytes]:
        wanted = True
        file.seek(max(0, (start := file.tell()) - 1))
        mid_line = start > 0 and file.read(1) != b"\n"
        while True:
            block = []
            for line in file.readlines(_BLOCK_BYTES):
                if not mid_line:
                    wanted = line[:_STAMP_BYTES] >= query.since
                if wanted:
                    block.append(line if mid_line or query.timestamps else line[_STAMP_BYTES:])
                mid_line = not line.endswith(b"\n")
            if block:
                yield b"".join(block)
            if file.tell() < os.fstat(file.fileno()).st_size:
                await asyncio.sleep(0)
            elif query.follow and writer and not writer.closed:
                await self._changed.wait()
            else:
                return

    def _wake_readers(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _start_of_last_lines(file: BinaryIO, lines: int) -> int:
    position = size = file.seek(0, os.SEEK_END)
    if lines == 0:
        return size
    while position > 0:
        start = file.seek(max(0, position - _BLOCK_BYTES))
        block = file.read(position - start)
        # The newline that ends the file starts no line.
        found = len(block) - (position == size)
        while (found := block.rfind(b"\n", 0, found)) >= 0:
            lines -= 1
            if lines == 0:
                return start + found + 1
        position = start
    return 0
