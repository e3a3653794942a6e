"""Writes finished jobs, and what pods have held, to the archive, many in one transaction."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from cachetools import LRUCache
from sqlalchemy import Connection

from activities.archive.history import ArchiveEntry, add_entries, known_jobs
from activities.archive.identity import archive_id, identify
from activities.archive.shared_gpus import SharedGpus, is_gpu
from activities.archive.usage import PREEMPTED, PodUse, UsageAccount, charge_pods
from activities.context import Context
from activities.podgroups.specs import read_spec
from activities.pods.observations import observe
from muster.errors import Unavailable
from orchestrator.backend.archiving import RecordKeeper, held_by
from orchestrator.telemetry import metrics
from scheduler.concurrency import map_concurrently, run_together
from scheduler.core.model.resources import GPU
from scheduler.live.view import Observer
from scheduler.live.waker import Waker
from scheduler.protocol import EVICTION_REASONS, Fate
from scheduler.records.pods import JobPod, container_statuses
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_CHARGE_SECONDS = 60.0
_CATCH_UP_SECONDS = 5.0
_READERS_PATIENCE_SECONDS = 3.0
_TEMPORAL_PATIENCE_SECONDS = 86400
"""How long an entry waits for a spec that only the job's workflow has."""
_JOBS_AT_ONCE, _PODS_AT_ONCE = 200, 2000
_MOST_UNSTORED_PODS = 200_000
_PREEMPTORS = (*EVICTION_REASONS, "PreemptionBy")
"""How a pod's problem begins when Volcano or kube-scheduler has evicted it."""


