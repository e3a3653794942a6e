"""Reads and writes a folder's files, and never follows a link out of it."""

import os
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from muster.errors import MusterError
from muster.files.listing import (
    FILE,
    FOLDER,
    LINK,
    PIECE_BYTES,
    PROGRAM,
    FileEntry,
    digest_of,
    parents_of,
)

Warn = Callable[[str], None]


def walk(
    root: Path, path: str, warn: Warn, ignores: Callable[[str, bool], bool] | None = None
) -> Iterator[FileEntry]:
    """What is at and below `path`, without pieces. `root` must be a resolved path.

    `ignores` is given each path, and whether it is a folder.
    """
    stack = [path]
    while stack:
        path = stack.pop()
        try:
            status = (root / path).lstat()
            if path and ignores and ignores(path, stat.S_ISDIR(status.st_mode)):
                continue
            if stat.S_ISDIR(status.st_mode):
                names = sorted(os.listdir(root / path), reverse=True)
                stack += (f"{path}/{name}" if path else name for name in names)
                if path and not names:
                    yield FileEntry(path, FOLDER)
            elif stat.S_ISREG(status.st_mode):
                kind = PROGRAM if status.st_mode & stat.S_IXUSR else FILE
                yield FileEntry(path, kind, status.st_size, status.st_mtime_ns)
            elif not stat.S_ISLNK(status.st_mode):
                warn(f"{path!r} is left out: it is a device, pipe or socket")
            elif (target := Path(os.path.realpath(root / path))).is_relative_to(root):
                relative = Path(os.path.relpath(target, (root / path).parent)).as_posix()
                yield FileEntry(path, LINK, target=relative)
            else:
                warn(f"{path!r} is left out: it is a link that leads out of the folder")
        except FileNotFoundError:
            continue
        except OSError as error:
            warn(f"{path!r} is left out: {error.strerror}")


def with_pieces(root: Path, entry: FileEntry) -> FileEntry:
    """Of a file that grows, it takes as much as `walk` saw."""
    if entry.kind not in (FILE, PROGRAM):
        return entry
    pieces: list[str] = []
    size = 0
    with open(root / entry.path, "rb") as file:
        while data := file.read(min(PIECE_BYTES, entry.size - size)):
            pieces.append(digest_of(data))
            size += len(data)
            if len(data) < PIECE_BYTES:
                break
    return entry._replace(size=size, pieces=tuple(pieces))


def read_span(root: Path, path: str, start: int, size: int) -> bytes:
    with open(root / path, "rb") as file:
        file.seek(start)
        return file.read(size)


def holds(root: Path, entry: FileEntry) -> bool:
    """Whether the folder has this very content at that path already."""
    place = root / entry.path
    if place.is_symlink():
        return entry.kind == LINK and os.readlink(place) == entry.target
    if entry.kind in (FOLDER, LINK):
        return entry.kind == FOLDER and place.is_dir()
    same_size = place.is_file() and place.stat().st_size == entry.size
    return same_size and with_pieces(root, entry).pieces == entry.pieces


def obstacle(root: Path, path: str) -> str | None:
    """What writing `path` would replace: itself, or a file or link where it needs a folder."""
    for parent in parents_of(path):
        if (root / parent).is_symlink() or (root / parent).is_file():
            return parent
    return path if os.path.lexists(root / path) else None


def write(root: Path, entry: FileEntry, content: Iterable[bytes]) -> None:
    """It replaces its obstacle, unless that is a folder. A file appears whole or not at all."""
    place = root / entry.path
    if os.name == "nt" and {"\\", ":"} & {*entry.path, *entry.target}:
        raise MusterError(f"{entry.path!r} is no name for a file on Windows")
    found = obstacle(root, entry.path)
    if found and (found != entry.path or entry.kind == FOLDER) and not _is_folder(root / found):
        (root / found).unlink()
    (place if entry.kind == FOLDER else place.parent).mkdir(parents=True, exist_ok=True)
    if entry.kind == FOLDER:
        return
    draft = place.with_name(f".muster-{uuid.uuid4().hex}")
    try:
        if entry.kind == LINK:
            draft.symlink_to(entry.target)
        else:
            draft.touch(0o777 if entry.kind == PROGRAM else 0o666, exist_ok=False)
            with draft.open("wb") as file:
                file.writelines(content)
            os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns))
        draft.replace(place)
    finally:
        draft.unlink(missing_ok=True)


def _is_folder(place: Path) -> bool:
    return place.is_dir() and not place.is_symlink()
