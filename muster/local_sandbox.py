"""Finds the sandbox that runs on this machine, so that clients can default to it."""

import json
import os
import sys
from dataclasses import dataclass, fields
from pathlib import Path

CONNECTION_FILE = "connection.json"
LOCK_FILE = "sandbox.lock"


@dataclass(frozen=True, repr=False)
class LocalSandbox:
    """How to reach a running sandbox."""

    server: str
    token: str
    kubeconfig: str
    temporal_host: str
    temporal_namespace: str
    temporal_ui_url: str


def default_directory() -> Path:
    """Where `muster dev` keeps its state."""
    if chosen := os.environ.get("MUSTER_SANDBOX_DIR"):
        return Path(chosen).expanduser()
    state_home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state_home) / "muster" / "sandbox"


def running_sandbox(directory: Path | None = None) -> LocalSandbox | None:
    """The sandbox that is serving from the directory, or None if none is."""
    directory = directory or default_directory()
    try:
        # A killed sandbox leaves its file behind, and its ports may now be someone else's.
        if not _is_locked(directory / LOCK_FILE):
            return None
        recorded = json.loads((directory / CONNECTION_FILE).read_bytes())
        return LocalSandbox(**{field.name: recorded[field.name] for field in fields(LocalSandbox)})
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _is_locked(path: Path) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    with path.open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
