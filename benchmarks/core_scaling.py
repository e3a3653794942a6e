"""What ten times the nodes, running pods or waiting jobs cost the core in CPU time and memory."""

import asyncio
import gc
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import psutil

from benchmarks import core_workload as workload
from muster.values.base import Json
from scheduler.core import Scheduler, Standing

_BLOCKED_SHAPES = 500
_ROUNDS = 21
_NOW = 5000.0


class Size(NamedTuple):
    nodes: int
    pods: int
    waiting: int


_STEPS = {
    "nodes": (Size(1000, 10_000, 1000), Size(10_000, 10_000, 1000)),
    "pods": (Size(10_000, 15_000, 1000), Size(10_000, 150_000, 1000)),
    "waiting": (Size(1000, 15_000, 10_000), Size(1000, 15_000, 100_000)),
    "all": (Size(1000, 15_000, 10_000), Size(10_000, 150_000, 100_000)),
}


async def measure() -> Json:
    """Each size has a process of its own, so that its peak memory is its own."""
    costs: dict[Size, dict[str, float]] = {}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for size in dict.fromkeys(size for pair in _STEPS.values() for size in pair):
            costs[size] = await asyncio.wrap_future(pool.submit(cost_of, size))
    growth = {
        step: {name: costs[large][name] / cost for name, cost in costs[small].items()}
        for step, (small, large) in _STEPS.items()
    }
    return {"growth": growth, "costs": [size._asdict() | cost for size, cost in costs.items()]}


def cost_of(size: Size) -> dict[str, float]:
    """A round ends a job, admits one and runs a pass after each: what a busy service does."""
    idle, start = _megabytes(), time.thread_time()
    core, running = crowded(size)
    loaded = time.thread_time()
    core.schedule(_NOW)
    costs = {"loadMs": 1000 * (loaded - start), "firstPassMs": 1000 * (time.thread_time() - loaded)}
    turn_over, last = _rounds(core, running), f"default/waiting-{size.waiting - 1}"
    costs["firstRoundMs"] = _median_ms(lambda _: turn_over(_ROUNDS), 1)
    costs["roundMs"] = _median_ms(turn_over, _ROUNDS)
    costs["explainMs"] = _median_ms(lambda _: core.explain(last, _NOW), 5)
    costs["queuesMs"] = _median_ms(lambda _: core.queues(), 5)
    return costs | {"addedMB": _megabytes() - idle, "peakMB": _peak_megabytes()}


def first_round_ms(size: Size) -> float:
    """The round that makes the first search for each reserved start."""
    core, running = crowded(size)
    core.schedule(_NOW)
    return _median_ms(_rounds(core, running), 1)


def _rounds(core: Scheduler, running: list[str]) -> Callable[[int], None]:
    small = workload.gang("new", 1, workload.pod_spec("100m", "64Mi"), runLimit=60)

    def turn_over(number: int) -> None:
        core.remove_job(running[number])
        core.schedule(_NOW)
        core.set_job(workload.renamed(small, f"new-{number}"), Standing(_NOW))
        core.schedule(_NOW)

    return turn_over


def crowded(size: Size) -> tuple[Scheduler, list[str]]:
    """Every node is partly used, and the waiting jobs need whole ones. Returns the running keys.

    Half the pods run alone and half in gangs of 8. Half of each have a run limit.
    """
    core, spec = workload.core_with(size.nodes), workload.pod_spec("500m", "1Gi")
    limits = ({}, {"runLimit": 7200})
    kinds = {
        (pods, n): workload.gang("r", pods, spec, **limits[n]) for pods in (1, 8) for n in (0, 1)
    }
    running, placed = list[str](), 0
    while placed < size.pods:
        number = len(running)
        pods = 1 if number % 9 else 8
        gang = workload.renamed(kinds[pods, number % 2], f"running-{number}")
        nodes = [(placed + n) % size.nodes for n in range(pods)]
        core.set_job(gang, workload.running_on(nodes, since=number * 7919 % 3600))
        running.append(gang.key)
        placed += pods
    blocked = [
        workload.gang("w", 16, workload.pod_spec("64", f"{1024 + n}Mi"))
        for n in range(_BLOCKED_SHAPES)
    ]
    for number in range(size.waiting):
        gang = workload.renamed(blocked[number % len(blocked)], f"waiting-{number}")
        core.set_job(gang, Standing(3600 + number / size.waiting))
    return core, running


def _median_ms(step: Callable[[int], object], times: int) -> float:
    spent = []
    gc.collect()  # Or a collection of what the set-up left may be timed.
    for number in range(times):
        start = time.thread_time()
        step(number)
        spent.append(time.thread_time() - start)
    return 1000 * statistics.median(spent)


def _megabytes() -> float:
    return float(psutil.Process().memory_info().rss / 1e6)


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
