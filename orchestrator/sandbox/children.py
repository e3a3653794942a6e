"""One supervised program: started in its own process group, logged to a file, stopped in full."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.sandbox.errors import SandboxError
from orchestrator.sandbox.files import tail
from orchestrator.sandbox.process_registry import ProcessRegistry, signal_group

_MAX_OLD_LOG_BYTES = 16 << 20


@dataclass(frozen=True)
class Command:
    """How to run a program."""

    argv: Sequence[str]
    # Added to this process's environment.
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    ready: Callable[[], bool] = lambda: True
    # Seconds between SIGTERM and SIGKILL.
    grace: float = 10
    # Files that a killed run leaves, and that would stop the next one.
    leftovers: Sequence[Path] = ()


def python_module(module: str, *arguments: str) -> Command:
    """Runs a module of this copy of Muster, whether or not it is the installed one."""
    root = Path(__file__).parents[2]
    env = {}
    if root.name not in ("site-packages", "dist-packages"):
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.getenv("PYTHONPATH")]))
    return Command([sys.executable, "-P", "-m", module, *arguments], env)


class Child:
    """A program that the sandbox has started and supervises."""

    def __init__(self, name: str, command: Command, log: Path, registry: ProcessRegistry) -> None:
        self.name = name
        self.command = command
        self.log = log
        self._registry = registry
        self._process: subprocess.Popen[bytes] | None = None
        self._kill_at: float | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        if self.running:
            return
        self.stop()
        for leftover in self.command.leftovers:
            leftover.unlink(missing_ok=True)
        if self.log.exists() and self.log.stat().st_size > _MAX_OLD_LOG_BYTES:
            self.log.replace(self.log.with_suffix(".old.log"))
        try:
            with self.log.open("ab") as log:
                self._process = subprocess.Popen(
                    self.command.argv,
                    env={**os.environ, **self.command.env},
                    cwd=self.command.cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    # Ctrl-C then reaches only the owner, which stops its children in order.
                    start_new_session=True,
                )
        except OSError as error:
            raise SandboxError(f"Cannot start {self.name}: {error}") from error
        self._registry.add(self._process.pid)

    def ask_to_stop(self) -> None:
        if self._process and self._kill_at is None:
            self._kill_at = time.monotonic() + self.command.grace
            if self.running:
                signal_group(self._process.pid, signal.SIGTERM)

    def stop(self, *, kill: bool = False) -> None:
        process = self._process
        if process is None:
            return
        if kill:
            self._kill_at = 0
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, (self._kill_at or 0) - time.monotonic()))
        if process.poll() is None or not _id_is_reused(process.pid):
            signal_group(process.pid, signal.SIGKILL)
        process.wait()
        self._registry.remove(process.pid)
        self._process = self._kill_at = None

    def check(self) -> None:
        """Raises if the program has ended without being asked to."""
        process = self._process
        if process and self._kill_at is None and (code := process.poll()) is not None:
            how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
            raise self.failure(how)

    def log_tail(self, lines: int = 20) -> str:
        return tail(self.log, lines, max_bytes=400 * lines)

    def failure(self, what: str) -> SandboxError:
        return SandboxError(f"{self.name} {what}. The end of {self.log}:\n{self.log_tail()}")


def _id_is_reused(reaped: int) -> bool:
    try:
        os.kill(reaped, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
