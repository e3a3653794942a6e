"""What the machine allows: a job's requests and Temporal's events, with none of Muster's code.

A bare workflow sends, from its local activities, copies of what one real job stored. Nothing is
checked, watched, scheduled or run, so the rate estimates the most that tuning could reach.
"""

import asyncio
import time
from collections.abc import Mapping
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.binding import NODES, Load, job_names
from benchmarks.cluster import CLIENTS, Cluster, cluster, native_job
from benchmarks.lifecycle import JOBS
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.kube.kinds import Kind
from scheduler.records.pods import CREATE_BY


@workflow.defn
class Bare:
    def __init__(self) -> None:
        self._woken = False

    @workflow.run
    async def run(self, name: str, to_the_end: bool) -> None:
        for step in ("queue", "bind"):
            await _step(step, name)
        await workflow.wait_condition(lambda: self._woken, timeout=600)
        if to_the_end:
            await _step("monitor", name)
            await _step("finish", name)

    @workflow.signal
    def wake(self) -> None:
        self._woken = True


async def _step(step: str, name: str) -> None:
    await workflow.execute_local_activity(step, name, start_to_close_timeout=timedelta(minutes=5))


class _Steps:
    def __init__(self, stack: Cluster, samples: dict[Kind, Json], load: Load) -> None:
        self._kube, self._samples, self._load = stack.kube, samples, load
        self.bound: dict[str, asyncio.Event] = {}

    @activity.defn
    async def queue(self, name: str) -> None:
        await self._kube.create(kinds.POD, self._copy(kinds.POD, name), {"dryRun": "All"})
        if kinds.SERVICE in self._samples:
            await self._kube.get(kinds.SERVICE, "default", name)
        await self._kube.create(kinds.POD_GROUP, self._copy(kinds.POD_GROUP, name))

    @activity.defn
    async def bind(self, name: str) -> None:
        async def create(pod: str) -> None:
            await self._kube.create(kinds.POD, self._copy(kinds.POD, pod))

        async def create_placed(pod: str) -> None:
            placed = self._copy(kinds.POD, pod)
            placed["spec"]["nodeName"] = _node_for(pod)
            deadline = {CREATE_BY: str(int(time.time()) + 60)}
            placed["metadata"]["labels"] = placed["metadata"]["labels"] | deadline
            await self._kube.create(kinds.POD, placed)

        async def bind(pod: str) -> None:
            binding = {"metadata": {"name": pod}, "target": {"name": _node_for(pod)}}
            await self._kube.request("POST", kinds.POD.path("default", pod, "binding"), binding)

        pods = [f"{name}-{number}" for number in range(self._load.size)]
        if kinds.SERVICE in self._samples:
            await self._kube.create(kinds.SERVICE, self._copy(kinds.SERVICE, name))
        if self._load.sweep or self._load.size == 1:
            await map_concurrently(create_placed, pods)
        else:
            await map_concurrently(create, pods)
            await self.monitor(name)
            await map_concurrently(bind, pods)
        self.bound[name].set()

    @activity.defn
    async def monitor(self, name: str) -> None:
        await self._kube.get(kinds.POD_GROUP, "default", name)

    @activity.defn
    async def finish(self, name: str) -> None:
        metadata = {"annotations": {"stored": "end"}, "managedFields": [{}]}
        await self._kube.patch(kinds.POD_GROUP, "default", name, {"metadata": metadata})

    def _copy(self, kind: Kind, name: str) -> Json:
        sample = self._samples[kind]
        kept = ("namespace", "labels", "annotations", "ownerReferences")
        metadata = {part: value for part, value in sample["metadata"].items() if part in kept}
        spec = {field: value for field, value in sample["spec"].items() if field != "nodeName"}
        return {"metadata": metadata | {"name": name}, "spec": spec}


def _node_for(pod: str) -> str:
    return f"idle-{hash(pod) % NODES}"


async def _samples(stack: Cluster, load: Load) -> dict[Kind, Json]:
    """What one real job of the row stores. A sweep's pods are all alike, so two will do."""
    name = f"sample{job_names(load)[0]}"
    watching = await stack.watch_bindings(2 if load.sweep else load.size)
    sweep = native_job(name, sweep={"count": 2, "maxParallel": 2})
    await stack.call("POST", "/jobs", sweep if load.sweep else native_job(name, load.size))
    names = {kinds.POD: min(await watching), kinds.POD_GROUP: name, kinds.SERVICE: name}
    found = {kind: await stack.kube.get(kind, "default", name) for kind, name in names.items()}
    return {kind: sample for kind, sample in found.items() if sample}


async def _run(stack: Cluster, samples: dict[Kind, Json], load: Load, whole_life: bool) -> Json:
    steps = _Steps(stack, samples, load)
    client = await Client.connect(stack.sandbox.temporal_host)
    task_queue = job_names(load)[0]

    async def run_one(name: str) -> None:
        bound = steps.bound[name] = asyncio.Event()
        handle = await client.start_workflow(
            Bare.run,
            args=[name, whole_life],
            id=name,
            task_queue=task_queue,
            request_eager_start=not whole_life,
        )
        await bound.wait()
        if whole_life:
            ended = {"status": {"phase": "Succeeded"}}
            await stack.kube.patch(kinds.POD, "default", f"{name}-0", ended, "status")
            await handle.signal(Bare.wake)
            await handle.result()

    async with Worker(
        client,
        task_queue=task_queue,
        workflows=[Bare],
        activities=[steps.queue, steps.bind, steps.monitor, steps.finish],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        await stack.settle()
        # Both other sides are timed through this watch, for which the API server encodes each pod.
        watching = await stack.watch_bindings(load.jobs * load.size)
        cpu, own, start = stack.cpu_seconds(), time.process_time(), time.perf_counter()
        await map_concurrently(run_one, job_names(load), 4 * CLIENTS)
        await watching
        return {
            "rate": load.jobs * load.size / (time.perf_counter() - start),
            "cpu": stack.cpu_since(cpu) | {"worker": time.process_time() - own},
        }


async def until_bound(loads: Mapping[str, Load], whole_life: bool = False) -> dict[str, Json]:
    """Pods bound a second, for each row that is a burst."""
    async with cluster(NODES) as stack:
        samples = {row: await _samples(stack, load) for row, load in loads.items() if load.burst}
        stack.sandbox.stop_component("muster")
        return {row: await _run(stack, samples[row], loads[row], whole_life) for row in samples}


async def to_the_end() -> Json:
    """One-pod jobs a second, through their whole life."""
    return (await until_bound({"life": Load(JOBS, 1)}, whole_life=True))["life"]
