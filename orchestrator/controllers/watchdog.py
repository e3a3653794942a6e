"""Fails the pods of a job that has printed nothing for its `silenceLimit`."""

import asyncio
import logging
import re
import time

from activities.context import Context
from muster.models.files import HOLDER
from muster.values.duration import format_duration
from scheduler.concurrency import Bulkhead, map_concurrently
from scheduler.health.silence import HUNG, SILENCE_LIMIT, SilenceClock
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.live.view import Observer
from scheduler.protocol import Fate
from scheduler.records.pods import JobPod

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_PATIENCE_SECONDS = 20.0
_LOOKS_IN_FLIGHT = 32
_DISK_PRESSURE = "node.kubernetes.io/disk-pressure"
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d) ")


class Watchdog(Observer):
    """Asks the kubelets themselves, since the archive may be behind, or down."""

    def __init__(self, context: Context) -> None:
        self._kube, self._view, self._election = context.kube, context.view, context.election
        self._jobs: set[str] = set()
        self._clocks: dict[tuple[str, str], SilenceClock] = {}
        """By job, and by the UID of a pod that works by itself."""
        self._looking: set[tuple[str, str]] = set()
        self._looks = Bulkhead(_LOOKS_IN_FLIGHT)

    def pod_replaced(self, old: JobPod | None, new: JobPod | None) -> None:
        if new and new.alive and _limit(new):
            self._jobs.add(new.job)

    async def run(self) -> None:
        self._jobs.update(self._view.jobs_with_live_pods())
        self._looking.clear()
        async with asyncio.TaskGroup() as looks:
            while True:
                began, groups = time.thread_time(), self._groups()
                self._clocks = {
                    key: self._clocks.get(key) or SilenceClock(_limit(pods[0]))
                    for key, pods in groups.items()
                }
                for key, clock in self._clocks.items():
                    if key not in self._looking and clock.is_due(time.monotonic()):
                        self._looking.add(key)
                        looks.create_task(self._look(key, clock, groups[key]))
                await asyncio.sleep(max(_TICK_SECONDS, 100 * (time.thread_time() - began)))

    def _groups(self) -> dict[tuple[str, str], list[JobPod]]:
        """A gang is silent only if all its members are: often just one of them prints."""
        groups: dict[tuple[str, str], list[JobPod]] = {}
        for job in list(self._jobs):
            record, live = self._view.jobs.get(job), self._view.live_pods_of(job).values()
            pods = [pod for pod in live if _limit(pod)]
            if not pods:
                self._jobs.remove(job)
            if record is None or record.finished or record.allocation.stopping:
                continue
            alone = record.in_turn
            for pod in pods:
                # One without a node or a problem waits for other tasks, and is not late.
                if record.owns(pod) and not pod.deleting and (pod.place or pod.problem):
                    groups.setdefault((job, pod.uid if alone else ""), []).append(pod)
        return groups

    async def _look(self, key: tuple[str, str], clock: SilenceClock, pods: list[JobPod]) -> None:
        began = time.monotonic()
        try:
            lines = await map_concurrently(lambda pod: self._last_lines(pod, clock), pods)
            last = None if None in lines else frozenset(lines)
            if clock.look(last, began, time.monotonic()):
                self._election.require()
                await map_concurrently(self._fail, pods)
        except ApiError as error:
            log.debug("cannot stop the hung pods of %s yet: %s", key[0], error)
        finally:
            self._looking.discard(key)

    async def _last_lines(self, pod: JobPod, clock: SilenceClock) -> tuple[object, ...] | None:
        """None if the pod is not running, or if any of its logs cannot be read or written."""
        statuses = (pod.raw.get("status") or {}).get("containerStatuses") or ()
        running = [each["name"] for each in statuses if "running" in each.get("state", {})]
        running = [name for name in running if name != HOLDER]
        if not (pod.fate is Fate.RUNNING and pod.place and running) or self._lacks_disk(
            pod.place.node
        ):
            return None
        path, lines = kinds.POD.path(pod.job.partition("/")[0], pod.name, "log"), []
        for container in running:
            params = {"container": container, "tailLines": "1", "timestamps": "true"}
            try:
                async with self._looks.place(pod.place.node), asyncio.timeout(_PATIENCE_SECONDS):
                    line, size = b"", 0
                    async for chunk in self._kube.stream(path, params):
                        line, size = line or chunk[:256], size + len(chunk)
            except (ApiError, TimeoutError):
                return None
            # A kubelet that cannot find the log says so in a reply that is otherwise a success.
            if not (stamp := _STAMP.match(line)) and size:
                return None
            if clock.is_lost((pod.uid, pod.restarts, container), empty=not size):
                return None
            lines.append((stamp and stamp[0], size))  # A progress bar's line only grows.
        return pod.uid, pod.restarts, *lines

    def _lacks_disk(self, node: str) -> bool:
        """On a full disk the runtime drops lines, and the container goes on."""
        spec = self._view.objects[kinds.NODE].get(f"/{node}", {}).get("spec") or {}
        return any(taint["key"] == _DISK_PRESSURE for taint in spec.get("taints") or ())

    async def _fail(self, pod: JobPod) -> None:
        """The kubelet ends it, so it fails as any pod does. A deleted one would count as lost."""
        if HUNG not in pod.raw["metadata"]["annotations"]:
            marks = {HUNG: f"no output for {format_duration(_limit(pod))}"}
            metadata = {"uid": pod.uid, "annotations": marks}
            change = {"metadata": metadata, "spec": {"activeDeadlineSeconds": 1}}
            await self._kube.patch(kinds.POD, pod.job.partition("/")[0], pod.name, change)


def _limit(pod: JobPod) -> float:
    text = (pod.raw["metadata"].get("annotations") or {}).get(SILENCE_LIMIT, "")
    return float(text) if text.isdecimal() and len(text) < 12 and not pod.adopted else 0.0
