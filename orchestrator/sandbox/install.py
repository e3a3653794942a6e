"""Installs one conda-forge package: `python -m orchestrator.sandbox.install SPEC PREFIX PROGRAM`.

Progress goes to standard error, and the cause of a failure to standard output.
"""

import asyncio
import fcntl
import os
import shutil
import signal
import sys
from pathlib import Path

import rattler

from orchestrator.sandbox.programs import COMPLETE_MARKER


async def install(spec: str, prefix: Path, programs: list[str]) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        marker = prefix / COMPLETE_MARKER
        if marker.exists() and all((prefix / "bin" / name).exists() for name in programs):
            return
        print(f"Installing {prefix.name} from conda-forge (first use only)", file=sys.stderr)
        # Whatever is here was left by an interrupted install.
        shutil.rmtree(prefix, ignore_errors=True)
        records = await rattler.solve(
            ["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=sys.stderr.isatty())
        marker.touch()


def main(spec: str, prefix: str, *programs: str) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(install(spec, Path(prefix), list(programs)))
    except Exception as error:  # rattler's errors have no common base
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # rattler's native threads may still be running, and need not survive Python's shutdown.
    os._exit(main(*sys.argv[1:]))
