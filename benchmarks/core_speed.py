"""The core's time to decide, against kube-scheduler's own algorithm time on the same nodes."""

import contextlib
import gc
import re
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from itertools import count

import aiohttp

from benchmarks import core_workload as workload
from benchmarks.cluster import Cluster
from muster.values.base import Json
from orchestrator.sandbox import Sandbox
from orchestrator.sandbox.ports import COMPONENT_PORTS, free_port
from scheduler.concurrency import map_concurrently
from scheduler.core import Grant, Hold, Scheduler, Standing
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient

NODES, PODS = 5000, 512
_PODS_ON_A_FULL_NODE = 4
_PREEMPTOR = workload.pod_spec("8", "16Gi")
_ALGORITHM = re.compile(
    r"^scheduler_scheduling_algorithm_duration_seconds_(sum|count) (\S+)", re.MULTILINE
)

Batch = list[tuple[int, Json]]
"""Each job's number of pods, and their spec."""


async def measure(runs: int, nodes: int = NODES, pods: int = PODS) -> Json:
    """Milliseconds for each pod. The sides alternate, and each keeps the pods that it placed."""
    batches: dict[str, Batch] = {
        "gangs-of-8": [(8, workload.mixed_spec(n)) for n in range(pods // 8)],
        "single-pods": [(1, workload.mixed_spec(n)) for n in range(pods)],
        "preemption": [(pods, _PREEMPTOR)],
    }
    times: dict[str, dict[str, list[float]]] = {row: {"muster": [], "peer": []} for row in batches}
    core, names = workload.core_with(nodes), (f"job-{n}" for n in count())
    async with _peer(nodes) as peer:
        for _ in range(runs):
            for row, batch in batches.items():
                named = {next(names): job for job in batch}
                ours = preempt(nodes, pods) if row == "preemption" else place(core, named)
                times[row]["muster"].append(1000 * ours / pods)
                times[row]["peer"].append(1000 * await peer.place(named) / pods)
                await peer.stack.settle()
    return {
        row: {"ratio": statistics.median(ms["peer"]) / statistics.median(ms["muster"]), **ms}
        for row, ms in times.items()
    }


def place(core: Scheduler, jobs: dict[str, tuple[int, Json]]) -> float:
    """CPU seconds to take the jobs in and place them, with a whole pass for each."""
    gangs = [workload.gang(name, *job) for name, job in jobs.items()]
    gc.collect()  # Or a collection of what the set-up left may be timed.
    start, decisions = time.thread_time(), []
    for gang in gangs:
        core.set_job(gang, Standing(0.0))
        decisions += core.schedule(0.0).decisions
    spent = time.thread_time() - start
    if sum(isinstance(decision, Grant) for decision in decisions) != len(gangs):
        raise RuntimeError("the core did not place every job")
    return spent


def full_cluster(nodes: int) -> Scheduler:
    """No CPU is free. Half the pods run alone, and half in gangs of 8 on as many nodes."""
    core = workload.core_with(nodes)
    by_cpu: dict[int, list[int]] = {}
    for number in range(nodes):
        by_cpu.setdefault(workload.machine(number).cpu, []).append(number)
    serial = count()
    for cpu, numbers in by_cpu.items():
        anywhere = [{"operator": "Exists"}]
        spec = workload.pod_spec(str(cpu // _PODS_ON_A_FULL_NODE), "4Gi", tolerations=anywhere)
        sizes = {size: workload.gang("low", size, spec) for size in range(1, 9)}
        for layer in range(_PODS_ON_A_FULL_NODE):
            size = 8 if layer % 2 else 1
            for first in range(0, len(numbers), size):
                places, number = numbers[first : first + size], next(serial)
                gang = workload.renamed(sizes[len(places)], f"low-{number}")
                core.set_job(gang, workload.running_on(places, since=number * 7919 % 1000))
    core.schedule(1000.0)
    return core


def preempt(nodes: int, pods: int) -> float:
    """CPU seconds to choose victims and places for one gang."""
    core, gang = full_cluster(nodes), workload.gang("urgent", pods, _PREEMPTOR, priority=10)
    gc.collect()
    start = time.thread_time()
    core.set_job(gang, Standing(1000.0))
    decisions = core.schedule(1000.0).decisions
    spent = time.thread_time() - start
    if [len(each.members) for each in decisions if isinstance(each, Hold)] != [pods]:
        raise RuntimeError("the core planned no preemption")
    return spent


class _Peer:
    def __init__(self, stack: Cluster, port: int) -> None:
        self.stack = stack
        self._metrics = f"https://127.0.0.1:{port}/metrics"

    async def place(self, jobs: dict[str, tuple[int, Json]]) -> float:
        """Its algorithm's seconds. Pods come one by one, so that little competes for its CPUs."""
        pods = [
            {"metadata": {"name": f"{name}-{n}", "namespace": "default"}, "spec": spec}
            for name, (size, spec) in jobs.items()
            for n in range(size)
        ]
        before, watching = await self._totals(), await self.stack.watch_bindings(len(pods))
        for pod in pods:
            await self.stack.kube.create(kinds.POD, pod)
        await watching
        after = await self._totals()
        return len(pods) * (after["sum"] - before["sum"]) / (after["count"] - before["count"])

    async def _totals(self) -> dict[str, float]:
        # It signs its own certificate, and the request carries no token.
        async with self.stack.http.get(self._metrics, ssl=False, raise_for_status=True) as reply:
            return {name: float(value) for name, value in _ALGORITHM.findall(await reply.text())}


@contextlib.asynccontextmanager
async def _peer(nodes: int) -> AsyncIterator[_Peer]:
    port = free_port(COMPONENT_PORTS, ())
    flags = {
        "kube-scheduler": [
            "--kube-api-qps=5000",
            "--kube-api-burst=5000",
            f"--secure-port={port}",
            "--authorization-always-allow-paths=/metrics",
        ],
        # With no controllers, nothing would make an account or lift a new node's taint.
        "kube-apiserver": ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"],
    }
    without = ["agent", "temporal", "kube-controller-manager"]
    with (
        tempfile.TemporaryDirectory(prefix="muster-bench-") as folder,
        Sandbox(folder, nodes=(), flags=flags, without=without) as sandbox,
    ):
        kube = await KubeClient.connect(str(sandbox.kubeconfig))
        try:
            async with aiohttp.ClientSession() as http:
                stack = Cluster(sandbox, kube, http)
                await map_concurrently(
                    lambda number: kube.create(kinds.NODE, workload.node(number)), range(nodes)
                )
                await stack.settle()
                yield _Peer(stack, port)
        finally:
            await kube.close()
