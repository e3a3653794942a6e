"""Submit to last pod bound: Muster against the Job controller with kube-scheduler."""

import statistics
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from benchmarks.cluster import CLIENTS, Cluster, cluster, native_job, pod_template
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.kube.kinds import Kind

NODES = 1000
_BATCH_JOB = Kind("batch/v1", "Job", "jobs")


class Load(NamedTuple):
    """The jobs of one row, each of `size` pods."""

    jobs: int
    size: int
    sweep: bool = False
    burst: bool = True

    def scaled(self, factor: float) -> "Load":
        if self.sweep:
            return self._replace(size=max(round(self.size * factor), 2))
        return self._replace(jobs=max(round(self.jobs * factor), 2))


LOADS = {
    "latency": Load(40, 8, burst=False),
    "gangs-of-1": Load(500, 1),
    "gangs-of-8": Load(375, 8),
    "gangs-of-100": Load(30, 100),
    "sweep": Load(1, 3000, sweep=True),
}

Submit = Callable[[Cluster, str, Load], Awaitable[object]]


async def _to_muster(stack: Cluster, name: str, load: Load) -> object:
    if load.sweep:
        job = native_job(name, sweep={"count": load.size, "maxParallel": load.size})
    else:
        job = native_job(name, load.size)
    return await stack.call("POST", "/jobs", job)


async def _to_peer(stack: Cluster, name: str, load: Load) -> object:
    spec = {"parallelism": load.size, "completions": load.size, "template": pod_template()}
    if load.sweep:
        spec["completionMode"] = "Indexed"
    metadata = {"name": name, "namespace": "default"}
    return await stack.kube.create(_BATCH_JOB, {"metadata": metadata, "spec": spec})


def job_names(load: Load) -> list[str]:
    """Without a hyphen, so that a pod's name shows its job. No two rows share a name."""
    return [f"{'b' if load.burst else 'l'}{load.size}j{number}" for number in range(load.jobs)]


async def _burst(stack: Cluster, submit: Submit, load: Load) -> Json:
    submitted: dict[str, float] = {}

    async def send(name: str) -> None:
        submitted[name] = time.perf_counter()
        await submit(stack, name, load)

    watching, cpu = await stack.watch_bindings(load.jobs * load.size), stack.cpu_seconds()
    await map_concurrently(send, job_names(load), CLIENTS)
    bound = await watching
    latencies = [at - submitted[pod.split("-")[0]] for pod, at in bound.items()]
    return {
        "rate": len(bound) / (max(bound.values()) - min(submitted.values())),
        **_percentiles(latencies),
        "cpu": stack.cpu_since(cpu),
    }


async def _one_at_a_time(stack: Cluster, submit: Submit, load: Load) -> Json:
    latencies = []
    for name in job_names(load):
        watching, start = await stack.watch_bindings(load.size), time.perf_counter()
        await submit(stack, name, load)
        latencies.append(max((await watching).values()) - start)
    return _percentiles(latencies)


def _percentiles(seconds: list[float]) -> Json:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {"p50": cuts[49], "p99": cuts[98]}


async def measure(loads: Mapping[str, Load], ours: bool) -> dict[str, Json]:
    """One run of each row, in turn on one new stack: a stack takes as long to start as a run."""
    submit, results = _to_muster if ours else _to_peer, {}
    async with cluster(NODES, muster=ours) as stack:
        watching = await stack.watch_bindings(2)
        await submit(stack, "warm-up", Load(1, 2))
        await watching
        for name, load in loads.items():
            await stack.settle()
            results[name] = await (_burst if load.burst else _one_at_a_time)(stack, submit, load)
    return results
