"""The archive at size: queries over a million runs, and a replica's memory under a 1 GB log."""

import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import psutil
from sqlalchemy import Connection

from activities.archive.database import Database
from activities.archive.history import ArchiveEntry, HistoryFilter, add_entries, list_runs
from activities.archive.usage import DAY, UsageAccount, report_usage
from benchmarks.cluster import cluster, native_job, pod_template
from muster.models.history import ListedJob, UsageKey
from muster.models.status import Phase
from muster.values.base import Json
from orchestrator.sandbox import NodeSpec

_END = datetime(2026, 3, 31, 12, 30, tzinfo=UTC).timestamp()
_START = _END - 30 * DAY
_PAGES = {
    "user": HistoryFilter(user="user-7"),
    "queue-and-phase": HistoryFilter(queue="queue-1", phases=[Phase.FAILED]),
    "rare-phase": HistoryFilter(queue="queue-1", phases=[Phase.CANCELLED]),
    "label": HistoryFilter(labels=["trial=3"]),
    "tenant-since": HistoryFilter(namespace_uids=["team-2", "team-3"], since=_START + DAY),
    "search-without-a-match": HistoryFilter(search="nothing"),
}
_BATCH = 2_000
_LOG_BURSTS, _BURST_BYTES = 125, 8_000_000


async def queries() -> Json:
    """Milliseconds of CPU, on SQLite, for 50 users' runs in four queues over one month."""
    results: Json = {}
    rng = random.Random(1)
    with tempfile.TemporaryDirectory(prefix="muster-bench-") as folder:
        database, stored = Database(f"sqlite:///{folder}/archive.db"), 0
        for size in (100_000, 1_000_000):
            for first in range(stored, size, _BATCH):
                step = (_END - _START) / (size - stored)
                runs = range(first, first + _BATCH)
                entries = [_entry(n, _START + (n - stored) * step, rng) for n in runs]
                await database.write(add_entries, entries)
            stored = size
            work: dict[str, Callable[[Connection], object]] = {
                name: lambda connection, wanted=wanted: list_runs(connection, wanted, None, 100)
                for name, wanted in _PAGES.items()
            }
            work["usage"] = lambda connection: report_usage(connection, UsageKey.USER, _START, _END)
            results[str(size)] = {name: await database.read(_timed, w) for name, w in work.items()}
        database.close()
    return results


def _entry(number: int, finished: float, rng: random.Random) -> ArchiveEntry:
    user, run = rng.randrange(50), f"{rng.getrandbits(128):032x}"
    namespace = f"team-{user % 10}"
    status = ListedJob(
        name=f"job-{number}",
        namespace=namespace,
        uid=run,
        phase=Phase.FAILED if rng.random() < 0.1 else Phase.SUCCEEDED,
        finished_at=datetime.fromtimestamp(finished, UTC),
    )
    account = UsageAccount(namespace, namespace, f"queue-{number % 4}", f"user-{user}", "", "")
    labels = {"trial": str(number % 7)} if number % 5 == 0 else {}
    return ArchiveEntry(id=run, status=status, account=account, labels=labels)


def _timed(connection: Connection, work: Callable[[Connection], object]) -> float:
    spent = []
    for _ in range(9):
        before = time.thread_time()
        work(connection)
        spent.append((time.thread_time() - before) * 1000)
    return statistics.median(spent)


async def large_log() -> Json:
    """A pod prints 1 GB in lines of 500 bytes, and a client reads it once the pod has gone."""
    burst = f"yes {'x' * 499} | head -c {_BURST_BYTES}; sleep 0.6"
    script = f"for n in $(seq {_LOG_BURSTS}); do {burst}; done"
    task = {"name": "main", "template": pod_template(command=["sh", "-c", script])}
    async with cluster(real_nodes=[NodeSpec("node-0")]) as stack:
        replica, result = psutil.Process(stack.sandbox.component("muster").pid), {}

        async def run(job: Json) -> None:
            await stack.call("POST", "/jobs", job | {"ttlSecondsAfterFinished": 0})
            while "finishedAt" not in await stack.call("GET", f"/jobs/default/{job['name']}/wait"):
                pass

        await run(native_job("warm-up"))
        async with _measured(replica, result, "copying"):
            await run({"name": "talker", "tasks": [task]})
            while (await stack.call("GET", "/jobs"))["total"]:
                await asyncio.sleep(1)
        url = f"{stack.urls['muster']}/api/v1/jobs/default/talker/logs"
        async with _measured(replica, result, "reading"), stack.http.get(url) as reply:
            result["bytes"] = str(sum([len(data) async for data in reply.content.iter_any()]))
    return result


@asynccontextmanager
async def _measured(process: psutil.Process, result: Json, name: str) -> AsyncIterator[None]:
    sizes, cpu = [process.memory_info().rss], sum(process.cpu_times()[:2])

    async def sample() -> None:
        while True:
            sizes.append(process.memory_info().rss)
            await asyncio.sleep(0.05)

    sampler = asyncio.create_task(sample())
    yield
    sampler.cancel()
    spent = sum(process.cpu_times()[:2]) - cpu
    result[name] = {"added_mb": (max(sizes) - sizes[0]) / 1e6, "cpu_seconds": spent}
