"""Merges the logs of a job's containers: what the archive has, then the rest from the kubelets."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from activities.archive.health import ArchiveUnavailable
from activities.archive.identity import (
    ContainerRun,
    PodIdentity,
    container_runs,
    identify,
    is_previous,
    is_running,
)
from activities.archive.log_chunks import StoredLog
from activities.archive.log_cursor import LogCursor
from activities.context import Context
from activities.monitoring import LOG_TAIL_BYTES, LOG_TAIL_LINES
from muster.errors import JobNotFound, Unavailable
from muster.models.files import FETCHER, KEEPER
from orchestrator.backend.history import FoundRun, find_job, present_pods
from orchestrator.backend.jobs import Jobs
from orchestrator.backend.log_query import LogPiece, LogQuery, labelled
from orchestrator.backend.stored_logs import Unread, stored_logs, stored_pieces, unread_of
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import POD
from scheduler.records.pods import JobPod

_SCAN_SECONDS = 0.1
_STATUS_SECONDS = 20
_MAX_STREAMS = 256
_HEARTBEAT_SECONDS = 5
_SILENCE_SECONDS = 20
"""After this a kubelet's stream is opened again, for a dead one is silent too."""
_STATUS_LAG_SECONDS = 3
_TRIES_BEFORE_NOTICE = 4
_LONGEST_PAUSE_SECONDS = 10
_MOST_NAMED = 5


async def open_logs(jobs: Jobs, context: Context, query: LogQuery) -> AsyncIterator[LogPiece]:
    """Raises what can be known before the first byte, while a status code can still say it."""
    job = await find_job(context, query.namespace, query.name, query.progress.uid)
    status, present = job.status, present_pods(context, job)
    identities = {pod.uid: identify(pod, job.record) for pod in present}
    chosen = [pod for pod in present if query.wants_pod(identities[pod.uid])]
    # One running container needs no interleaving, so its kubelet's lines can simply follow.
    alone = len(chosen) == 1 and chosen[0].alive and len(list(container_runs(chosen[0]))) == 1
    notice = "" if job.has_logs else "the job's logs have been removed from the archive"
    stored: list[StoredLog] = []
    try:
        stored = await stored_logs(context.archive, job, [] if alone else chosen)
    except ArchiveUnavailable as error:
        if status.attempts > 1 or (status.started_at and len(present) < status.pods.total):
            notice = f"the logs of pods that have gone are missing, as {error}"
    pods = (identities | {log.pod.uid: log.pod for log in stored}).values()
    lost = await unread_of(context.archive, job, identities, pods)
    last_word = status.failure and query.pod == status.failure.pod
    if not (query.progress.positions or notice or last_word or lost.attempts) and (
        status.phase.final or not query.follow
    ):
        query.require_match([*pods, *lost.pods])
    unread = status.pods.succeeded - len(pods) if status.phase.final else 0
    if unread > 0 and not (notice or query.choices or query.progress.positions):
        notice = f"this log is incomplete: {unread} of its pods went before they were read"
    if not (notice or query.progress.positions):
        notice = _notice_of(lost, query)
    reused_names: set[str] = set()
    if query.prefix is None:
        reused_names = {name for name, count in Counter(p.name for p in pods).items() if count > 1}
        one = bool(query.pod) or query.rank is not None or status.pods.total == 1
        if not query.follow:
            one = (one or bool(query.choices)) and sum(map(query.wants_pod, pods)) <= 1
        query = replace(query, prefix=not one)
    return _JobLogs(jobs, context, query, job, reused_names).stream(stored, notice)


def _notice_of(lost: Unread, query: LogQuery) -> str:
    names = [f"attempt {each}'s pods" for each in lost.attempts if query.attempt in (None, each)]
    names += (pod.name for pod in lost.pods if query.wants_pod(pod))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED:,} more"]
    return f"this log may be incomplete: {', '.join(names)} went unread" if names else ""


