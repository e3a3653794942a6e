"""How a replica bears a large cluster: its memory, a long pass, a restart and a burst of Events."""

import asyncio
import itertools
import os
import re
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import orjson

from benchmarks.cluster import CLIENTS, Cluster, cluster, native_job
from benchmarks.neighbours import neighbour
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.core.model.node_affinity import REQUIRED
from scheduler.kube import kinds
from scheduler.live.view import STANDBY_DELAY_SECONDS
from scheduler.records.pods import JOB_LABEL
from scheduler.records.record import GANG, JOB_SPEC, STATUS

_PASS_SECONDS = 8
_SLOW_PLUGIN = f"""
import time

class Slow:
    name = "slow"

    def attempt(self, cycle, turn):
        end = time.monotonic() + {_PASS_SECONDS}
        awaited = cycle.cache.jobs.get(turn.job.key.replace("/slow-", "/claim-"))
        while awaited not in (None, turn.job) and awaited.running and time.monotonic() < end:
            sum(range(100))
        return False
"""
"""The turn of `slow-N` is long, once `claim-N` has been granted."""
_HOST = "kubernetes.io/hostname"


async def _medians(runs: int, measure: Callable[[int], Awaitable[dict[str, float]]]) -> Json:
    return _medians_of([await measure(run) for run in range(runs)])


def _medians_of(each: list[dict[str, float]]) -> Json:
    return {name: statistics.median(run[name] for run in each) for name in each[0]} | {"runs": each}


async def foreign_pods(runs: int, pods: int = 10_000, nodes: int = 100) -> Json:
    """Peak resident kB for each pod, over that of a replica that does the same without them.

    The runs are replicas side by side. Each is an installation of its own, and so leads.
    """
    async with cluster(nodes) as stack:
        _stop(stack, "kube-scheduler", "kube-controller-manager", "muster")
        replicas = [f"replica-{run}" for run in range(runs)]
        for name in replicas:
            await stack.kube.create(kinds.NAMESPACE, {"metadata": {"name": name}})
        (without,) = await _started_peaks(stack, replicas[:1])
        (without_again,) = await _relisted_peaks(stack, replicas[:1])
        _stop(stack, replicas[0])

        async def create(number: int) -> None:
            await stack.kube.create(kinds.POD, neighbour(number, f"idle-{number % nodes}"))

        await map_concurrently(create, range(pods))
        sample = await stack.kube.get(kinds.POD, "default", "service-0-0")
        started = await _started_peaks(stack, replicas)
        relisted = await _relisted_peaks(stack, replicas)
        each = [
            {"startKB": (start - without) / pods, "relistKB": (relist - without_again) / pods}
            for start, relist in zip(started, relisted, strict=True)
        ]
        return {"podKB": len(orjson.dumps(sample)) / 1000} | _medians_of(each)


def _stop(stack: Cluster, *names: str) -> None:
    for name in names:
        stack.sandbox.stop_component(name)


async def _started_peaks(stack: Cluster, replicas: list[str]) -> list[float]:
    for name in replicas:
        with patch.dict(os.environ, MUSTER_SYSTEM_NAMESPACE=name, MUSTER_TASK_QUEUE=name):
            stack.serve(name, wait=False)
    return await _peaks(stack, replicas, after=STANDBY_DELAY_SECONDS + 1)


async def _relisted_peaks(stack: Cluster, replicas: list[str]) -> list[float]:
    stack.sandbox.stop_component("kube-apiserver", kill=True)
    stack.sandbox.start_component("kube-apiserver")
    return await _peaks(stack, replicas, after=1)


async def _peaks(stack: Cluster, replicas: list[str], after: float) -> list[float]:
    """In kB, a while after all follow every watch, and once their cores have caught up."""
    while not all(map(stack.is_ready, replicas)):
        stack.sandbox.check()
        await asyncio.sleep(0.5)
    await asyncio.sleep(after)
    await stack.settle()
    files = (Path(f"/proc/{stack.sandbox.component(name).pid}/status") for name in replicas)
    return [1.024 * int(re.findall(r"VmHWM:\s*(\d+)", file.read_text())[0]) for file in files]


async def long_pass(runs: int, nodes: int = 500) -> Json:
    """The longest wait for each answer, in seconds, while a plugin keeps a pass computing.

    That pass follows the one that makes a job an offer. `claim` is the time from the release of
    that job to the binding of its pod.
    """
    with TemporaryDirectory() as folder, patch.dict(os.environ, _install_slow_plugin(Path(folder))):
        async with cluster(nodes) as stack:
            watching = await stack.watch_bindings(nodes)
            await stack.call("POST", "/jobs", native_job("busy", nodes, "24"))
            await stack.call("POST", "/jobs", native_job("waiting", 2, "24"))
            await watching
            return await _medians(runs, partial(_waits_in_a_pass, stack))


