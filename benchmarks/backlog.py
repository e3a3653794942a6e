"""What 5,000 blocked jobs cost: new jobs' rate and writes while idle."""

import asyncio
import re
import statistics
import time

from benchmarks.cluster import CLIENTS, Cluster, cluster, native_job
from muster.values.base import Json
from scheduler.concurrency import map_concurrently

BLOCKED, SHAPES, NEW_JOBS, NODES, ROUNDS = 5000, 500, 200, 100, 3
_IDLE_SECONDS = 30
_KUBERNETES_WRITES = re.compile(
    r'^apiserver_request_total\{.*resource="(\w+)".*'
    r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)',
    re.MULTILINE,
)
_TEMPORAL_WRITES = re.compile(
    r'^\w*persistence_requests\w*\{.*operation="((?:Create|Update)WorkflowExecution)".*\} (\S+)',
    re.MULTILINE,
)


async def measure() -> Json:
    """Two stacks side by side, so that runs with and without the backlog can alternate."""
    async with cluster(NODES) as empty, cluster(NODES) as crowded:
        for stack in (empty, crowded):
            # Leaves 8 CPUs on each node: room for new jobs, but not for the blocked ones.
            watching = await stack.watch_bindings(NODES)
            await stack.call("POST", "/jobs", native_job("busy", NODES, "24"))
            await watching

        async def block(number: int) -> None:
            job = native_job(f"blocked-{number}", 2, f"{9000 + number % SHAPES * 10}m")
            await crowded.call("POST", "/jobs", job)

        await map_concurrently(block, range(BLOCKED), CLIENTS)
        await crowded.settle()
        idle_writes = await _idle_writes(crowded)
        rates: dict[str, list[float]] = {"empty": [], "crowded": []}
        for turn in range(ROUNDS):
            for name, stack in (("empty", empty), ("crowded", crowded)):
                rates[name].append(await _rate(stack, f"new{turn}"))
                await stack.settle()
        ratio = statistics.median(rates["crowded"]) / statistics.median(rates["empty"])
        return {"ratio": ratio, "rates": rates, "idleWrites": idle_writes}


async def _rate(stack: Cluster, prefix: str) -> float:
    watching, start = await stack.watch_bindings(NEW_JOBS), time.perf_counter()
    jobs = [native_job(f"{prefix}-{number}", cpu="100m") for number in range(NEW_JOBS)]
    await map_concurrently(lambda job: stack.call("POST", "/jobs", job), jobs, CLIENTS)
    return NEW_JOBS / (max((await watching).values()) - start)


async def _writes(stack: Cluster) -> dict[str, float]:
    kubernetes = b"".join([chunk async for chunk in stack.kube.stream("/metrics", {})]).decode()
    url = f"http://127.0.0.1:{stack.sandbox.port('temporal-metrics')}/metrics"
    async with stack.http.get(url, headers={"Authorization": ""}) as reply:
        temporal = _TEMPORAL_WRITES.findall(await reply.text())
    if not temporal:
        raise RuntimeError("this Temporal names its persistence metrics differently")
    totals: dict[str, float] = {}
    for name, count in [*_KUBERNETES_WRITES.findall(kubernetes), *temporal]:
        totals[name] = totals.get(name, 0) + float(count)
    return totals


async def _idle_writes(stack: Cluster) -> dict[str, float]:
    """Everyone's writes, the control plane's own included, once the backlog has been described."""
    for _ in range(20):
        before = await _writes(stack)
        await asyncio.sleep(_IDLE_SECONDS)
        after = await _writes(stack)
        writes = {
            name: n - before.get(name, 0) for name, n in after.items() if n != before.get(name)
        }
        if not {"events", "podgroups"} & writes.keys():
            break
    return writes
