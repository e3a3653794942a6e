"""Activities that look: at a job's pods, at a pod's log, and at the jobs that it waits for."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from temporalio import activity

from activities.archive.health import ArchiveUnavailable
from activities.context import Context, reported
from activities.payloads import (
    Dependencies,
    Dependency,
    DependencyInput,
    LogInput,
    MonitorInput,
    PodObservation,
    Report,
    Seen,
)
from activities.pods.bad_nodes import add_node_news
from activities.pods.observations import observe
from activities.pods.stop import list_pods
from muster.models.status import JobStatus, Phase
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.live.resumption import resumption_of
from scheduler.live.view import ClusterView
from scheduler.live.waker import MISSING
from scheduler.protocol import Fate
from scheduler.records.allocation import numbers_by_task, slots_of
from scheduler.records.pods import JOB_LABEL, JobPod
from scheduler.records.record import Edit, JobRecord

_VIEW_PATIENCE_SECONDS = _ARCHIVE_PATIENCE_SECONDS = 2.0
_LARGEST_RESULT_BYTES = 200_000
LOG_TAIL_LINES, LOG_TAIL_BYTES = 40, 4096
_GONE = PodObservation(fate=Fate.EVICTED, alive=False, problem="it was deleted", disrupted=True)
"""With no word of how it went, it gets the benefit of the doubt."""


class Monitoring:
    """The activities that store a job's status, and read its pods, logs and dependencies."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @activity.defn(name="monitor")
    async def monitor(self, watched: MonitorInput) -> Seen:
        """Return the scheduler's orders, and the pods that differ from what the workflow knows."""
        record = await self._context.read(watched.ticket)
        allocation = record.allocation
        pods = await self._pods(record, watched)
        live = [pod for pod in pods.values() if pod.alive or pod.deleting]
        nodes = {pod.place.node for pod in live if pod.place}
        nodes.update(place.node for place in allocation.active.values())
        dead = {node for node in nodes if not node_is_ready(self._context.view, node)}
        seen = Seen(
            lingering=sum(_lingers(pod, dead) for pod in live),
            dead_nodes=sorted(dead)[:16],
            active=numbers_by_task(allocation.active),
            draining=numbers_by_task(allocation.draining),
            offered=bool(allocation.offered),
            stopping=allocation.stopping or record.request.round != watched.round,
            order=allocation.order,
            deleted=record.deleting,
        )
        for name, known in watched.pods.items():
            observation = observe(pods[name]) if name in pods else self._vanished(record, name)
            if observation.without_message() == known:
                continue
            if seen.size > _LARGEST_RESULT_BYTES:
                seen.more = True
                break
            seen.size += len(name) + len(observation.model_dump_json().encode())
            seen.changes[name] = observation
        seen.unsaved = self._context.archive.unsaved.first_of(record.uid, watched.round)
        await add_node_news(seen, self._context.view, record, pods)
        return seen

    @activity.defn(name="report")
    async def report(self, report: Report) -> None:
        """Store the job's status and demand, and give back the slots that it has done with."""

        def change(record: JobRecord) -> Edit:
            edit = reported(record, report)
            if report.release and record.request.round == report.request.round:
                slots = slots_of(report.release)
                edit.allocation = record.allocation.released(slots, report.pods_version)
            return edit

        await self._context.update(report.ticket, change)

    @activity.defn(name="read_log_tail")
    async def read_log_tail(self, wanted: LogInput) -> str:
        """Best effort: a dead node must not keep a job from failing."""
        path = kinds.POD.path(wanted.ticket.key.split("/")[0], wanted.pod, "log")
        params: dict[str, str | int] = {"tailLines": LOG_TAIL_LINES}
        if wanted.container:
            params["container"] = wanted.container
        tail = b""
        if not await self._is_member(wanted):
            return ""
        for run in ({}, {"previous": "true"}):  # A restarted container may have said nothing yet.
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(5):
                    async for chunk in self._context.kube.stream(path, {**params, **run}):
                        tail = (tail + chunk)[-LOG_TAIL_BYTES:]
            if tail:
                break
        return tail.decode(errors="replace")

    @activity.defn(name="read_dependencies")
    async def read_dependencies(self, wanted: DependencyInput) -> Dependencies:
        await self._context.read(wanted.ticket)
        found = await map_concurrently(self._dependency, wanted.jobs)
        jobs = dict(zip(wanted.jobs, found, strict=True))
        unfinished = [key for key, job in jobs.items() if not (job.phase and job.phase.final)]
        cycle = _deadlock(self._context.view, wanted.ticket.key, unfinished)
        return Dependencies(jobs=jobs, cycle=cycle)

    async def _dependency(self, key: str) -> Dependency:
        """While the archive is down an expired job is missing. The leader says when it is back."""
        if record := await self._context.store.inspect(key):
            return self._as_dependency(key, record.status, record.progress)
        namespace, _, name = key.partition("/")
        with suppress(ArchiveUnavailable, TimeoutError):
            async with asyncio.timeout(_ARCHIVE_PATIENCE_SECONDS):
                if run := await self._context.archive.find(namespace, name):
                    return self._as_dependency(key, run.status, run.status.phase)
        return Dependency(progress=MISSING)

    def _as_dependency(self, key: str, status: JobStatus, progress: str) -> Dependency:
        resumable = status.sweep and status.phase in (Phase.FAILED, Phase.CANCELLED)
        return Dependency(
            progress=progress,
            uid=(status.uid or "")[:8],
            phase=status.phase,
            started=status.started_at is not None,
            exit_code=status.failure.exit_code if status.failure else None,
            resumption=resumption_of(self._context.view, key) if resumable else None,
        )

    def _vanished(self, record: JobRecord, name: str) -> PodObservation:
        """A policy may ask how a deleted pod went, and most are gone within a moment."""
        if (last := self._context.view.vanished.get((record.uid, name))) is None:
            return _GONE
        problem = last.problem if last.fate is Fate.EVICTED else _GONE.problem
        return observe(replace(last, fate=Fate.EVICTED, alive=False, problem=problem))

    async def _is_member(self, wanted: LogInput) -> bool:
        """Any Temporal client can ask for a log, and must not get that of just any pod."""
        if wanted.pod in self._context.view.pods_of(wanted.ticket.key):
            return True
        namespace, _, job = wanted.ticket.key.partition("/")
        with suppress(ApiError):
            pod = await self._context.kube.get(kinds.POD, namespace, wanted.pod)
            return bool(pod and (pod["metadata"].get("labels") or {}).get(JOB_LABEL) == job)
        return False

    async def _pods(self, record: JobRecord, watched: MonitorInput) -> dict[str, JobPod]:
        """A pod is left out only if the cache saw it go, or if a fresh list lacks it."""
        view = self._context.view
        watch = view.watches[kinds.POD]
        if (
            not watched.thorough
            and watch.connected
            and await watch.reach(watched.pods_version, _VIEW_PATIENCE_SECONDS)
        ):
            known = view.pods_of(record.key)
            # A sweep keeps thousands of ended pods, which a plain look must not pay for.
            by_name = watched.pods and all(name in known for name in watched.pods)
            named = [known[name] for name in watched.pods] if by_name else known.values()
            pods = [*named, *view.live_pods_of(record.key).values()]
        else:
            pods = await list_pods(self._context.kube, record)
        return {p.unique_name: p for p in pods if record.owns(p) and p.round <= watched.round}


def node_is_ready(view: ClusterView, name: str) -> bool:
    node = view.objects[kinds.NODE].get(f"/{name}")
    conditions = (node or {}).get("status", {}).get("conditions") or ()
    return bool(node) and all(c["status"] == "True" for c in conditions if c["type"] == "Ready")


def _lingers(pod: JobPod, dead_nodes: set[str]) -> bool:
    stuck = pod.raw["metadata"].get("finalizers") or (pod.place and pod.place.node in dead_nodes)
    return (pod.alive and (pod.place is not None or not pod.deleting)) or not stuck


def _deadlock(view: ClusterView, job: str, awaited: list[str]) -> list[str]:
    """Return the jobs that `job` waits on, if all of them wait too and one of them waits on it."""
    reached: dict[str, None] = {}
    frontier = list(awaited)
    while frontier:
        if (key := frontier.pop()) in reached:
            continue
        reached[key] = None
        if key == job:
            continue
        record = view.jobs.get(key)
        if record is None or not (record.finished or record.request.awaits):
            return []
        if not record.finished:
            frontier += record.request.awaits
    waiting = [key for key in reached if key != job and not view.jobs[key].finished]
    return [job, *waiting[:20]] if job in reached else []
