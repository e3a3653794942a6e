"""Whole lifecycles with real processes: one-pod jobs, a second replica, and a long sweep."""

import asyncio
import time

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.cluster import CLIENTS, Cluster, cluster, native_job
from muster.values.base import Json
from orchestrator.sandbox import NodeSpec
from scheduler.concurrency import map_concurrently

JOBS, ELEMENTS = 300, 10_000
_NODES = [NodeSpec(f"node-{number}", cpu="64") for number in range(3)]


@workflow.defn
class Empty:
    @workflow.run
    async def run(self, job: Json) -> None:
        """The least that Temporal can be asked to do."""


async def _run_all(stack: Cluster, client: Client, kind: str, task_queue: str) -> Json:
    """Start the workflows, and wait for every result."""

    async def run_one(name: str) -> None:
        await client.execute_workflow(kind, native_job(name), id=name, task_queue=task_queue)

    await run_one("warm-up")
    cpu, start = stack.cpu_seconds(), time.perf_counter()
    await map_concurrently(run_one, [f"j{number}" for number in range(JOBS)], 4 * CLIENTS)
    return {"rate": JOBS / (time.perf_counter() - start), "cpu": stack.cpu_since(cpu)}


async def one_pod_jobs(ours: bool, replicas: int = 1) -> Json:
    async with cluster(real_nodes=_NODES) as stack:
        for number in range(1, replicas):
            stack.serve(f"muster-{number}")
            await stack.settle()
        client = await Client.connect(stack.sandbox.temporal_host)
        if not ours:
            runner = UnsandboxedWorkflowRunner()
            async with Worker(client, task_queue="e", workflows=[Empty], workflow_runner=runner):
                return await _run_all(stack, client, "Empty", "e")
        result = await _run_all(stack, client, "BatchJob", "muster")
        histories = await asyncio.gather(
            *(client.get_workflow_handle(f"j{number}").fetch_history() for number in range(JOBS))
        )
        events = [event for history in histories for event in history.events]
        workers = [e.workflow_task_completed_event_attributes.identity for e in events]
        tasks = sorted(workers.count(worker) for worker in set(workers) if worker)
        size = sum(event.ByteSize() for event in events)
        return result | {
            "events": len(events) / JOBS,
            "bytes": size / JOBS,
            "tasksByReplica": tasks,
        }


async def long_sweep() -> Json:
    async with cluster(real_nodes=_NODES) as stack:
        client = await Client.connect(stack.sandbox.temporal_host)
        start = time.perf_counter()
        job = native_job("sweep", sweep={"count": ELEMENTS, "maxParallel": 128})
        handle = await client.start_workflow("BatchJob", job, id="sweep", task_queue="muster")
        status = await handle.result()
        seconds, runs, run_id = time.perf_counter() - start, [], handle.result_run_id
        while run_id:
            events = (
                await client.get_workflow_handle("sweep", run_id=run_id).fetch_history()
            ).events
            runs.append((len(events), sum(event.ByteSize() for event in events)))
            run_id = events[
                -1
            ].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        return {
            "succeeded": status["pods"]["succeeded"],
            "seconds": seconds,
            "runs": len(runs),
            "mostEvents": max(events for events, _ in runs),
            "mostBytes": max(size for _, size in runs),
        }