async def _waits_in_a_pass(stack: Cluster, run: int) -> dict[str, float]:
    questions = {
        "queues": ("GET", "/queues", None),
        "nodes": ("GET", "/nodes", None),
        "why": ("GET", "/scheduling/reason/default/job/waiting", None),
        "dryrun": ("POST", "/scheduling/dryrun", native_job("tried", 8)),
    }
    claim, slow = f"claim-{run}", native_job(f"slow-{run}", cpu="100m")
    # The grant that meets this affinity is followed by another pass at once.
    beside = {"labelSelector": {"matchLabels": {JOB_LABEL: claim}}, "topologyKey": _HOST}
    slow["tasks"][0]["template"]["spec"]["affinity"] = {"podAffinity": {REQUIRED: [beside]}}
    await stack.call("POST", "/jobs", slow)
    await stack.call("POST", "/jobs", native_job(claim, cpu="100m", hold=True))
    await stack.settle()
    watching, longest = await stack.watch_bindings(2), dict.fromkeys(questions, 0.0)
    start = time.perf_counter()
    releasing = asyncio.create_task(stack.call("POST", f"/jobs/default/{claim}/release"))
    while not (await asyncio.wait([watching], timeout=0.2))[0]:
        for name, question in questions.items():
            asked = time.perf_counter()
            await stack.call(*question)
            longest[name] = max(longest[name], time.perf_counter() - asked)
    await releasing
    bound = {pod.partition("-")[0]: at - start for pod, at in watching.result().items()}
    return longest | {"claim": bound["claim"], "pass": bound["slow"]}


def _install_slow_plugin(folder: Path) -> dict[str, str]:
    (info := folder / "slow-1.dist-info").mkdir(parents=True)
    (folder / "slow.py").write_text(_SLOW_PLUGIN)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: slow\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[muster.plugins]\nslow = slow:Slow\n")
    return {"MUSTER_PLUGINS": "slow", "PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


async def restart(runs: int, waiting: int = 5000, nodes: int = 100) -> Json:
    """From starting a replica to a new job's binding, against one list of what it watches most."""
    async with cluster(nodes) as stack:
        _stop(stack, "kube-scheduler", "kube-controller-manager", "muster")
        serial = itertools.count()

        async def measure(run: int) -> dict[str, float]:
            await stack.settle()
            start = time.perf_counter()
            for kind in (kinds.POD_GROUP, kinds.POD, kinds.NODE):
                await stack.kube.list(kind)
            listed = time.perf_counter() - start
            watching, start = await stack.watch_bindings(1), time.perf_counter()
            stack.serve()
            ready = time.perf_counter() - start
            await stack.call("POST", "/jobs", native_job(f"after-{next(serial)}", cpu="100m"))
            bound = max((await watching).values()) - start
            stack.sandbox.stop_component("muster")
            return {"ratio": bound / listed, "list": listed, "ready": ready, "bound": bound}

        empty = await _medians(runs, measure)
        stack.serve()
        await _fill_and_queue(stack, waiting, nodes)
        crowded = await _medians(runs, measure)
        added = (crowded["bound"] - empty["bound"]) / crowded["list"]
        return crowded | {"boundWithNoBacklog": empty["bound"], "addedByBacklogInLists": added}


async def _fill_and_queue(stack: Cluster, waiting: int, nodes: int, shapes: int = 500) -> None:
    """The waiting jobs are copies of one's record, which saves the minutes that Temporal takes."""
    watching = await stack.watch_bindings(nodes)
    await stack.call("POST", "/jobs", native_job("busy", nodes, "24"))
    await watching
    await stack.call("POST", "/jobs", native_job("blocked-0", 2, "9010m"))
    model: Json = {}
    while b"InsufficientResources" not in orjson.dumps(model.get("status")):
        await asyncio.sleep(0.1)
        model = await stack.kube.get(kinds.POD_GROUP, "default", "blocked-0") or {}
    stack.sandbox.stop_component("muster")
    for field in ("uid", "resourceVersion"):
        del model["metadata"][field]

    async def copy(number: int) -> None:
        name, cpu = f"blocked-{number}", f"{9010 + number % shapes * 10}m"
        group = orjson.loads(orjson.dumps(model))
        metadata = group["metadata"]
        metadata["name"] = metadata["labels"]["muster.sh/job"] = name
        for part in (GANG, JOB_SPEC, STATUS):
            text = metadata["annotations"][part]
            metadata["annotations"][part] = text.replace("blocked-0", name).replace("9010m", cpu)
        await stack.kube.create(kinds.POD_GROUP, group)

    await map_concurrently(copy, range(1, waiting))


async def last_events(runs: int, jobs: int = 300) -> Json:
    """Waiting jobs are all cancelled, which ends them faster than running them would."""
    async with cluster() as stack:

        async def measure(run: int) -> dict[str, float]:
            names = [f"run{run}-{number}" for number in range(jobs)]
            await map_concurrently(
                lambda name: stack.call("POST", "/jobs", native_job(name)), names, CLIENTS
            )
            start = time.perf_counter()
            await map_concurrently(
                lambda name: stack.call("DELETE", f"/jobs/default/{name}"), names, CLIENTS
            )
            for name in names[-CLIENTS:]:
                await stack.call("GET", f"/jobs/default/{name}/wait")
            ended, missing = time.perf_counter(), set(names)
            while missing and time.perf_counter() < ended + 60:
                await asyncio.sleep(0.25)
                endings = {"fieldSelector": "reason=Cancelled"}
                events, _ = await stack.kube.list(kinds.EVENT, "default", endings)
                missing -= {event["involvedObject"]["name"] for event in events}
            lag = time.perf_counter() - ended
            return {"endingsPerSecond": jobs / (ended - start), "missing": len(missing), "lag": lag}

        return await _medians(runs, measure)
