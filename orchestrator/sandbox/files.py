"""Private files and folders, and the ends of logs."""

import os
import tempfile
from pathlib import Path


def private_directory(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def write_private(path: Path, content: str | bytes) -> Path:
    """Replaces the file in one step. Only its owner can ever read it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with os.fdopen(descriptor, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    os.replace(draft, path)
    return path


def tail(path: Path, lines: int, max_bytes: int) -> str:
    """The last lines of a file; empty if there is no such file."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - max_bytes))
            ending = file.read(max_bytes)
    except OSError:
        return ""
    return b"".join(ending.splitlines(keepends=True)[-lines:]).decode(errors="replace")
