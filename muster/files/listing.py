"""A folder as it is stored: a list of its files, each made of pieces named by their SHA-256."""

import gzip
import hashlib
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from muster.errors import InvalidJob

PIECE_BYTES = 4 << 20
BATCH_BYTES = 8 << 20
"""The most that one request carries: pieces, or a listing."""
BATCH_PIECES = 2000
MAX_FILES = 50_000
DIGEST = re.compile("[0-9a-f]{64}")
FILE, PROGRAM, FOLDER, LINK = "file", "program", "folder", "link"
DRAFT, GROWING, EARLIER = "draft", "growing", "earlier"
"""The states of a file that was being written at a save. A draft is never put into a pod."""
PREVIOUS = "previous"
"""A version that was replaced, kept beside its file. It is never put into a pod either."""
_STATES = {
    DRAFT: "was still being written when it was saved",
    GROWING: "was still growing when it was saved, and may lack its end",
    EARLIER: "was being rewritten; this is its last whole version",
    PREVIOUS: "is an older version, kept in case the program did not finish the newer one",
}
_MOST_NOTES = 20
_LONGEST_LINE, _LONGEST_LISTING = 4 << 20, 24 << 20


class FileEntry(NamedTuple):
    """A file, a program, a link or an empty folder."""

    path: str
    kind: str
    size: int = 0
    mtime_ns: int = 0
    pieces: tuple[str, ...] = ()
    target: str = ""
    state: str = ""

    def spans(self) -> Iterator[tuple[str, int, int]]:
        """Each piece's digest, start and length."""
        for number, piece in enumerate(self.pieces):
            start = number * PIECE_BYTES
            yield piece, start, min(PIECE_BYTES, self.size - start)


def digest_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def total_size(entries: Iterable[FileEntry]) -> int:
    return sum(entry.size for entry in entries)


def in_units(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} TiB"


def parents_of(path: str) -> Iterator[str]:
    """`a/b/c` gives `a`, then `a/b`."""
    return (path[: slash.start()] for slash in re.finditer("/", path))


def is_inner_path(path: str) -> bool:
    return len(path) <= 4096 and "\0" not in path and not {"", ".", ".."} & {*path.split("/")}


def unfinished(entries: Iterable[FileEntry]) -> list[str]:
    """What whoever gets these files must be told."""
    marked = sorted((e for e in entries if e.state), key=lambda entry: entry.state == PREVIOUS)
    notes = [f"{entry.path!r} {_STATES[entry.state]}" for entry in marked]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more files are unfinished or older"]
    return notes


def encode(entries: Iterable[FileEntry]) -> bytes:
    rows = (entry if entry.state else entry[:-1] for entry in sorted(entries))
    lines = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    return gzip.compress(lines.encode(), 3, mtime=0)


def decode(data: bytes) -> list[FileEntry]:
    """Whoever wrote it, nothing in the result leads out of its folder."""
    entries: dict[str, FileEntry] = {}
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as text:
            while line := text.readline(_LONGEST_LINE):
                if len(entries) == MAX_FILES or text.tell() > _LONGEST_LISTING:
                    raise ValueError(f"it has over {MAX_FILES:,} files, or their names are long")
                entry = _entry(line)
                entries[entry.path] = entry
    except (ValueError, TypeError, OSError, EOFError, zlib.error, RecursionError) as error:
        raise InvalidJob(f"the list of files is refused: {error}") from error
    for path in entries:
        if any(parent in entries for parent in parents_of(path)):
            raise InvalidJob(f"the list of files is refused: {path!r} is inside a file or link")
    return list(entries.values())


def _entry(line: bytes) -> FileEntry:
    path, kind, size, mtime_ns, pieces, target, state = FileEntry(*json.loads(line))
    if [*map(type, (path, size, mtime_ns, pieces, target))] != [str, int, int, list, str]:
        raise ValueError("a field has the wrong type")
    if not is_inner_path(path) or (kind == LINK and not _stays_inside(path, target)):
        raise ValueError(f"{path[:200]!r} leads out of the folder")
    whole = size >= 0 and len(pieces) == -(-size // PIECE_BYTES) and abs(mtime_ns) < 2**63
    known = kind in (FILE, PROGRAM) or (kind in (FOLDER, LINK) and not size)
    if not (whole and known and state in ("", *_STATES) and all(map(DIGEST.fullmatch, pieces))):
        raise ValueError(f"{path[:200]!r} is malformed")
    return FileEntry(path, kind, size, mtime_ns, tuple(pieces), target, state)


def _stays_inside(path: str, target: str) -> bool:
    """`..` may only lead the target: after another link, it could end up anywhere."""
    steps = target.split("/")
    up = steps.count("..")
    rest = "/".join(steps[up:])
    return up <= path.count("/") and (up == len(steps) or target == "." or is_inner_path(rest))
