"""Deletes finished jobs after their TTL, stray pods, and pods that a dead node cannot finish."""

import asyncio
import heapq
import itertools
import logging
import math
import time
from datetime import datetime

from temporalio.service import RPCError

from activities.archive.identity import archive_id
from activities.context import Context
from activities.monitoring import node_is_ready
from activities.podgroups.cleanup import purge
from activities.podgroups.owners import OwnerState, owner_state
from activities.pods.stop import delete_pods
from muster.errors import Unavailable
from muster.values.base import Json
from orchestrator.backend.archiving import RecordKeeper
from orchestrator.settings import Settings
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.live.view import Observer
from scheduler.live.waker import Waker
from scheduler.records.pods import ORPHANED, JobPod, read_job_pod
from scheduler.records.record import EXPIRING_CLAIMS, TTL, JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_TURNS_BETWEEN_COUNTS = 5
_LEAST_STAY_SECONDS = 60
_MOST_EARLY_AT_ONCE = 500
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


class Janitor(Observer):
    """The leader's loop that deletes expired jobs and leftover pods."""

    def __init__(
        self, context: Context, waker: Waker, keeper: RecordKeeper, settings: Settings
    ) -> None:
        self._context = context
        self._keeper = keeper
        self._most_finished = settings.max_finished_objects
        self._waker = waker
        self._force_delete_after = settings.force_delete_after
        self._expiries: list[tuple[float, str, str]] = []
        self._untidy: set[str] = set()

    async def run(self) -> None:
        for record in self._context.view.jobs.values():
            self.job_changed(None, record)
        self._untidy.update(self._context.view.jobs_with_live_pods())
        for turn in itertools.count(1):
            await asyncio.sleep(_PERIOD_SECONDS)
            if turn % _TURNS_BETWEEN_COUNTS == 0:
                await map_concurrently(self._remove, self._surplus(), limit=4)
            due = []
            while self._expiries and self._expiries[0][0] <= time.time():
                due.append(heapq.heappop(self._expiries))
            await map_concurrently(self._expire, due, limit=4)
            await map_concurrently(self._tidy, list(self._untidy), limit=4)

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if new and new.expires_at is not None and new.expires_at != (old and old.expires_at):
            heapq.heappush(self._expiries, (new.expires_at, new.key, new.uid))
        record = new or old
        if record and self._context.view.live_pods_of(record.key):
            self._untidy.add(record.key)

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        self._untidy.add(job)

    def object_changed(self, obj: Json, deleted: bool) -> None:
        if obj["kind"] == "Node" and (deleted or _out_of_service(obj)):
            self._untidy.update(self._context.view.jobs_with_live_pods())

    async def _expire(self, expiry: tuple[float, str, str]) -> None:
        _, key, uid = expiry
        record = self._context.view.jobs.get(key)
        if record is None or record.uid != uid or (record.expires_at or math.inf) > time.time():
            return
        if not await self._remove(record):
            heapq.heappush(self._expiries, (time.time() + _PERIOD_SECONDS, key, uid))

    def _surplus(self) -> list[JobRecord]:
        """The oldest finished jobs, beyond as many as etcd is to hold. A TTL of its own counts."""
        view, default_ttl = self._context.view, str(self._context.default_ttl)
        finished = [record for record in view.jobs.values() if record.expires_at is not None]
        excess = sum(1 + len(view.pods_of(each.key)) for each in finished) - self._most_finished
        latest = time.time() + self._context.default_ttl - _LEAST_STAY_SECONDS
        surplus: list[JobRecord] = []
        for record in sorted(finished, key=lambda each: each.expires_at or 0) if excess > 0 else ():
            if excess <= 0 or len(surplus) == _MOST_EARLY_AT_ONCE:
                break
            by_default = record.annotations[TTL] == default_ttl
            if (
                by_default
                and EXPIRING_CLAIMS not in record.annotations
                and (record.expires_at or 0) < latest
            ):
                surplus.append(record)
                excess -= 1 + len(view.pods_of(record.key))
        return surplus

    async def _remove(self, record: JobRecord) -> bool:
        """The archive, its own workflow, and jobs that depend on it must know how it ended."""
        context, job = self._context, archive_id(record)
        if (
            job not in self._keeper.kept
            or context.archive.collector.is_busy_with(job)
            or self._waker.dependents.get(record.key)
        ):
            return False
        try:
            if (
                record.adopted
                or await owner_state(context.temporal, record.owner) is not OwnerState.RUNNING
            ):
                await purge(context, record, record.annotations.get(EXPIRING_CLAIMS, "").split(","))
                return True
        except (RPCError, Unavailable) as error:
            log.debug("cannot delete %s yet: %s", record.key, error)
        return False

    async def _tidy(self, key: str) -> None:
        self._untidy.discard(key)
        view = self._context.view
        try:
            for pod in list(view.live_pods_of(key).values()):
                if pod.adopted:
                    continue  # Its owner and Kubernetes clear it.
                if pod.place and not node_is_ready(view, pod.place.node):
                    self._untidy.add(key)
                    if await self._node_is_dead(pod.place.node, pod):
                        await delete_pods(self._context.kube, [pod], grace=0)
                elif not pod.deleting and _is_stray(pod, view.jobs.get(key)):
                    await self._delete_stray(key, pod)
        except Unavailable as error:
            log.debug("cannot tidy %s yet: %s", key, error)
            self._untidy.add(key)

    async def _node_is_dead(self, name: str, pod: JobPod) -> bool:
        """A node that is only unreachable may still be running the pod."""
        node = self._context.view.objects[kinds.NODE].get(f"/{name}")
        if node is None:
            return await self._context.kube.get(kinds.NODE, None, name) is None
        if _out_of_service(node):
            return True
        if self._force_delete_after is None or not pod.deleting:
            return False
        grace_ended = datetime.fromisoformat(pod.raw["metadata"]["deletionTimestamp"]).timestamp()
        return time.time() > grace_ended + self._force_delete_after

    async def _delete_stray(self, key: str, pod: JobPod) -> None:
        """A bind that outlived its workflow can leave one. The view may lag, so ask again."""
        stored = await self._context.kube.get(kinds.POD, key.split("/")[0], pod.name)
        current = read_job_pod(stored) if stored else None
        if current and current.alive and _is_stray(current, await self._context.store.read(key)):
            await delete_pods(self._context.kube, [current])


def _is_stray(pod: JobPod, record: JobRecord | None) -> bool:
    if record is None:
        # The garbage collector deletes pods that still have an owner.
        return pod.group_uid == ORPHANED
    return not record.owns(pod) or record.finished or pod.round < record.request.round


def _out_of_service(node: Json) -> bool:
    return any(taint["key"] == _OUT_OF_SERVICE for taint in node["spec"].get("taints") or ())
