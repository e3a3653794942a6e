"""Sends and fetches files a few megabytes at a time, so that size costs no memory."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from muster.errors import InvalidJob, MusterError
from muster.files.folder import read_span, write
from muster.files.listing import (
    BATCH_BYTES,
    BATCH_PIECES,
    PIECE_BYTES,
    FileEntry,
    decode,
    digest_of,
    encode,
)

T = TypeVar("T")

Post = Callable[[str, bytes], bytes]
"""Takes a path below the owner's root and a body, and gives the reply."""
Progress = Callable[[int, int], None]
"""Takes the bytes that have been moved, and those to move in all."""
ReadPiece = Callable[[str, str, int, int], bytes]
"""Takes a file's path, and a piece's digest, start and length."""

_LENGTH = struct.Struct("!I")


class FileChanged(MusterError):
    """A file was written to between being listed and being sent."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path!r} changed while it was being sent; try again")
        self.path = path


def send(
    post: Post,
    root: Path,
    entries: Sequence[FileEntry],
    progress: Progress | None = None,
    query: str = "",
    read: ReadPiece | None = None,
) -> str:
    """Sends the pieces that the server lacks, and returns the digest of the listing."""
    read = read or (lambda path, _, start, size: read_span(root, path, start, size))
    listing = encode(entries)
    if len(listing) > BATCH_BYTES:
        raise InvalidJob("the list of files is too long; pack some of them into one")
    for _ in range(3):
        if not (missing := set(post(f"listing{query}", listing).decode().split())):
            return digest_of(listing)
        places = {
            piece: (entry.path, piece, start, size)
            for entry in entries
            for piece, start, size in entry.spans()
            if piece in missing
        }
        sent, total = 0, sum(place[-1] for place in places.values())
        for batch in _batches(places.values(), lambda place: place[-1]):
            post("pieces", b"".join(part for place in batch for part in _frame(read, *place)))
            sent += sum(place[-1] for place in batch)
            if progress:
                progress(sent, total)
    raise MusterError("the server does not keep the files that it is sent")


def split_frames(body: bytes | bytearray) -> list[memoryview]:
    """The pieces in a request, each of which follows its length."""
    view, position = memoryview(body), 0
    pieces: list[memoryview] = []
    while position + _LENGTH.size <= len(view) and len(pieces) < BATCH_PIECES:
        (size,) = _LENGTH.unpack_from(view, position)
        position += _LENGTH.size + size
        if not 0 < size <= PIECE_BYTES:
            raise InvalidJob(f"a piece has 1 to {PIECE_BYTES:,} bytes, not {size:,}")
        pieces.append(view[position - size : position])
    if position != len(view):
        raise InvalidJob(f"the body is not up to {BATCH_PIECES:,} pieces, each after its length")
    return pieces


def read_listing(post: Post, source: str, listing: str) -> list[FileEntry]:
    return decode(_checked(post(_content(source), listing.encode()), listing))


def receive(
    post: Post,
    source: str,
    root: Path,
    entries: Sequence[FileEntry],
    received: Callable[[int], None] | None = None,
) -> None:
    def pieces() -> Iterator[bytes]:
        spans = (span for entry in entries for span in entry.spans())
        for batch in _batches(spans, lambda span: span[-1]):
            data = post(_content(source), " ".join(span[0] for span in batch).encode())
            position = 0
            for piece, _, size in batch:
                position += size
                if received:
                    received(size)
                yield _checked(data[position - size : position], piece)

    content = pieces()
    for entry in entries:
        write(root, entry, islice(content, len(entry.pieces)))


def _content(source: str) -> str:
    return f"content?source={quote(source, safe='')}"


def _checked(data: bytes, digest: str) -> bytes:
    if digest_of(data) != digest:
        raise MusterError("the files that came from the archive are damaged")
    return data


def _frame(read: ReadPiece, path: str, piece: str, start: int, size: int) -> tuple[bytes, bytes]:
    try:
        data = read(path, piece, start, size)
    except FileNotFoundError:
        data = b""
    if digest_of(data) != piece:
        raise FileChanged(path)
    return _LENGTH.pack(size), data


def _batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for item in items:
        if size + size_of(item) + _LENGTH.size > BATCH_BYTES or len(batch) == BATCH_PIECES:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += size_of(item) + _LENGTH.size
    if batch:
        yield batch
