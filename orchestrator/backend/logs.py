"""Merges the logs of a job's containers, those that start later and later attempts included."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from activities.context import Context
from activities.monitoring import LOG_TAIL_BYTES, LOG_TAIL_LINES
from muster.errors import JobNotFound, Unavailable
from muster.models.status import JobStatus
from muster.models.wire import BadRequest, LogPosition, LogProgress
from muster.values.base import Json
from orchestrator.backend.jobs import Jobs
from orchestrator.backend.log_cursor import LogCursor
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import POD
from scheduler.records.pods import JobPod, container_statuses

_SCAN_SECONDS = 0.1
_STATUS_SECONDS = 20
_MAX_STREAMS = 256
_HEARTBEAT_SECONDS = 5
_SILENCE_SECONDS = 20
"""After this a kubelet's stream is opened again, for a dead one is silent too."""
_STATUS_LAG_SECONDS = 3
_TRIES_BEFORE_NOTICE = 4
_LONGEST_PAUSE_SECONDS = 10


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
    progress: LogProgress = field(default_factory=LogProgress)


class LogPiece(NamedTuple):
    """Whole lines, or none as a sign of life, with what a reader needs to go on after them."""

    text: bytes = b""
    positions: dict[str, LogPosition] | None = None
    uid: str | None = None


class _Run(NamedTuple):
    """One run of one container."""

    pod: str
    uid: str
    container: str
    restart: int

    @property
    def key(self) -> str:
        return f"{self.pod}/{self.uid[:8]}/{self.container}/{self.restart}"


async def open_logs(jobs: Jobs, context: Context, query: LogQuery) -> AsyncIterator[LogPiece]:
    """Raises what can be known before the first byte, while a status code can still say it."""
    status = await jobs.status(query.namespace, query.name)
    if query.progress.uid not in (None, status.uid):
        raise JobNotFound(f"job {query.namespace}/{query.name} has ended, and its name runs again")
    pods = await jobs.pods(query.namespace, query.name)
    if query.prefix is None:
        query = replace(query, prefix=not query.pod and status.pods.total != 1)
    complete = not query.progress.uid and (status.phase.final or not query.follow)
    names = [pod.name for pod in pods] + ([status.failure.pod] if status.failure else [])
    if query.pod and query.pod not in names and complete:
        raise BadRequest(f"pod: the job has no pod {query.pod} now{_choices(names)}")
    containers = [name for pod in pods for name in _container_names(pod)]
    if query.container and containers and query.container not in containers and complete:
        raise BadRequest(f"container: no pod has one named {query.container}{_choices(containers)}")
    return _JobLogs(jobs, context, query, status).stream()


