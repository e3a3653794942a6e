"""What moving a gigabyte adds to the memory of each process that it passes through."""

import asyncio
import filecmp
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.cluster import Cluster, cluster
from muster.values.base import Json
from orchestrator.sandbox import NodeSpec

_MEGABYTES = 1000


async def round_trip() -> Json:
    """A file is uploaded, fetched by a pod, kept and downloaded: one of a byte, then of 1 GB."""
    async with cluster(real_nodes=[NodeSpec("node-0")]) as stack:
        small = await _peaks(stack, "small", [b"x"])
        large = await _peaks(stack, "large", (os.urandom(10**6) for _ in range(_MEGABYTES)))
    return {"added_mb": {name: (peak - small[name]) / 1e6 for name, peak in large.items()}}


async def _peaks(stack: Cluster, name: str, content: Iterable[bytes]) -> Counter[str]:
    env = {"MUSTER_SERVER": stack.urls["muster"], "MUSTER_TOKEN": stack.sandbox.token}
    peaks = Counter[str]()
    with tempfile.TemporaryDirectory(prefix="muster-bench-") as scratch:
        sent, got = Path(scratch, "sent"), Path(scratch, "got")
        sent.mkdir()
        with (sent / "data").open("wb") as file:
            file.writelines(content)
        files = f"--upload={sent}", "--artifact=data"
        submit = ["submit", f"--name={name}", *files, "--wait", "--", "sleep", "1"]
        for words in (submit, ["download", name, str(got)]):
            command = [sys.executable, "-m", "orchestrator", *words]
            with subprocess.Popen(command, env=os.environ | env, stdout=sys.stderr) as client:
                while client.poll() is None:
                    for role, pid in {words[0]: client.pid, **_servers(stack)}.items():
                        peaks[role] = max(peaks[role], _peak_bytes(pid))
                    await asyncio.sleep(0.02)
        if not filecmp.cmp(sent / "data", got / "data", shallow=False):
            raise RuntimeError("the file came back changed")
    return peaks


def _servers(stack: Cluster) -> dict[str, int]:
    pids = {name: stack.sandbox.component(name).pid for name in ("muster", "agent")}
    for child in psutil.Process(pids["agent"]).children():
        with suppress(psutil.Error):
            pids |= {word: child.pid for word in child.cmdline()[3:4] if word in ("fetch", "keep")}
    return pids


def _peak_bytes(pid: int) -> int:
    """Linux keeps the high-water mark, so a peak between two samples is not missed."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0
