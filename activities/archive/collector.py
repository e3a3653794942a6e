"""Copies containers' logs from their kubelets.

A kubelet drops a deleted pod's logs as soon as its containers end, whatever finalizers it has. Only
a stream that is open by then gets the last line. So the leader follows as many containers as it may
and polls the rest, and every replica follows a pod that is being stopped, in case the leader dies.
The leader also follows the pods of a node that is about to be drained, since others delete those.
"""

import asyncio
import logging
import random
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from cachetools import LRUCache

from activities.archive.database import Database
from activities.archive.health import ArchiveUnavailable
from activities.archive.identity import (
    ContainerRun,
    archive_id,
    container_runs,
    has_run_all,
    identify,
    is_previous,
    is_running,
)
from activities.archive.log_chunks import EncodingCursor, ends_of
from activities.archive.log_writer import LogBuffer, LogWriter
from activities.archive.store import FileStore
from muster.models.files import KEEPER
from muster.models.wire import LogPosition
from muster.values.base import Json
from scheduler.concurrency import Bulkhead
from scheduler.kube.client import KubeClient, key_of
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import NODE, POD
from scheduler.live.view import ClusterView, Observer
from scheduler.protocol import Fate
from scheduler.records.pods import JobPod
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

_POLL_SECONDS = 40.0
"""With the writer's longest hold, a lost node takes less than a minute of log with it."""
_QUICKEST_POLL_SECONDS, _POLLS_A_SECOND = 2.0, 100
"""A pod that is deleted by force loses what it printed since its last poll."""
_POLLS_IN_FLIGHT = 16
_MOST_STREAMS_OF_STOPPING = 1024
_MOST_STREAMS_OF_DRAINING = 512
"""A part of those, since a node may stay cordoned for days."""
_REMOVAL_TAINTS = "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"
_FOLLOW_SILENCE_SECONDS, _POLL_SILENCE_SECONDS = 300, 20
_STATUS_LAG_SECONDS = 3.0
_TRIES_FOR_AN_ENDED_RUN = 8
_LOOK_UP_SECONDS = 0.1
_PATIENCE_SECONDS = 3.0
_LEAST_CAP = 64 << 10
_REMEMBERED_JOBS = 20_000


@dataclass(frozen=True)
class LogLimits:
    """How much is kept of a container's log and of a job's, and how many logs are followed."""

    container_bytes: int
    job_bytes: int
    streams: int


@dataclass(eq=False)
class _Copy:
    buffer: LogBuffer
    pod: JobPod
    gone: bool = False
    following: bool = False
    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    """The pod has changed, or a reader waits."""
    reached: asyncio.Event = field(default_factory=asyncio.Event)
    """Deleting the pod now loses no more than it would later."""
    caught_up: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] = field(init=False)

    @property
    def node(self) -> str:
        return self.pod.place.node if self.pod.place else ""

    @property
    def running(self) -> bool:
        return not self.gone and is_running(self.pod, self.buffer.run)


