"""Deletes finished jobs after their TTL, stray pods, and pods that a dead node cannot finish."""

import asyncio
import heapq
import logging
import math
import time
from datetime import datetime

from temporalio.service import RPCError

from activities.context import Context
from activities.monitoring import node_is_ready
from activities.podgroups.cleanup import purge
from activities.podgroups.owners import OwnerState, owner_state
from activities.pods.stop import delete_pods
from muster.errors import Unavailable
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.live.view import Observer
from scheduler.live.waker import Waker
from scheduler.records.pods import ORPHANED, JobPod, read_job_pod
from scheduler.records.record import EXPIRING_CLAIMS, JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


class Janitor(Observer):
    """The leader's loop that deletes expired jobs and leftover pods."""

    def __init__(self, context: Context, waker: Waker, force_delete_after: float | None) -> None:
        self._context = context
        self._waker = waker
        self._force_delete_after = force_delete_after
        self._expiries: list[tuple[float, str, str]] = []
        self._untidy: set[str] = set()

    async def run(self) -> None:
        for record in self._context.view.jobs.values():
            self.job_changed(None, record)
        self._untidy.update(self._context.view.jobs_with_live_pods())
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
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
        try:
            # Its own workflow, and jobs that depend on it, must have read how it ended.
            if not self._waker.dependents.get(key) and (
                record.adopted
                or await owner_state(self._context.temporal, record.owner) is not OwnerState.RUNNING
            ):
                claims = record.annotations.get(EXPIRING_CLAIMS, "").split(",")
                await purge(self._context, record, claims)
                return
        except (RPCError, Unavailable) as error:
            log.debug("cannot delete %s yet: %s", key, error)
        heapq.heappush(self._expiries, (time.time() + _PERIOD_SECONDS, key, uid))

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
