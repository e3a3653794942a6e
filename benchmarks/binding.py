"""Submit to last pod bound: Muster against the Job controller with kube-scheduler."""

import statistics
import time
from collections.abc import Awaitable, Callable

from benchmarks.cluster import CLIENTS, Cluster, cluster, native_job, pod_template
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.kube.kinds import Kind

PODS, NODES = 3000, 1000
_BATCH_JOB = Kind("batch/v1", "Job", "jobs")
_LONE_JOBS = 40

Submit = Callable[[Cluster, str, int], Awaitable[object]]


async def _to_muster(stack: Cluster, name: str, pods: int) -> object:
    if pods == PODS:
        job = native_job(name, sweep={"count": pods, "maxParallel": pods})
    else:
        job = native_job(name, pods)
    return await stack.call("POST", "/jobs", job)


async def _to_peer(stack: Cluster, name: str, pods: int) -> object:
    spec = {"parallelism": pods, "completions": pods, "template": pod_template()}
    if pods == PODS:
        spec["completionMode"] = "Indexed"
    metadata = {"name": name, "namespace": "default"}
    return await stack.kube.create(_BATCH_JOB, {"metadata": metadata, "spec": spec})


async def _burst(stack: Cluster, submit: Submit, size: int) -> Json:
    submitted: dict[str, float] = {}

    async def send(number: int) -> None:
        submitted[f"j{number}"] = time.perf_counter()
        await submit(stack, f"j{number}", size)

    watching, cpu = await stack.watch_bindings(PODS), stack.cpu_seconds()
    await map_concurrently(send, range(PODS // size), CLIENTS)
    bound = await watching
    latencies = [at - submitted[pod.split("-")[0]] for pod, at in bound.items()]
    return {
        "rate": PODS / (max(bound.values()) - submitted["j0"]),
        **_percentiles(latencies),
        "cpu": stack.cpu_since(cpu),
    }


async def _one_at_a_time(stack: Cluster, submit: Submit, size: int) -> Json:
    latencies = []
    for number in range(_LONE_JOBS):
        watching, start = await stack.watch_bindings(size), time.perf_counter()
        await submit(stack, f"j{number}", size)
        latencies.append(max((await watching).values()) - start)
    return {"rate": 1 / statistics.median(latencies), **_percentiles(latencies)}


def _percentiles(seconds: list[float]) -> Json:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {"p50": cuts[49], "p99": cuts[98]}


async def measure(size: int, ours: bool, burst: bool = True) -> Json:
    async with cluster(NODES, muster=ours) as stack:
        submit = _to_muster if ours else _to_peer
        watching = await stack.watch_bindings(2)
        await submit(stack, "warm-up", 2)
        await watching
        return await (_burst if burst else _one_at_a_time)(stack, submit, size)
