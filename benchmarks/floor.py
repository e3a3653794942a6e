"""What the machine allows: a job's requests and Temporal's events, with none of Muster's code.

A bare workflow sends, from its local activities, copies of what one real job stored. Nothing is
checked, watched, scheduled or run, so the rate estimates the most that tuning could reach.
"""

import asyncio
import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.binding import NODES, PODS
from benchmarks.cluster import CLIENTS, Cluster, cluster, native_job
from benchmarks.lifecycle import JOBS
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.kube.kinds import Kind


@workflow.defn
class Bare:
    def __init__(self) -> None:
        self._woken = False

    @workflow.run
    async def run(self, name: str, to_the_end: bool) -> None:
        for step in ("queue", "admit_gang", "bind"):
            await _step(step, name)
        await workflow.wait_condition(lambda: self._woken, timeout=600)
        if to_the_end:
            await _step("monitor", name)
            await _step("finish", name)

    @workflow.signal
    def wake(self) -> None:
        self._woken = True


async def _step(step: str, name: str) -> None:
    await workflow.execute_local_activity(step, name, start_to_close_timeout=timedelta(minutes=1))


class _Steps:
    def __init__(self, stack: Cluster, samples: dict[Kind, Json], size: int) -> None:
        self._kube, self._samples, self._size = stack.kube, samples, size
        self.bound: dict[str, asyncio.Event] = {}

    @activity.defn
    async def queue(self, name: str) -> None:
        await self._kube.create(kinds.POD, self._copy(kinds.POD, name), {"dryRun": "All"})
        await self._kube.create(kinds.POD_GROUP, self._copy(kinds.POD_GROUP, name))
        await self._store(name, "offer")

    @activity.defn
    async def admit_gang(self, name: str) -> None:
        await self._store(name, "claim")

    @activity.defn
    async def bind(self, name: str) -> None:
        async def create(pod: str) -> None:
            await self._kube.create(kinds.POD, self._copy(kinds.POD, pod))

        async def bind(pod: str) -> None:
            binding = {"metadata": {"name": pod}, "target": {"name": f"idle-{hash(pod) % NODES}"}}
            await self._kube.request("POST", kinds.POD.path("default", pod, "binding"), binding)

        pods = [f"{name}-{number}" for number in range(self._size)]
        if kinds.SERVICE in self._samples:
            await self._kube.create(kinds.SERVICE, self._copy(kinds.SERVICE, name))
        await map_concurrently(create, pods)
        await self.monitor(name)
        await map_concurrently(bind, pods)
        self.bound[name].set()

    @activity.defn
    async def monitor(self, name: str) -> None:
        await self._kube.get(kinds.POD_GROUP, "default", name)

    @activity.defn
    async def finish(self, name: str) -> None:
        await self._store(name, "end")

    def _copy(self, kind: Kind, name: str) -> Json:
        sample = self._samples[kind]
        kept = ("namespace", "labels", "annotations", "ownerReferences")
        metadata = {part: value for part, value in sample["metadata"].items() if part in kept}
        spec = {field: value for field, value in sample["spec"].items() if field != "nodeName"}
        return {"metadata": metadata | {"name": name}, "spec": spec}

    async def _store(self, name: str, what: str) -> None:
        metadata = {"annotations": {"stored": what}, "managedFields": [{}]}
        await self._kube.patch(kinds.POD_GROUP, "default", name, {"metadata": metadata})


async def _samples(stack: Cluster, size: int) -> dict[Kind, Json]:
    watching = await stack.watch_bindings(size)
    await stack.call("POST", "/jobs", native_job("sample", size))
    await watching
    stack.sandbox.stop_component("muster")
    names = {kinds.POD: "sample-main-0", kinds.POD_GROUP: "sample", kinds.SERVICE: "sample"}
    found = {kind: await stack.kube.get(kind, "default", name) for kind, name in names.items()}
    return {kind: sample for kind, sample in found.items() if sample}


async def measure(size: int, to_the_end: bool) -> Json:
    """Jobs a second through their whole life if `to_the_end`, and otherwise pods bound a second."""
    async with cluster(NODES) as stack:
        steps = _Steps(stack, await _samples(stack, size), size)
        client = await Client.connect(stack.sandbox.temporal_host)

        async def run_one(name: str) -> None:
            bound = steps.bound[name] = asyncio.Event()
            handle = await client.start_workflow(
                Bare.run,
                args=[name, to_the_end],
                id=name,
                task_queue="bare",
                request_eager_start=not to_the_end,
            )
            await bound.wait()
            if to_the_end:
                ended = {"status": {"phase": "Succeeded"}}
                await stack.kube.patch(kinds.POD, "default", f"{name}-0", ended, "status")
                await handle.signal(Bare.wake)
                await handle.result()

        async with Worker(
            client,
            task_queue="bare",
            workflows=[Bare],
            activities=[steps.queue, steps.admit_gang, steps.bind, steps.monitor, steps.finish],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ):
            names = [f"j{number}" for number in range(JOBS if to_the_end else PODS // size)]
            cpu, own, start = stack.cpu_seconds(), time.process_time(), time.perf_counter()
            await map_concurrently(run_one, names, 4 * CLIENTS)
            return {
                "rate": len(names) * size / (time.perf_counter() - start),
                "cpu": stack.cpu_since(cpu) | {"worker": time.process_time() - own},
            }
