"""Merges the logs of a job's containers, those that start later and later attempts included."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from activities.context import Context
from muster.errors import JobNotFound, Unavailable
from muster.models.status import JobStatus
from muster.models.wire import BadRequest
from muster.values.base import Json
from orchestrator.backend.jobs import Jobs
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import POD
from scheduler.records.pods import JobPod, container_statuses

_SCAN_SECONDS = 0.1
_STATUS_SECONDS = 20
_MAX_STREAMS = 256
_MAX_LINE_BYTES = 256 << 10
_READ_TRIES = 5


@dataclass(frozen=True)
class LogQuery:
    """Which of a job's logs to read, and how."""

    namespace: str
    name: str
    follow: bool = False
    pod: str | None = None
    container: str | None = None
    tail: int | None = None
    prefix: bool | None = None


class _Run(NamedTuple):
    """One run of one container."""

    pod: str
    uid: str
    container: str
    restart: int


async def open_logs(jobs: Jobs, context: Context, query: LogQuery) -> AsyncIterator[bytes]:
    """Raises what can be known before the first byte, while a status code can still say it."""
    status = await jobs.status(query.namespace, query.name)
    pods = await jobs.pods(query.namespace, query.name)
    if query.prefix is None:
        query = replace(query, prefix=not query.pod and status.pods.total != 1)
    if status.phase.final:
        query = replace(query, follow=False)
    names = [pod.name for pod in pods] + ([status.failure.pod] if status.failure else [])
    if query.pod and query.pod not in names and not query.follow:
        raise BadRequest(f"pod: the job has no pod {query.pod} now{_choices(names)}")
    containers = [name for pod in pods for name in _container_names(pod)]
    if query.container and containers and query.container not in containers and not query.follow:
        raise BadRequest(f"container: no pod has one named {query.container}{_choices(containers)}")
    return _JobLogs(jobs, context, query, status).stream()