class _JobLogs:
    def __init__(self, jobs: Jobs, context: Context, query: LogQuery, status: JobStatus) -> None:
        self._jobs = jobs
        self._kube = context.kube
        self._view = context.view
        self._query = query
        self._key = f"{query.namespace}/{query.name}"
        self._status = status
        self._scanned: dict[str, JobPod] = {}
        self._seen: set[_Run] = set()
        self._pods_read = {key.partition("/")[0] for key in query.progress.positions}
        self._ended = asyncio.Event()
        # Bounded, so a slow reader slows the kubelets down instead of filling this process.
        self._pieces: asyncio.Queue[LogPiece | None] = asyncio.Queue(16)
        self._streams = asyncio.Semaphore(_MAX_STREAMS)

    async def stream(self) -> AsyncIterator[LogPiece]:
        producer = asyncio.create_task(self._produce())
        try:
            piece: LogPiece | None = LogPiece(uid=self._status.uid)
            while piece is not None:
                yield piece
                piece = LogPiece()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_HEARTBEAT_SECONDS):
                        piece = await self._pieces.get()
            await producer
        finally:
            producer.cancel()

    async def _produce(self) -> None:
        try:
            if self._query.follow and not self._status.phase.final:
                await self._follow()
            else:
                self._ended.set()
                for pod in self._changed_pods():
                    await self._read(pod, self._new_runs(pod), self._query.tail)
            await self._add_kept_tail()
            wanted = "/".join(filter(None, (self._query.pod, self._query.container)))
            ran = self._seen or self._pods_read or self._status.failure
            if self._query.follow and wanted and not ran:
                await self._emit(b"", f"muster: the job ended and {wanted} never ran".encode())
        except Exception:
            await self._pieces.put(None)
            raise
        await self._pieces.put(None)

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
                    status = await self._jobs.wait(*job, _STATUS_SECONDS)
                except Unavailable:
                    await asyncio.sleep(1)
                    continue
                if status.uid != self._status.uid:
                    break
                self._status = status
        self._ended.set()

    def _changed_pods(self) -> list[JobPod]:
        """From the view alone: following asks many times a second."""
        before, self._scanned = self._scanned, dict(self._view.pods_of(self._key))
        chosen = [
            pod
            for name, pod in self._scanned.items()
            if pod is not before.get(name)
            and self._query.pod in (None, name)
            and (pod.adopted or pod.group_uid == self._status.uid)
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
            await self._read_run(pod, run, tail)

    async def _read_run(self, pod: JobPod, run: _Run, tail: int | None) -> None:
        """While the job is followed, a broken stream is taken up again for as long as it takes."""
        label, failures = self._label(pod, run), 0
        cursor = LogCursor(self._query.progress.positions.get(run.key))
        opened = asyncio.Event()
        while True:
            live = self._query.follow and _is_running(pod, run)
            opened.clear()
            before = cursor.position
            try:
                async with self._streams:
                    await self._copy(pod, run, tail, cursor, opened.set)
                if not live or await self._stops(run):
                    break
            except ApiError as error:
                if error.code == 404:  # A pod that has gone has no log, and that is no fault.
                    break
                made_way = cursor.position != before or (live and opened.is_set())
                failures = 1 if made_way else failures + 1
                hopeless = not (error.transient and self._query.follow) or (
                    self._ended.is_set() and failures >= _TRIES_BEFORE_NOTICE
                )
                if hopeless or failures == _TRIES_BEFORE_NOTICE:
                    outlook = "" if hopeless else "; still trying"
                    notice = f"muster: cannot read the log of {run.pod}: {error}{outlook}"
                    await self._emit(label, notice.encode())
                if hopeless:
                    break
                await self._pause(failures)
            tail = None if opened.is_set() or cursor.position else tail
            if (current := self._current(run)) is None:
                if failures:
                    await self._emit(label, f"muster: the rest of {run.pod}'s log is lost".encode())
                break
            pod = current
        await self._emit(label, cursor.finish(), run, cursor)

    async def _copy(
        self,
        pod: JobPod,
        run: _Run,
        tail: int | None,
        cursor: LogCursor,
        on_open: Callable[[], None],
    ) -> None:
        path = POD.path(self._query.namespace, run.pod, "log")
        params: dict[str, str | int] = {"container": run.container, "timestamps": "true"}
        if _is_previous(pod, run):
            params["previous"] = "true"
        if tail == 0 and self._query.follow and not cursor.position:
            # No line may come before a break, so the place is taken from the last one.
            cursor.begin(at_tail=True)
            async for chunk in self._kube.stream(path, params | {"tailLines": 1}, _SILENCE_SECONDS):
                cursor.feed(chunk)
            cursor.finish()
            await self._emit(b"", b"", run, cursor)
        if self._query.follow and not _is_previous(pod, run):
            params["follow"] = "true"
        if tail is not None:
            params["tailLines"] = tail
        elif position := cursor.position:
            params["sinceTime"] = position.time
        cursor.begin(at_tail=tail is not None)
        async for chunk in self._kube.stream(path, params, _SILENCE_SECONDS, on_open):
            self._pods_read.add(pod.name)
            if text := cursor.feed(chunk):
                await self._emit(self._label(pod, run), text, run, cursor)

    def _current(self, run: _Run) -> JobPod | None:
        """The run's pod as it is now, if its kubelet still has the run's log."""
        pod = self._view.pods_of(self._key).get(run.pod)
        return pod if pod and run in _runs(pod) else None

    async def _stops(self, run: _Run) -> bool:
        """A stream ends in the same way when its container does and when its kubelet restarts."""
        for _ in range(int(_STATUS_LAG_SECONDS / _SCAN_SECONDS)):
            if not ((pod := self._current(run)) and _is_running(pod, run)):
                return True
            await asyncio.sleep(_SCAN_SECONDS)
        return self._ended.is_set()

    async def _pause(self, failures: int) -> None:
        await asyncio.sleep(0.5)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(2 ** (failures - 1) - 1, _LONGEST_PAUSE_SECONDS)):
                await self._ended.wait()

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
            if _may_be_cut(failure.log_tail) and not 0 < (query.tail or 0) <= len(lines):
                lines.insert(0, f"muster: {failure.pod} has gone; this is the end of its log\n")
            label = f"[{failure.pod}] " if query.prefix else ""
            await self._emit(label.encode(), "".join(lines).encode(errors="replace"))

    def _label(self, pod: JobPod, run: _Run) -> bytes:
        if not self._query.prefix:
            return b""
        several = len(_container_names(pod)) > 1 and not self._query.container
        return (f"[{run.pod}/{run.container}] " if several else f"[{run.pod}] ").encode()

    async def _emit(
        self, label: bytes, text: bytes, run: _Run | None = None, cursor: LogCursor | None = None
    ) -> None:
        positions = {run.key: at} if run and cursor and (at := cursor.position) else None
        if text and not text.endswith((b"\n", b"\r")):
            text += b"\n"
        if text or positions:
            lines = text.splitlines(keepends=True)
            await self._pieces.put(LogPiece(b"".join(label + line for line in lines), positions))


def _may_be_cut(tail: str) -> bool:
    return tail.count("\n") >= LOG_TAIL_LINES - 1 or len(tail.encode()) >= LOG_TAIL_BYTES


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