class LogCollector(Observer):
    """Keeps one copy going for each run of a container that this replica answers for."""

    def __init__(
        self,
        kube: KubeClient,
        view: ClusterView,
        database: Database,
        store: FileStore,
        limits: LogLimits,
    ) -> None:
        self._kube = kube
        self._view = view
        self._database = database
        self._limits = limits
        self._writer = LogWriter(database, store)
        self._leading = False
        self._streams = 0
        self._polled: set[_Copy] = set()
        self._polls = Bulkhead(_POLLS_IN_FLIGHT)
        self._copies: dict[str, dict[ContainerRun, _Copy]] = {}
        """By the UID of a pod that exists."""
        self._unfinished: dict[str, set[_Copy]] = {}
        """By job."""
        self._departed = LRUCache[tuple[str, str], None](_REMEMBERED_JOBS)
        """The keys and UIDs of records that have gone, whose pods may still be stopping."""
        self._draining: set[str] = set()
        self.unstarted = LRUCache[str, None](_REMEMBERED_JOBS)
        """The UIDs of pods that were seen to go before all their containers had run."""

    async def run(self) -> None:
        self._view.observers.append(self)
        self._copy_runs(list(filter(self._is_stopping, self._view.all_pods())), urgent=True)
        try:
            await self._writer.run()
        finally:
            self._view.observers.remove(self)
            for copies in list(self._unfinished.values()):
                for copy in list(copies):
                    copy.task.cancel()
            with suppress(ArchiveUnavailable, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._writer.flush(list(self._writer.unstored))

    async def lead(self) -> None:
        self._leading = True
        for node in self._view.objects[NODE].values():
            self.object_changed(node, False)
        self._copy_runs(self._view.all_pods())
        try:
            await asyncio.Event().wait()
        finally:
            self._leading = False
            for copies in self._copies.values():
                for run, copy in list(copies.items()):
                    if not copy.buffer.urgent:
                        copies.pop(run).task.cancel()

    def is_busy_with(self, job: str) -> bool:
        return job in self._unfinished or any(each.job == job for each in self._writer.unstored)

    async def secure(self, pods: Iterable[JobPod], *, wait: bool = True) -> None:
        """Before pods are deleted: returns once their logs are being read, or cannot be."""
        copies = self._copy_runs(pods, urgent=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                for copy in copies if wait else ():
                    await copy.reached.wait()

    async def catch_up(self, job: str, pods: Iterable[JobPod]) -> None:
        """For a reader: store what these pods have printed, and all of those that have gone."""
        if self._database.health.problem:
            return
        copies = self._copy_runs(pods, once=True)
        copies += [copy for copy in self._unfinished.get(job, ()) if copy.gone]
        waiting = [c for c in copies if not (c.task.done() or (c.following and c.running))]
        for copy in waiting:
            copy.caught_up.clear()
            copy.stirred.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                for copy in waiting:
                    await copy.caught_up.wait()
        with suppress(TimeoutError, ArchiveUnavailable):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._writer.flush([b for b in self._writer.unstored if b.job == job])

    def pod_replaced(self, old: JobPod | None, new: JobPod | None) -> None:
        if old and not (new and new.uid == old.uid):
            if old.fate is not Fate.SUCCEEDED and not has_run_all(old):
                self.unstarted[old.uid] = None
            for copy in self._copies.pop(old.uid, {}).values():
                copy.gone = copy.buffer.urgent = True
                copy.stirred.set()
        if new:
            for copy in self._copies.get(new.uid, {}).values():
                copy.pod = new
                copy.stirred.set()
            if self._is_stopping(new) or self._leading:
                self._copy_runs([new], urgent=self._is_stopping(new), fresh=self._leading)

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        """An order to stop comes well before the deletions, which then need not wait."""
        if old and not (new and new.uid == old.uid):
            self._departed[old.key, old.uid] = None
        if new and new.allocation.draining.keys() - (old.allocation.draining if old else ()):
            pods = self._view.live_pods_of(new.key).values()
            self._copy_runs([pod for pod in pods if self._is_stopping(pod)], urgent=True)

    def object_changed(self, obj: Json, deleted: bool) -> None:
        if obj["kind"] != NODE.name:
            return
        name = obj["metadata"]["name"]
        if deleted or not _may_be_drained(obj):
            self._draining.discard(name)
        elif name not in self._draining:
            self._draining.add(name)
            for copies in self._unfinished.values():
                for copy in copies:
                    if copy.node == name:
                        copy.stirred.set()

    def _is_stopping(self, pod: JobPod) -> bool:
        record = self._view.jobs.get(pod.job)
        doomed = pod.disrupted or (record and pod.slot in record.allocation.draining)
        return pod.deleting or bool(pod.alive and doomed)

    def _copy_runs(
        self,
        pods: Iterable[JobPod],
        *,
        urgent: bool = False,
        fresh: bool = False,
        once: bool = False,
    ) -> list[_Copy]:
        """Start the copies that are missing. Nothing of a `fresh` run is stored yet."""
        found: list[_Copy] = []
        new: list[_Copy] = []
        for pod in pods:
            record = self._view.jobs.get(pod.job)
            record = record if record and record.owns(pod) else None
            # A pod's owner is its maker's word: it could name another tenant's job, or any path.
            genuine = record or (pod.job, pod.group_uid) in self._departed
            if genuine and (runs := list(container_runs(pod))):
                copies = self._copies.setdefault(pod.uid, {})
                for run in runs:
                    if run not in copies:
                        new.append(copy := _Copy(self._buffer(pod, record, run), pod))
                        copies[run] = copy
                    found.append(copies[run])
        for copy in found:
            if urgent and not copy.buffer.urgent:
                copy.buffer.urgent = True
                copy.stirred.set()
        # A running container's look-up must be quick, so it waits for no others.
        for running in (True, False):
            group = [copy for copy in new if copy.running is running]
            looked_up = asyncio.create_task(self._look_up(group)) if group and not fresh else None
            for copy in group:
                self._unfinished.setdefault(copy.buffer.job, set()).add(copy)
                copy.task = asyncio.create_task(self._keep_copying(copy, looked_up, once))
                copy.task.add_done_callback(partial(self._finish, copy))
        return found

    def _buffer(self, pod: JobPod, record: JobRecord | None, run: ContainerRun) -> LogBuffer:
        share = self._limits.job_bytes // max(record.status.pods.total if record else 1, 1)
        cap = min(self._limits.container_bytes, max(share, _LEAST_CAP))
        job = archive_id(record) if record else pod.group_uid
        return LogBuffer(job, identify(pod, record), run, cap)

    async def _look_up(self, copies: list[_Copy]) -> None:
        """Without an answer they start from the beginning, which costs only time."""
        patience = None
        if any(copy.buffer.urgent for copy in copies):
            patience = _LOOK_UP_SECONDS if copies[0].running else _PATIENCE_SECONDS / 2
        with suppress(ArchiveUnavailable, TimeoutError):
            async with asyncio.timeout(patience):
                ends = await self._database.read(ends_of, [c.buffer.run.id for c in copies])
            for buffer in (copy.buffer for copy in copies if copy.buffer.run.id in ends):
                (time, offset), buffer.complete = ends[buffer.run.id]
                if time:
                    buffer.cursor = EncodingCursor(LogPosition(time=time, offset=offset))

    async def _keep_copying(
        self, copy: _Copy, looked_up: asyncio.Task[None] | None, at_once: bool
    ) -> None:
        if looked_up:
            await asyncio.shield(looked_up)
        if copy.buffer.complete:
            return
        if copy.running and not (at_once or self._may_follow(copy)):
            await self._pause(copy, random.uniform(0, self._poll_pause(copy)))
        failures, complete = 0, False
        while not copy.gone and copy.buffer.run in container_runs(copy.pod):
            was_running = copy.running
            copy.stirred.clear()
            try:
                followed = await self._read(copy)
                failures = 0
                if complete := not was_running or (followed and await self._stops(copy)):
                    break
            except ApiError as error:
                followed, failures = False, failures + 1
                log.debug("cannot copy the log of %s: %s", copy.buffer.run.key, error)
                copy.reached.set()
                if not was_running and failures >= _TRIES_FOR_AN_ENDED_RUN:
                    break
            copy.caught_up.set()
            if not (self._leading or copy.buffer.urgent):  # It was for a reader.
                self._copies.get(copy.pod.uid, {}).pop(copy.buffer.run, None)
                return
            if failures:
                await self._pause(copy, min(0.1 * 2 ** min(failures, 10), _POLL_SECONDS))
            elif not followed:
                await self._pause(copy, 1.0 if copy.buffer.urgent else self._poll_pause(copy))
        self._writer.end(copy.buffer, complete)

    def _poll_pause(self, copy: _Copy) -> float:
        if copy.buffer.run.container == KEEPER:
            return _POLL_SECONDS
        self._polled.add(copy)
        return poll_seconds(len(self._polled))

    def _may_follow(self, copy: _Copy) -> bool:
        if copy.buffer.urgent:
            return self._streams < self._limits.streams + _MOST_STREAMS_OF_STOPPING
        if copy.buffer.run.container == KEEPER:  # It seldom prints, and is the last to be stopped.
            return False
        more = _MOST_STREAMS_OF_DRAINING if copy.node in self._draining else 0
        return self._leading and self._streams < self._limits.streams + more

    async def _read(self, copy: _Copy) -> bool:
        """Returns whether it followed the log."""
        if not (copy.running and self._may_follow(copy)):
            async with self._polls.place(copy.node):
                await self._stream(copy, {}, _POLL_SILENCE_SECONDS)
            return False
        self._polled.discard(copy)
        self._streams += 1
        copy.following = True
        try:
            await self._stream(copy, {"follow": "true"}, _FOLLOW_SILENCE_SECONDS)
        finally:
            self._streams -= 1
            copy.following = False
        return True

    async def _stream(self, copy: _Copy, params: dict[str, str | int], silence: float) -> None:
        buffer, run = copy.buffer, copy.buffer.run
        if copy.gone:
            raise ApiError(404, "it has gone, and another pod may have its name")
        params |= {"container": run.container, "timestamps": "true"}
        if is_previous(copy.pod, run):
            params["previous"] = "true"
        if position := buffer.cursor.position:
            params["sinceTime"] = position.time
        buffer.cursor.begin(at_tail=False)
        to_the_end = copy.following or not copy.running
        opened = copy.reached.set if to_the_end else lambda: None
        path = POD.path(copy.pod.raw["metadata"]["namespace"], run.pod, "log")
        async for data in self._kube.stream(path, params, silence, opened):
            await self._writer.add(buffer, data)
        if complaint := buffer.cursor.take_complaint():
            raise ApiError(502, complaint)

    async def _stops(self, copy: _Copy) -> bool:
        """A stream ends in the same way when its container does and when its kubelet restarts."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_STATUS_LAG_SECONDS):
                while copy.running:
                    copy.stirred.clear()
                    await copy.stirred.wait()
        return not copy.running

    async def _pause(self, copy: _Copy, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(copy.stirred.wait(), seconds)

    def _finish(self, copy: _Copy, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("cannot copy the log of %s", copy.buffer.run.key, exc_info=error)
        copy.reached.set()
        copy.caught_up.set()
        self._polled.discard(copy)
        self._unfinished[copy.buffer.job].discard(copy)
        if not self._unfinished[copy.buffer.job]:
            del self._unfinished[copy.buffer.job]
        if self._view.job_of_pod(key_of(copy.pod.raw)) is None:
            self._copies.pop(copy.pod.uid, None)


def poll_seconds(polled: int) -> float:
    """The pause between a container's polls: as short as the number of polled ones allows."""
    return min(max(polled / _POLLS_A_SECOND, _QUICKEST_POLL_SECONDS), _POLL_SECONDS)


def _may_be_drained(node: Json) -> bool:
    spec = node.get("spec") or {}
    taints = (taint["key"] for taint in spec.get("taints") or ())
    return bool(spec.get("unschedulable")) or any(key in _REMOVAL_TAINTS for key in taints)
