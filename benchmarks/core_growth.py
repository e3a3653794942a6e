"""How the core's CPU time grows with a preemptor's tasks, a busy cluster and running pods.

The first two run the workloads in `shared/`, beside the checkout, and are skipped without it.
"""

import gc
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import core_scaling
from muster.manifests import read_paths
from muster.values.base import Json
from scheduler.simulator import Workload, simulate, workload_of

_WORKLOADS = Path(__file__).parents[2] / "shared" / "workloads"
_ABSENT = {"skipped": "shared/workloads is not beside this checkout"}
_DAY = 86400


async def many_tasks(runs: int) -> Json:
    """Seconds to simulate a full cluster and a preemptor of so many differently shaped tasks."""
    if not _WORKLOADS.is_dir():
        return _ABSENT
    loads = {n: _generate("many_tasks.py", f"--tasks={n}") for n in (0, 6, 26, 60, 256)}
    seconds = _medians(loads, runs)
    growth = {
        f"{few}-to-{many}": seconds[many] / seconds[few] for few, many in ((6, 60), (26, 256))
    }
    return {"growth": growth, "seconds": seconds}


async def busy_cluster(runs: int) -> Json:
    """Seconds to simulate four hours of arrivals to their end, by the number of nodes."""
    if not _WORKLOADS.is_dir():
        return _ABSENT
    seconds = _medians({n: _generate("busy.py", f"--nodes={n}") for n in (20, 200)}, runs)
    return {"growth": seconds[200] / seconds[20], "seconds": seconds}


async def busy_day(runs: int, nodes: int = 1000) -> Json:
    """Seconds to simulate the first day of such a cluster."""
    if not _WORKLOADS.is_dir():
        return _ABSENT
    workload = _generate("busy.py", f"--nodes={nodes}", "--hours=24")
    seconds = statistics.median(_seconds(workload, _DAY) for _ in range(runs))
    return {"seconds": seconds, "jobs": len(workload.submissions)}


async def first_reservation(runs: int, nodes: int = 10_000) -> Json:
    """Milliseconds for the first search for reserved starts, by the number of running pods."""
    few, many = 3 * nodes // 2, 15 * nodes
    spent: dict[int, list[float]] = {few: [], many: []}
    for _ in range(runs):
        for pods, times in spent.items():
            times.append(core_scaling.first_round_ms(core_scaling.Size(nodes, pods, 1000)))
    medians = {pods: statistics.median(times) for pods, times in spent.items()}
    return {"growth": medians[many] / medians[few], "ms": medians}


def _generate(script: str, *options: str) -> Workload:
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        subprocess.run([sys.executable, _WORKLOADS / script, *options], stdout=file, check=True)
        bundle = read_paths([file.name])
    return workload_of(bundle.jobs, bundle.objects)


def _medians(workloads: dict[int, Workload], runs: int) -> dict[int, float]:
    rounds = [{size: _seconds(each) for size, each in workloads.items()} for _ in range(runs)]
    return {size: statistics.median(each[size] for each in rounds) for size in workloads}


def _seconds(workload: Workload, until: float | None = None) -> float:
    gc.collect()
    start = time.thread_time()
    simulate(workload, until=until)
    return time.thread_time() - start
