"""Ends the pods that no workflow will: strays, those of a dead node, and those of a stuck job."""

import asyncio
import logging
import time
from datetime import datetime

from activities.context import Context
from activities.monitoring import node_is_ready
from activities.pods.adopted import with_deadline
from activities.pods.stop import delete_pods
from muster.errors import Unavailable
from muster.values.base import Json
from scheduler.concurrency import NamespaceLanes
from scheduler.kube import kinds
from scheduler.live.view import Observer
from scheduler.records.pods import ORPHANED, JobPod, read_job_pod
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_TO_SAVE_SECONDS = 60
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


class PodJanitor(Observer):
    """The leader's loop that ends leftover pods."""

    def __init__(self, context: Context, force_delete_after: float | None) -> None:
        self._context = context
        self._view = context.view
        self._force_delete_after = force_delete_after
        self._untidy: set[str] = set()

    async def run(self) -> None:
        self._untidy.update(self._view.jobs_with_live_pods())
        async with NamespaceLanes() as lanes:
            while True:
                await asyncio.sleep(_PERIOD_SECONDS)
                await lanes.each(self._tidy, list(self._untidy), limit=4)

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        record = new or old
        if record and self._view.live_pods_of(record.key):
            self._untidy.add(record.key)

    def pod_replaced(self, old: JobPod | None, new: JobPod | None) -> None:
        """A big job's pods change all the time, so only a doubtful one has them all looked at."""
        if new and new.alive:
            record = self._view.jobs.get(new.job)
            doubtful = new.deleting or new.saving or self._on_unready_node(new)
            if doubtful or _is_stray(new, record) or self._is_stuck(record):
                self._untidy.add(new.job)

    def object_changed(self, obj: Json, deleted: bool) -> None:
        if obj["kind"] == "Node" and (deleted or _out_of_service(obj)):
            self._untidy.update(self._view.jobs_with_live_pods())

    def quarantine_changed(self) -> None:
        if self._view.quarantine.refusals:
            self._untidy.update(filter(self._view.quarantine.refused, self._view.jobs))

    async def _tidy(self, key: str) -> None:
        self._untidy.discard(key)
        view = self._view
        try:
            for pod in list(view.live_pods_of(key).values()):
                record = view.jobs.get(key)
                if pod.adopted:
                    continue  # Its owner and Kubernetes clear it.
                if pod.place and self._on_unready_node(pod):
                    self._untidy.add(key)
                    if await self._node_is_dead(pod.place.node, pod):
                        await delete_pods(self._context.kube, [pod], grace=0)
                elif pod.deleting:
                    self._untidy.add(key)  # Its node may yet die, which need not change the pod.
                elif _is_stray(pod, record):
                    await self._delete_stray(key, pod)
                elif record and self._is_stuck(record):
                    await self._keep_run_limit(record, pod)
                elif record and pod.saving:
                    # Only an outage excuses it from the limit: the job's own sidecars still run.
                    if any(self._context.archive.problems().values()):
                        self._untidy.add(key)
                    else:
                        await self._keep_run_limit(record, pod)
        except Unavailable as error:
            log.debug("cannot tidy %s yet: %s", key, error)
            self._untidy.add(key)

    def _on_unready_node(self, pod: JobPod) -> bool:
        return pod.place is not None and not node_is_ready(self._view, pod.place.node)

    def _is_stuck(self, record: JobRecord | None) -> bool:
        return bool(record and (record.fault or self._view.obstacle(record)))

    async def _node_is_dead(self, name: str, pod: JobPod) -> bool:
        """A node that is only unreachable may still be running the pod."""
        node = self._view.objects[kinds.NODE].get(f"/{name}")
        if node is None:
            return await self._context.kube.get(kinds.NODE, None, name) is None
        if _out_of_service(node):
            return True
        if self._force_delete_after is None or not pod.deleting:
            return False
        grace_ended = datetime.fromisoformat(pod.raw["metadata"]["deletionTimestamp"]).timestamp()
        return time.time() > grace_ended + self._force_delete_after

    async def _keep_run_limit(self, record: JobRecord, pod: JobPod) -> None:
        """The job's workflow cannot or will not act, so the kubelet is to end the pod.

        A deleted pod would count as lost, and the job would run again.
        """
        limit = record.status.run_limit or record.gang.run_limit
        if not (limit and (began := (pod.raw.get("status") or {}).get("startTime"))):
            return
        starts = filter(None, (datetime.fromisoformat(began), record.status.started_at))
        if time.time() > max(starts).timestamp() + limit + _PERIOD_SECONDS:
            if pod.saving:  # Its program kept to the limit, which must show in the pod's times.
                limit = time.time() - datetime.fromisoformat(began).timestamp() + _TO_SAVE_SECONDS
            await with_deadline(self._context.kube, pod.raw, limit)
        else:
            self._untidy.add(record.key)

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
