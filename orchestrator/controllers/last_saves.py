"""Tells a pod's sidecar that the program has ended, and how, so that it makes its last save.

A kubelet would tell it too, by SIGTERM, but kills it a grace period later. So a container of
Muster's keeps the pod running, and the news goes by an annotation that the pod has as a file.
"""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import datetime

from muster.files.outcomes import FAILED, KILLED, RUNNING, SUCCEEDED
from muster.models.files import ENDING
from muster.values.base import Json
from scheduler.concurrency import NamespaceLanes
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.live.view import ClusterView, Observer
from scheduler.records.pods import JobPod, ends_so_far, has_holder

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_PATCHES_IN_FLIGHT = 16
_FATAL_SIGNALS = 4, 6, 7, 8, 9, 11
"""Linux's ILL, ABRT, BUS, FPE, KILL and SEGV. A program that handles TERM may exit as if by it."""


class LastSaves(Observer):
    """The leader's loop that annotates each pod whose last save is due."""

    def __init__(self, kube: KubeClient, view: ClusterView) -> None:
        self._kube = kube
        self._view = view
        self._due: dict[str, JobPod] = {}
        self._stirred = asyncio.Event()

    async def run(self) -> None:
        for job in self._view.jobs_with_live_pods():
            for pod in self._view.live_pods_of(job).values():
                self.pod_replaced(None, pod)
        async with NamespaceLanes() as lanes:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS if self._due else None):
                        await self._stirred.wait()
                self._stirred.clear()
                await lanes.each(self._tell, list(self._due), _PATCHES_IN_FLIGHT)

    def pod_replaced(self, old: JobPod | None, new: JobPod | None) -> None:
        if old and self._due:
            self._due.pop(_key(old), None)
        if new and _awaits_news(new):
            self._due[_key(new)] = new
            self._stirred.set()

    async def _tell(self, key: str) -> None:
        if not (pod := self._due.get(key)):
            return
        namespace = pod.raw["metadata"]["namespace"]
        metadata = {"uid": pod.uid, "annotations": {ENDING: ending_of(ends_so_far(pod.raw))}}
        try:
            await self._kube.patch(kinds.POD, namespace, pod.name, {"metadata": metadata})
        except ApiError as error:
            log.debug("cannot start the last save of %s yet: %s", key, error)
        else:
            self._due.pop(key, None)


def ending_of(ends: list[Json]) -> str:
    """How and when each failed container ended, the killed first. Any could have torn a file."""
    failed = sorted((end for end in ends if end.get("exitCode")), key=_was_killed, reverse=True)
    lines = [f"{KILLED if _was_killed(end) else FAILED} {_time_of(end):.0f}" for end in failed]
    if not all(ends):
        lines.insert(0, RUNNING)
    return "\n".join(lines) or f"{SUCCEEDED} {max(map(_time_of, ends)):.0f}"


def _was_killed(end: Json) -> bool:
    return end.get("reason") == "OOMKilled" or end["exitCode"] - 128 in _FATAL_SIGNALS


def _time_of(end: Json) -> float:
    """By the node's clock, as its files' times are."""
    finished = end.get("finishedAt")
    return datetime.fromisoformat(finished).timestamp() if finished else time.time()


def _awaits_news(pod: JobPod) -> bool:
    """A deleted pod's file is not updated, so one container's failure is told at once."""
    if pod.deleting or not (pod.alive and has_holder(pod.raw)):
        return False
    told = (pod.raw["metadata"].get("annotations") or {}).get(ENDING, RUNNING).splitlines()
    if told[:1] != [RUNNING]:
        return False
    failed = sum(bool(end.get("exitCode")) for end in ends_so_far(pod.raw))
    return pod.saving or (pod.raw["spec"].get("restartPolicy") == "Never" and failed >= len(told))


def _key(pod: JobPod) -> str:
    return f"{pod.raw['metadata']['namespace']}/{pod.uid}"