class _JobLogs:
    def __init__(self, jobs: Jobs, context: Context, query: LogQuery, status: JobStatus) -> None:
        self._jobs = jobs
        self._kube = context.kube
        self._view = context.view
        self._query = query
        self._status = status
        self._scanned: dict[str, JobPod] = {}
        self._seen: set[_Run] = set()
        self._pods_read: set[str] = set()
        # Bounded, so a slow reader slows the kubelets down instead of filling this process.
        self._pieces: asyncio.Queue[bytes] = asyncio.Queue(16)
        self._streams = asyncio.Semaphore(_MAX_STREAMS)

    async def stream(self) -> AsyncIterator[bytes]:
        producer = asyncio.create_task(self._produce())
        try:
            while piece := await self._pieces.get():
                yield piece
            await producer
        finally:
            producer.cancel()

    async def _produce(self) -> None:
        try:
            if self._query.follow:
                await self._follow()
            else:
                for pod in self._changed_pods():
                    await self._read(pod, self._new_runs(pod), self._query.tail)
            await self._add_kept_tail()
            wanted = "/".join(filter(None, (self._query.pod, self._query.container)))
            if self._query.follow and wanted and not (self._seen or self._status.failure):
                await self._emit(b"", f"muster: the job ended and {wanted} never ran".encode())
        except Exception:
            await self._pieces.put(b"")
            raise
        await self._pieces.put(b"")

    async def _follow(self) -> None:
        async with asyncio.TaskGroup() as readers:
            ending = readers.create_task(self._wait_for_end())
            tail = self._query.tail
            while True:
                ended = ending.done()
                for pod in self._changed_pods():
                    if runs := self._new_runs(pod):
                        # What has ended is read in order, so an init container comes first.
                        live = [run for run in runs if _is_running(pod, run)]
                        past = [run for run in runs if run not in live]
                        readers.create_task(self._read_then_follow(pod, past, live, tail))
                if ended:
                    return
                tail = None  # Everything from a container that starts later is new.
                await asyncio.wait([ending], timeout=_SCAN_SECONDS)

    async def _wait_for_end(self) -> None:
        with suppress(JobNotFound):
            while not self._status.phase.final:
                try:
                    job = self._query.namespace, self._query.name
                    self._status = await self._jobs.wait(*job, _STATUS_SECONDS)
                except Unavailable:
                    await asyncio.sleep(1)

    def _changed_pods(self) -> list[JobPod]:
        """From the view alone: following asks many times a second."""
        key = f"{self._query.namespace}/{self._query.name}"
        record = self._view.jobs.get(key)
        before, self._scanned = self._scanned, dict(self._view.pods_of(key))
        chosen = [
            pod
            for name, pod in self._scanned.items()
            if pod is not before.get(name)
            and self._query.pod in (None, name)
            and (record is None or pod.group_uid == record.uid)
        ]
        return sorted(chosen, key=lambda pod: (pod.round, pod.slot, pod.name))

    def _new_runs(self, pod: JobPod) -> list[_Run]:
        wanted = (run for run in _runs(pod) if self._query.container in (None, run.container))
        runs = [run for run in wanted if run not in self._seen]
        self._seen.update(runs)
        return runs

    async def _read_then_follow(
        self, pod: JobPod, past: list[_Run], live: list[_Run], tail: int | None
    ) -> None:
        await self._read(pod, past, tail)
        async with asyncio.TaskGroup() as readers:
            for run in live:
                readers.create_task(self._read(pod, [run], tail))

    async def _read(self, pod: JobPod, runs: list[_Run], tail: int | None) -> None:
        for run in runs:
            label, unfinished = self._label(pod, run), b""
            async with self._streams:
                try:
                    async for chunk in self._chunks(pod, run, tail):
                        self._pods_read.add(pod.name)
                        text = unfinished + chunk
                        cut = len(text) if len(text) > _MAX_LINE_BYTES else _last_line_end(text)
                        unfinished = text[cut:]
                        await self._emit(label, text[:cut])
                except ApiError as error:
                    if error.code != 404:  # A pod that has gone has no log, and that is no fault.
                        notice = f"muster: cannot read the log of {run.pod}: {error}"
                        unfinished += b"\n" * bool(unfinished) + notice.encode()
            await self._emit(label, unfinished)

    async def _chunks(self, pod: JobPod, run: _Run, tail: int | None) -> AsyncIterator[bytes]:
        """Takes a broken stream up again where it left off."""
        path = POD.path(self._query.namespace, run.pod, "log")
        params: dict[str, str | int] = {"container": run.container}
        if _is_previous(pod, run):
            params["previous"] = "true"
        elif self._query.follow:
            params["follow"] = "true"
        if tail is not None:
            params["tailLines"] = tail
        sent = failures = 0
        while True:
            skip = sent if tail is None else 0
            try:
                async for chunk in self._kube.stream(
                    path, params, None if "follow" in params else 30
                ):
                    fresh, skip = chunk[skip:], max(0, skip - len(chunk))
                    if fresh:
                        sent, failures = sent + len(fresh), 0
                        yield fresh
                return
            except ApiError as error:
                failures += 1
                if not (error.transient and self._query.follow) or failures == _READ_TRIES:
                    raise
            if sent and tail is not None:
                params["tailLines"] = 0
            await asyncio.sleep(2 ** (failures - 1))

    async def _add_kept_tail(self) -> None:
        failure, query = self._status.failure, self._query
        if (
            failure
            and failure.pod not in self._pods_read
            and query.pod in (None, failure.pod)
            and query.container in (None, failure.container)
            and query.tail != 0
        ):
            lines = failure.log_tail.splitlines(keepends=True)[-(query.tail or 0) :]
            label = f"[{failure.pod}] " if query.prefix else ""
            await self._emit(label.encode(), "".join(lines).encode(errors="replace"))

    def _label(self, pod: JobPod, run: _Run) -> bytes:
        if not self._query.prefix:
            return b""
        several = len(_container_names(pod)) > 1 and not self._query.container
        return (f"[{run.pod}/{run.container}] " if several else f"[{run.pod}] ").encode()

    async def _emit(self, label: bytes, text: bytes) -> None:
        if text:
            lines = text.splitlines(keepends=True)
            ending = b"" if text.endswith((b"\n", b"\r")) else b"\n"
            await self._pieces.put(b"".join(label + line for line in lines) + ending)


def _last_line_end(text: bytes) -> int:
    """A carriage return ends a progress bar's line, unless a newline may be about to follow."""
    return max(text.rfind(b"\n"), text.rfind(b"\r", 0, len(text) - 1)) + 1


def _runs(pod: JobPod) -> Iterator[_Run]:
    """The runs whose logs a kubelet has: each container's latest, and the one before it."""
    for container in container_statuses(pod.raw):
        latest = _Run(pod.name, pod.uid, container["name"], container.get("restartCount", 0))
        started = container.get("state", {}).keys() & {"running", "terminated"}
        if started and latest.restart:
            yield latest._replace(restart=latest.restart - 1)
        if started or container.get("lastState"):
            yield latest


def _status_of(pod: JobPod, run: _Run) -> Json:
    return next(each for each in container_statuses(pod.raw) if each["name"] == run.container)


def _is_previous(pod: JobPod, run: _Run) -> bool:
    return bool(run.restart < _status_of(pod, run).get("restartCount", 0))


def _is_running(pod: JobPod, run: _Run) -> bool:
    return not _is_previous(pod, run) and "running" in _status_of(pod, run).get("state", {})


def _container_names(pod: JobPod) -> list[str]:
    spec = pod.raw["spec"]
    return [each["name"] for each in [*(spec.get("initContainers") or ()), *spec["containers"]]]


def _choices(names: list[str]) -> str:
    distinct = sorted(set(names))
    more = ", ..." if len(distinct) > 5 else ""
    return f"; there is {', '.join(distinct[:5])}{more}" if distinct else ""
