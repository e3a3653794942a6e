"""Claims a state directory, and tells clients on this machine about the sandbox in it."""

import fcntl
import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import IO

from muster.local_sandbox import (
    CONNECTION_FILE,
    LOCK_FILE,
    LocalSandbox,
    default_directory,
    running_sandbox,
)
from orchestrator.sandbox.errors import SandboxError
from orchestrator.sandbox.files import private_directory, write_private

__all__ = ["LocalSandbox", "claim", "default_directory", "publish", "running_sandbox", "withdraw"]

# A client that looks for the sandbox holds the lock for an instant.
_LOCK_PATIENCE_SECONDS = 0.5


def claim(directory: Path) -> IO[str]:
    """Locks the directory until the returned file is closed or this process ends."""
    try:
        path = private_directory(directory) / LOCK_FILE
        lock = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+")
    except OSError as error:
        raise SandboxError(f"Cannot keep a sandbox in {directory}: {error.strerror}") from error
    deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                with lock:
                    owner = lock.read().strip()
                raise SandboxError(
                    f"A sandbox is already running in {directory} (process {owner}). "
                    "Stop it, or choose another directory with MUSTER_SANDBOX_DIR."
                ) from None
            time.sleep(0.02)
    withdraw(directory)
    lock.truncate()
    print(os.getpid(), file=lock, flush=True)
    return lock


def publish(directory: Path, sandbox: LocalSandbox) -> None:
    write_private(directory / CONNECTION_FILE, json.dumps(asdict(sandbox), indent=2))


def withdraw(directory: Path) -> None:
    (directory / CONNECTION_FILE).unlink(missing_ok=True)