class _JobLogs:
    def __init__(
        self, jobs: Jobs, context: Context, query: LogQuery, job: FoundRun, reused_names: set[str]
    ) -> None:
        self._jobs = jobs
        self._kube = context.kube
        self._view = context.view
        self._archive = context.archive
        self._query = query
        self._key = f"{query.namespace}/{query.name}"
        self._job = job
        self._status = job.status
        self._reused_names = reused_names
        self._positions = dict(query.progress.positions)
        self._scanned: dict[str, JobPod] = {}
        self._seen: set[ContainerRun] = set()
        self._attempts: dict[str, int] = {}
        self._finished: set[ContainerRun] = set()
        self._pods_read = {key.partition("/")[0] for key in query.progress.positions}
        self._ended = asyncio.Event()
        # Bounded, so a slow reader slows the kubelets down instead of filling this process.
        self._pieces: asyncio.Queue[LogPiece | None] = asyncio.Queue(16)
        self._streams = asyncio.Semaphore(_MAX_STREAMS)

    async def stream(self, stored: Sequence[StoredLog], notice: str) -> AsyncIterator[LogPiece]:
        producer = asyncio.create_task(self._produce(stored, notice))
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

    async def _produce(self, stored: Sequence[StoredLog], notice: str) -> None:
        query = self._query
        try:
            if notice:
                await self._notice(notice)
            await self._read_stored(stored, query.tail)
            if query.follow and not self._status.phase.final:
                await self._follow()
                with suppress(ArchiveUnavailable):  # For pods that went before they were read.
                    stored = await stored_logs(self._archive, self._job, [])
                    await self._read_stored(stored, None)
            else:
                self._ended.set()
                for pod in self._changed_pods():
                    await self._read(pod, self._new_runs(pod), query.tail)
            for log in self._chosen(stored):
                if not (log.complete or self._current(log.run) or log.run in self._finished):
                    await self._notice(f"the end of {log.pod.name}'s log may be lost with the pod")
            await self._add_kept_tail()
            choices = (v if key == "pod" else f"{key} {v}" for key, v in query.choices.items())
            wanted = "/".join(map(str, filter(None, (*choices, query.container))))
            if (
                query.follow
                and wanted
                and not (self._seen or self._pods_read or self._status.failure)
            ):
                await self._notice(f"the job ended and {wanted} never ran")
        except Exception:
            await self._pieces.put(None)
            raise
        await self._pieces.put(None)

    async def _read_stored(self, stored: Sequence[StoredLog], tail: int | None) -> None:
        """Only its kubelet knows the last lines of a log that goes on."""
        logs = [
            log
            for log in self._chosen(stored)
            if tail is None or log.complete or not self._current(log.run)
        ]
        given = dict(self._positions)
        try:
            for group in [logs] if self._query.by_time else ([log] for log in logs):
                async for piece in stored_pieces(self._archive, group, given, tail, self._label):
                    await self._put(piece)
        except ArchiveUnavailable as error:
            if not all(self._current(log.run) for log in logs):
                await self._notice(f"lines of pods that have gone are missing, as {error}")
        else:
            self._seen.update(log.run for log in logs if log.complete)
            self._pods_read.update(log.pod.name for log in logs if log.first_time)

    def _chosen(self, stored: Sequence[StoredLog]) -> list[StoredLog]:
        query = self._query
        return [
            log for log in stored if query.wants_pod(log.pod) and query.wants_container(log.run)
        ]

    async def _follow(self) -> None:
        async with asyncio.TaskGroup() as readers:
            ending = readers.create_task(self._wait_for_end())
            tail = self._query.tail
            while True:
                ended = ending.done()
                for pod in self._changed_pods():
                    if runs := self._new_runs(pod):
                        # What has ended is read in order, so an init container comes first.
                        live = [run for run in runs if is_running(pod, run)]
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
            and (pod.adopted or pod.group_uid == self._status.uid)
            and (not self._query.choices or self._query.wants_pod(self._identity(pod)))
        ]
        return sorted(chosen, key=lambda pod: (pod.round, pod.slot, pod.name))

    def _new_runs(self, pod: JobPod) -> list[ContainerRun]:
        wanted = filter(self._query.wants_container, container_runs(pod))
        runs = [run for run in wanted if run not in self._seen]
        self._seen.update(runs)
        self._attempts[pod.uid] = self._identity(pod).attempt
        return runs

    async def _read_then_follow(
        self, pod: JobPod, past: list[ContainerRun], live: list[ContainerRun], tail: int | None
    ) -> None:
        await self._read(pod, past, tail)
        async with asyncio.TaskGroup() as readers:
            for run in live:
                readers.create_task(self._read(pod, [run], tail))

    async def _read(self, pod: JobPod, runs: list[ContainerRun], tail: int | None) -> None:
        for run in runs:
            await self._read_run(pod, run, tail)

    async def _read_run(self, pod: JobPod, run: ContainerRun, tail: int | None) -> None:
        """While the job is followed, a broken stream is taken up again for as long as it takes."""
        label, failures = self._label(self._identity(pod), run), 0
        cursor = LogCursor(self._positions.get(run.key))
        tail = None if cursor.position else tail
        opened = asyncio.Event()
        while True:
            live = self._query.follow and is_running(pod, run)
            opened.clear()
            before = cursor.position
            try:
                async with self._streams:
                    await self._copy(pod, run, tail, cursor, opened.set)
                if not live or await self._stops(run):
                    self._finished.add(run)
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
                    ending = "" if hopeless else "; still trying"
                    notice = f"muster: cannot read the log of {run.pod}: {error}{ending}"
                    await self._emit(label, notice.encode())
                if hopeless:
                    break
                await self._pause(failures)
            tail = None if opened.is_set() or cursor.position else tail
            if (current := self._current(run)) is None:
                break
            pod = current
        await self._emit(label, cursor.finish(), run, cursor)

    async def _copy(
        self,
        pod: JobPod,
        run: ContainerRun,
        tail: int | None,
        cursor: LogCursor,
        on_open: Callable[[], None],
    ) -> None:
        path = POD.path(self._query.namespace, run.pod, "log")
        params: dict[str, str | int] = {"container": run.container, "timestamps": "true"}
        if is_previous(pod, run):
            params["previous"] = "true"
        if tail == 0 and self._query.follow and not cursor.position:
            # No line may come before a break, so the place is taken from the last one.
            cursor.begin(at_tail=True)
            async for chunk in self._kube.stream(path, params | {"tailLines": 1}, _SILENCE_SECONDS):
                cursor.feed(chunk)
            cursor.finish()
            await self._emit(b"", b"", run, cursor)
        if self._query.follow and not is_previous(pod, run):
            params["follow"] = "true"
        if tail is not None:
            params["tailLines"] = tail
        elif position := cursor.position:
            params["sinceTime"] = position.time
        cursor.begin(at_tail=tail is not None)
        label = self._label(self._identity(pod), run)
        async for chunk in self._kube.stream(path, params, _SILENCE_SECONDS, on_open):
            self._pods_read.add(pod.name)
            if text := cursor.feed(chunk):
                await self._emit(label, text, run, cursor)
        if complaint := cursor.take_complaint():
            raise ApiError(502 if is_running(pod, run) else 410, complaint)

    def _current(self, run: ContainerRun) -> JobPod | None:
        """The run's pod as it is now, if its kubelet still has the run's log."""
        pod = self._view.pods_of(self._key).get(run.pod)
        return pod if pod and run in container_runs(pod) else None

    async def _stops(self, run: ContainerRun) -> bool:
        """A stream ends in the same way when its container does and when its kubelet restarts."""
        for _ in range(int(_STATUS_LAG_SECONDS / _SCAN_SECONDS)):
            if not ((pod := self._current(run)) and is_running(pod, run)):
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
            and query.choices in ({}, {"pod": failure.pod})
            and query.container in (None, failure.container)
            and query.tail != 0
        ):
            lines = failure.log_tail.splitlines(keepends=True)[-(query.tail or 0) :]
            if _may_be_cut(failure.log_tail) and not 0 < (query.tail or 0) <= len(lines):
                lines.insert(0, f"muster: {failure.pod} has gone; this is the end of its log\n")
            label = f"[{failure.pod}] " if query.prefix else ""
            await self._emit(label.encode(), "".join(lines).encode(errors="replace"))

    def _identity(self, pod: JobPod) -> PodIdentity:
        return identify(pod, self._view.jobs.get(self._key))

    def _label(self, pod: PodIdentity, run: ContainerRun) -> bytes:
        if not self._query.prefix:
            return b""
        several = len({*pod.containers.split(",")} - {FETCHER, KEEPER}) > 1
        container = f"/{run.container}" if several and not self._query.container else ""
        attempt = f", attempt {pod.attempt}" if pod.name in self._reused_names else ""
        return f"[{run.pod}{container}{attempt}] ".encode()

    async def _notice(self, text: str) -> None:
        await self._emit(b"", f"muster: {text}".encode())

    async def _emit(
        self,
        label: bytes,
        text: bytes,
        run: ContainerRun | None = None,
        cursor: LogCursor | None = None,
    ) -> None:
        positions = {run.key: at} if run and cursor and (at := cursor.position) else None
        attempt = self._attempts[run.uid] if run and text else None
        if text or positions:
            await self._put(LogPiece(labelled(label, text), positions, attempt=attempt))

    async def _put(self, piece: LogPiece) -> None:
        self._positions |= piece.positions or {}
        await self._pieces.put(piece)


def _may_be_cut(tail: str) -> bool:
    return tail.count("\n") >= LOG_TAIL_LINES - 1 or len(tail.encode()) >= LOG_TAIL_BYTES