class Archiver(Observer):
    """The leader's loop that fills the archive's database. It does nothing on other replicas."""

    def __init__(self, context: Context, keeper: RecordKeeper) -> None:
        self._context = context
        self._view = context.view
        self._database = context.archive.database
        self._keeper = keeper
        self._jobs: dict[str, JobRecord] = {}
        self._vanished: dict[str, JobRecord] = {}
        self._pods: dict[str, tuple[JobRecord, PodUse]] = {}
        self._owners: dict[str, JobRecord] = {}
        """By the UID of each pod that holds room. A pod can outlast its job's record."""
        self._preempted: set[str] = set()
        self._accounts = LRUCache[tuple[str, str | None], UsageAccount](20_000)
        self._shared_gpus = SharedGpus()
        self._flushing = asyncio.Lock()
        self._hurry = asyncio.Event()

    async def lead(self, waker: Waker) -> None:
        self._view.observers.append(self)
        try:
            for record in self._view.jobs.values():
                self.job_changed(None, record)
                for pod in self._view.pods_of(record.key).values():
                    self.pod_replaced(None, pod)
            await run_together([self._keep_storing(), self._keep_catching_up(waker)])
        finally:
            self._view.observers.remove(self)
            with suppress(Unavailable, TimeoutError):
                await asyncio.wait_for(self._flush(), _READERS_PATIENCE_SECONDS)
            for held in (self._jobs, self._pods, self._owners, self._preempted, self._keeper.kept):
                held.clear()
            self._shared_gpus = SharedGpus()
            metrics.ARCHIVE_BACKLOG.set(0)

    async def catch_up(self, *, charge: bool = False) -> None:
        """For a reader, who expects what has just happened to be there."""
        if charge:
            self._charge_running()
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_READERS_PATIENCE_SECONDS):
                await self._flush()

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if old and not (new and archive_id(new) == archive_id(old)):
            self._jobs.pop(job := archive_id(old), None)
            if job not in self._keeper.kept:
                self._vanished[job] = old
                self._hurry.set()
            self._keeper.kept.discard(job)
        if new is None or new.fault:
            return
        if new.finished and archive_id(new) not in self._keeper.kept:
            self._jobs[archive_id(new)] = new
            if new.results.pages:  # They go at once if someone deletes the PodGroup.
                self._hurry.set()
        allocation = new.allocation
        ordered = not old or allocation.number > old.allocation.number
        if ordered and allocation.order and allocation.order.reason in EVICTION_REASONS:
            for pod in self._view.live_pods_of(new.key).values():
                if pod.place and pod.slot in allocation.draining:
                    self._preempted.add(pod.uid)
                    self._note(pod)

    def pod_replaced(self, old: JobPod | None, new: JobPod | None) -> None:
        if old and old.alive and not (new and new.uid == old.uid):
            self._note(old, gone=True)
        if new and not (old and _facts(old) == _facts(new)):
            self._note(new)

    def _note(self, pod: JobPod, gone: bool = False) -> None:
        record = self._view.jobs.get(pod.job)
        record = record if record and record.owns(pod) else self._owners.get(pod.uid)
        if record is None or pod.place is None:
            return
        now, ended = time.time(), gone or not pod.alive
        if pod.fate is Fate.EVICTED and pod.problem.startswith(_PREEMPTORS):
            self._preempted.add(pod.uid)
        state = {Fate.EVICTED: "Stopped", Fate.REJECTED: "Failed"}.get(pod.fate, pod.fate.value)
        if pod.uid in self._preempted and pod.fate is not Fate.SUCCEEDED:
            state = PREEMPTED
        earlier = self._pods.get(pod.uid)
        start = (pod.raw.get("status") or {}).get("startTime")
        use = PodUse(
            identity=identify(pod, record),
            node=pod.place.node,
            state="Stopped" if gone and state in (Fate.PENDING, Fate.RUNNING) else state,
            exit_code=next(iter((observe(pod).exit_codes or {}).values()), None) if ended else None,
            started=earlier[1].started if earlier else _moment(start, now),
            until=now if pod.alive else _moment(_last_exit(pod) or start, now),
            ended=ended,
            holds=_holds(pod),
        )
        if pod.place.devices:
            use = self._shared_gpus.charged(use, pod.place.devices)
        if earlier or len(self._pods) < _MOST_UNSTORED_PODS:
            self._pods[pod.uid] = record, use
        self._owners[pod.uid] = record
        if ended:
            del self._owners[pod.uid]
            self._preempted.discard(pod.uid)

    def _charge_running(self) -> None:
        for key in self._view.jobs_with_live_pods() if self._owners else ():
            for pod in self._view.live_pods_of(key).values():
                self._note(pod)

    async def _keep_storing(self) -> None:
        charged = time.monotonic()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), _PERIOD_SECONDS)
            self._hurry.clear()
            if time.monotonic() > charged + _CHARGE_SECONDS:
                charged = time.monotonic()
                self._charge_running()
            try:
                await self._flush()
            except Unavailable as error:
                log.debug("cannot archive yet: %s", error)
            metrics.ARCHIVE_BACKLOG.set(len(self._jobs) + len(self._vanished))

    async def _keep_catching_up(self, waker: Waker) -> None:
        while True:
            with suppress(Unavailable):
                if not self._database.health.problem:
                    await self._keeper.outbox.drain(self._keeper.store)
                    await self._wake_dependents(waker)
            await asyncio.sleep(_CATCH_UP_SECONDS)

    async def _wake_dependents(self, waker: Waker) -> None:
        """They may have looked for a job that has expired while the archive was down."""
        for key in [key for key in waker.dependents if key not in self._view.jobs]:
            namespace, _, name = key.partition("/")
            if await self._context.archive.find(namespace, name):
                for dependent in list(waker.dependents.get(key, ())):
                    waker.pod_changed(dependent, True)

    async def _flush(self) -> None:
        async with self._flushing:
            for job, record in list(self._vanished.items()):
                await self._keeper.keep(record)
                del self._vanished[job]
            jobs, pods = list(self._jobs), list(self._pods)
            while (jobs or pods) and not self._database.health.problem:
                some_pods, pods = pods[:_PODS_AT_ONCE], pods[_PODS_AT_ONCE:]
                taken = 0 if pods else _JOBS_AT_ONCE  # A job's entry names its pods' nodes.
                some_jobs, jobs = jobs[:taken], jobs[taken:]
                await self._store(some_jobs, {uid: self._pods[uid] for uid in some_pods})

    async def _store(self, jobs: list[str], pods: dict[str, tuple[JobRecord, PodUse]]) -> None:
        done = await self._database.read(known_jobs, jobs) if jobs else set()
        records = [self._jobs[job] for job in jobs if job in self._jobs and job not in done]
        entries = [e for e in await map_concurrently(self._entry, records, limit=8) if e]
        uses = [(archive_id(r), await self._account(r), use) for r, use in pods.values()]
        await self._database.write(_store_both, uses, entries)
        for job in done | {entry.id for entry in entries}:
            if self._jobs.pop(job, None):
                self._keeper.kept.add(job)
        for uid, stored in pods.items():
            if self._pods.get(uid) is stored:
                del self._pods[uid]

    async def _entry(self, record: JobRecord) -> ArchiveEntry | None:
        """One job's trouble keeps no other out of the archive."""
        ended = record.status.finished_at
        overdue = not ended or time.time() > ended.timestamp() + _TEMPORAL_PATIENCE_SECONDS
        try:
            return await self._keeper.entry(record, last_chance=overdue)
        except Unavailable as error:
            log.debug("cannot archive %s yet: %s", record.key, error)
            return None

    async def _account(self, record: JobRecord) -> UsageAccount:
        key = archive_id(record), record.status.queue
        if key not in self._accounts:
            spec = None
            with suppress(Unavailable):
                spec = await read_spec(self._context.kube, record)
            self._accounts[key] = self._keeper.account(record, spec)
        return self._accounts[key]


def _store_both(
    connection: Connection,
    uses: Sequence[tuple[str, UsageAccount, PodUse]],
    entries: Sequence[ArchiveEntry],
) -> None:
    charge_pods(connection, uses)
    add_entries(connection, entries)


def _facts(pod: JobPod) -> tuple[object, ...]:
    return pod.uid, pod.place, pod.fate, pod.alive


def _holds(pod: JobPod) -> dict[str, float]:
    amounts = held_by(pod.raw)
    whole = sum(n for name, n in amounts.items() if name.endswith("/gpu") and name != GPU)
    whole += sum(is_gpu(use) and not use.shared for use in pod.place.devices) if pod.place else 0
    return {
        "cpu": amounts.get("cpu", 0) / 1000,
        "memory": amounts.get("memory", 0) / 2**30,
        "gpu": whole + amounts.get(GPU, 0) / 1000,
    }


def _last_exit(pod: JobPod) -> str | None:
    ends = (each.get("state", {}).get("terminated", {}) for each in container_statuses(pod.raw))
    return max((end["finishedAt"] for end in ends if end.get("finishedAt")), default=None)


def _moment(stamp: str | None, now: float) -> float:
    """Kubernetes rounds times down to seconds, so one that is that fresh is taken for now."""
    return min(datetime.fromisoformat(stamp).timestamp() + 1, now) if stamp else now
