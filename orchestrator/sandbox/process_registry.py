"""A record on disk of started processes, so that none outlives a killed owner.

Run as a program, this is the watchdog: it waits for its owner to end, then ends what is recorded.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

_DEATH_PATIENCE_SECONDS = 10


class ProcessRegistry:
    """The process groups of one owner. Opening it ends those that earlier owners left."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for earlier in directory.glob("owner-*"):
            end_recorded(earlier, recent=False)
        # A folder per owner: the last owner's watchdog may still be at work.
        self._folder = Path(tempfile.mkdtemp(prefix="owner-", dir=directory))
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", __file__, str(self._folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def add(self, pid: int) -> None:
        """Records the leader of a process group."""
        with suppress(psutil.NoSuchProcess):
            (self._folder / str(pid)).write_text(_birth(psutil.Process(pid)))

    def remove(self, pid: int) -> None:
        (self._folder / str(pid)).unlink(missing_ok=True)

    def close(self) -> None:
        end_recorded(self._folder, recent=True)
        self._watchdog.kill()
        self._watchdog.communicate()


def signal_group(leader: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def family(pid: int) -> list[psutil.Process]:
    """A process and its descendants, some of which may have left its group."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def kill_each(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        # psutil checks that the id still belongs to the same process.
        with suppress(psutil.Error):
            process.kill()


def end_recorded(folder: Path, *, recent: bool) -> None:
    """A group whose leader has gone cannot be identified, so only a `recent` record may end it."""
    killed = []
    with suppress(FileNotFoundError):
        for record in list(folder.iterdir()):
            with suppress(psutil.AccessDenied, FileNotFoundError, ValueError):
                leader = int(record.name)
                try:
                    # Process ids are used again: this one may be a stranger's by now.
                    ours = _birth(psutil.Process(leader)) == record.read_text()
                except psutil.NoSuchProcess:
                    ours = recent
                if ours:
                    killed += family(leader)
                    signal_group(leader, signal.SIGKILL)
            record.unlink(missing_ok=True)
        folder.rmdir()
    kill_each(killed)
    deadline = time.monotonic() + _DEATH_PATIENCE_SECONDS
    while any(map(_holds_resources, killed)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _birth(process: psutil.Process) -> str:
    """Tells a process from any other that has had its id."""
    if sys.platform != "linux":
        return repr(process.create_time())
    # psutil derives its time from the wall clock, which may be stepped between two readings.
    try:
        after_name = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2]
    except OSError as error:
        raise psutil.NoSuchProcess(process.pid) from error
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {int(after_name.split()[19])}"


def _holds_resources(process: psutil.Process) -> bool:
    try:
        # The main thread turns zombie first; ports are released when the last thread has gone.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


if __name__ == "__main__":
    sys.stdin.read()
    end_recorded(Path(sys.argv[1]), recent=True)
