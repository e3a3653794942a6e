"""Writes on each waiting adopted pod why it waits, and takes that off once it is bound."""

import asyncio
import logging
import time

from activities.context import Context
from activities.pods.adopted import patch_status, pod_condition, unchanged
from muster.models.reasons import Reader, word
from muster.values.base import Json
from orchestrator.controllers.adoption.adopter import Adopter
from scheduler.adoption.spec import LSF_PENDING_REASON, marks, uses_lsf
from scheduler.concurrency import NamespaceLanes, map_concurrently
from scheduler.core import Scheduler
from scheduler.kube.errors import ApiError
from scheduler.live.view import Observer
from scheduler.protocol import WAITING, StopOrder
from scheduler.records.pods import JobPod
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

PENDING_REASON = "muster.sh/pending-reason"
_PERIOD_SECONDS = 1.0
_REFRESH_SECONDS = 30.0
"""Messages have numbers that keep changing, and each change is a write for every pod."""
_GANGS_PER_PERIOD = 100


class PodNotes(Observer):
    """Keeps the reason for waiting up to date on adopted pods."""

    def __init__(self, context: Context, adopter: Adopter) -> None:
        self._context = context
        self._view = context.view
        self._adopter = adopter
        self._due: dict[str, float] = {}
        self._lacking_nodes: dict[str, int] | None = None
        """By gang. It is worked out for all of them at once, so only once in a period."""

    async def run(self) -> None:
        for key in self._view.jobs_with_live_pods():
            self.pod_changed(key, True)
        async with NamespaceLanes() as lanes:
            while True:
                await asyncio.sleep(_PERIOD_SECONDS)
                now, self._lacking_nodes = time.monotonic(), None
                for key in self._adopter.obstacles.keys() - self._due.keys():
                    self._due[key] = now
                due = [key for key, at in self._due.items() if at <= now and lanes.is_free(key)]
                due.sort(key=self._due.__getitem__)
                await lanes.each(self._write, due[:_GANGS_PER_PERIOD], limit=1)

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if new and new.adopted:
            self._soon(new.key)

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        record = self._view.jobs.get(job)
        if newsworthy and (record.adopted if record else job in self._adopter.obstacles):
            self._soon(job)

    def _soon(self, key: str, seconds: float = _PERIOD_SECONDS) -> None:
        """Most pods are bound before then, and cost no write."""
        at = time.monotonic() + seconds
        self._due[key] = min(self._due.get(key, at), at)

    async def _write(self, key: str) -> None:
        del self._due[key]
        pods = [pod for pod in self._view.live_pods_of(key).values() if pod.adopted]
        waiting = [pod for pod in pods if not (pod.place or pod.deleting or pod.gated)]
        record = self._view.jobs.get(key)
        changes = [(pod, _ERASE) for pod in pods if pod.place and PENDING_REASON in marks(pod.raw)]
        if waiting:
            why = await self._reason(key, record)
            self._soon(key, _REFRESH_SECONDS if why else _PERIOD_SECONDS)
            lsf = bool(record and record.adoption.lsf)
            lacking = await self._pods_lacking_nodes(key) if why else 0
            changes += [
                (pod, note)
                for at, pod in enumerate(sorted(waiting, key=lambda pod: pod.name))
                if why and (note := _note(pod, why, lsf, lacks_only_nodes=at < lacking))
            ]

        async def write(change: tuple[JobPod, Json]) -> None:
            try:
                await patch_status(self._context.kube, change[0].raw, change[1])
            except ApiError as error:
                log.debug("cannot write on pod %s: %s", change[0].name, error)
                passing = not error.refused and error.code != 404
                self._soon(key, _PERIOD_SECONDS if passing else _REFRESH_SECONDS)

        await map_concurrently(write, changes, limit=8)

    async def _pods_lacking_nodes(self, key: str) -> int:
        def count(core: Scheduler) -> int:
            if (lacking := self._lacking_nodes) is None:
                lacking = self._lacking_nodes = core.pods_lacking_only_nodes(time.time())
            return lacking.get(key, 0)

        return await self._view.ask(count)

    async def _reason(self, key: str, record: JobRecord | None) -> StopOrder | None:
        if record is None or not record.adopted or record.finished:
            return self._adopter.obstacles.get(key)
        status, allocation = record.status, record.allocation
        if obstacle := self._view.obstacle(record):
            return obstacle
        if allocation.offered or record.adoption.seats:
            return None  # A write now would only make the bind try again.
        aside = "".join(f" {warning}." for warning in status.warnings if warning.startswith("Pod "))
        if not record.request.eligible and status.reason != WAITING[0]:
            extra = aside if allocation.active else ""
            return StopOrder(reason=status.reason, message=status.message + extra)

        def explain(core: Scheduler) -> StopOrder | None:
            if not core.has_job(key):
                return None
            found = core.explain(key, time.time())
            reason = "WaitingToGrow" if found.reason == "Running" else found.reason
            message = word(found.message, Reader.of(record.namespace))
            return StopOrder(reason=reason, message=message + aside)

        return await self._view.ask(explain)


_ERASE = {"metadata": {"annotations": {PENDING_REASON: None, LSF_PENDING_REASON: None}}}


def _note(pod: JobPod, why: StopOrder, lsf: bool, *, lacks_only_nodes: bool) -> Json | None:
    text, found = f"{why.reason}: {why.message}", marks(pod.raw)
    annotations = {PENDING_REASON: text}
    if lsf or uses_lsf(found):
        annotations[LSF_PENDING_REASON] = text
    # Autoscalers add nodes for exactly the first reason. The second is Volcano's for other waits.
    reason = "Unschedulable" if lacks_only_nodes else "Undetermined"
    conditions = (pod.raw.get("status") or {}).get("conditions") or ()
    if annotations.items() <= found.items() and any(c.get("reason") == reason for c in conditions):
        return None
    condition = pod_condition("PodScheduled", "False", reason, text)
    if PENDING_REASON in found:
        del condition["lastTransitionTime"]
    metadata = {"annotations": annotations, **unchanged(pod.raw)}
    return {"metadata": metadata, "status": {"conditions": [condition]}}
