"""Finds out, by dry runs, which writes Kubernetes refuses, and when it takes them again."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable
from contextlib import suppress

from muster.errors import JobNotFound, Unavailable
from muster.models.status import Phase
from muster.values.base import Json
from scheduler.kube import kinds
from scheduler.kube.client import MERGE_PATCH, KubeClient
from scheduler.kube.errors import ApiError
from scheduler.live.mirror import occupied_slots
from scheduler.live.quarantine import JOBS_PER_NAMESPACE, Operation
from scheduler.live.store import JobStore, RecordTooLarge
from scheduler.live.view import ClusterView, Observer
from scheduler.protocol import Mode
from scheduler.records.pods import JOB_LABEL, SCHEDULER_NAME
from scheduler.records.record import Edit, JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_PATIENCE_SECONDS = 4.0
"""A workflow that is this late in acting on its job may be failing to write."""
_TRUST_SECONDS = 3.0
"""How long a dry run that got through speaks for its namespace."""
_LONGEST_PAUSE = 60.0


async def webhook_failure(dry_run: Awaitable[Json]) -> str | None:
    """For a made-up object, to which Kubernetes may object for any number of other reasons."""
    try:
        await dry_run
    except ApiError as error:
        if error.webhook_failed:
            return str(error)
        if error.transient:
            raise
    return None


async def binding_failure(kube: KubeClient, namespace: str) -> str | None:
    """Admission comes before Kubernetes finds that there is no such pod."""
    name = "muster.probe"  # No job's name has a dot.
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}}
    binding["target"] = {"kind": "Node", "name": name}
    path = kinds.POD.path(namespace, name, "binding")
    return await webhook_failure(kube.dry_run("POST", path, binding))


class WriteProber(Observer):
    """Keeps the quarantine. Each namespace is probed by a task of its own, as any may hang."""

    def __init__(self, kube: KubeClient, view: ClusterView, store: JobStore) -> None:
        self._kube = kube
        self._view = view
        self._store = store
        self._quarantine = view.quarantine
        self._suspects: dict[str, float] = {}
        """Jobs that have changed, and when to see whether their workflow has followed."""
        self._trusted: dict[tuple[str, Operation], float] = {}
        self._strikes = Counter[str]()
        self._not_before: dict[str, float] = {}

    async def run(self) -> None:
        for record in self._view.jobs.values():
            self.job_changed(None, record)
        reviews: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(_PERIOD_SECONDS)
                now = time.monotonic()
                self._trusted = {key: until for key, until in self._trusted.items() if until > now}
                reviews = {name: task for name, task in reviews.items() if not task.done()}
                due: dict[str, list[str]] = {name: [] for name in self._quarantine.refusals}
                for key, at in self._suspects.items():
                    if at <= now:
                        due.setdefault(key.partition("/")[0], []).append(key)
                for name in due.keys() - reviews.keys():
                    reviews[name] = tasks.create_task(self._review(name, due[name]))

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if old:
            self._strikes.pop(old.key, None)
            self._not_before.pop(old.key, None)
            self._suspects.pop(old.key, None)
        if new and not new.finished:
            if new.fault:
                self._quarantine.refuse(new.key, Operation.READ, new.fault)
            set_back = old and new.request.setbacks > old.request.setbacks
            self._suspects[new.key] = time.monotonic() + (0 if set_back else _PATIENCE_SECONDS)

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        if newsworthy:
            self._suspects.setdefault(job, time.monotonic() + _PATIENCE_SECONDS)

    def note_refusal(self, job: str, error: ApiError) -> None:
        """Of a real write. A dry run may pass where that fails, so each time it rests longer."""
        operation = Operation.GROW if isinstance(error, RecordTooLarge) else Operation.RECORD
        self._refuse(job, operation, str(error))
        self._strikes[job] += 1
        pause = min(2.0 ** min(self._strikes[job] - 1, 10), _LONGEST_PAUSE)
        self._not_before[job] = time.monotonic() + pause

    async def allows(self, record: JobRecord, *operations: Operation) -> bool:
        """If not, the job is quarantined. Raises Unavailable if Kubernetes gives no verdict."""
        for operation in operations:
            if self._trusted.get((record.namespace, operation), 0) > time.monotonic():
                continue
            if failure := await self._try(record, operation):
                self._refuse(record.key, operation, failure)
                return False
            self._trusted[record.namespace, operation] = time.monotonic() + _TRUST_SECONDS
        return True

    def _refuse(self, job: str, operation: Operation, message: str) -> None:
        if operation not in self._quarantine.refused(job):
            log.warning("setting %s aside, as Muster cannot %s: %s", job, operation, message)
        self._quarantine.refuse(job, operation, message)

    async def _review(self, namespace: str, suspects: list[str]) -> None:
        with suppress(Unavailable):
            await self._lift_mended(namespace)
            for key in suspects:
                self._suspects.pop(key, None)
                record = self._view.jobs.get(key)
                if record and (overdue := self._overdue(record)):
                    self._suspects[key] = time.monotonic() + _PATIENCE_SECONDS
                    refused = self._quarantine.refused(key)
                    await self.allows(record, *(each for each in overdue if each not in refused))

    def _overdue(self, record: JobRecord) -> list[Operation]:
        """What its workflow should have done by now, and may be failing at."""
        if record.finished or record.fault:
            return []
        allocation, pods = record.allocation, self._view.live_pods_of(record.key).values()
        if record.mode is Mode.MUSTER:
            idle = allocation.members.keys() - {pod.slot for pod in pods}
            behind = bool(idle or allocation.draining)
        else:
            behind = record.request.eligible and not pods
        stopping = record.status.phase is Phase.STOPPING or allocation.draining
        overdue = {
            Operation.RECORD: behind or record.deleting or (allocation.stopping and not pods),
            Operation.STOP: stopping and not all(pod.deleting for pod in pods),
            Operation.START: record.request.setbacks and not allocation.claimed,
        }
        return [operation for operation, applies in overdue.items() if applies]

    async def _lift_mended(self, namespace: str) -> None:
        failures = Counter[Operation]()
        for job, operation in list(self._quarantine.refusals.get(namespace, ())):
            if operation is not Operation.READ and failures[operation] == JOBS_PER_NAMESPACE:
                continue
            record = self._view.jobs.get(job)
            if record and not record.finished:
                if self._not_before.get(job, 0) > time.monotonic():
                    failures[operation] += 1
                    continue
                if failure := await self._try(record, operation):
                    self._quarantine.refuse(job, operation, failure)
                    failures[operation] += 1
                    continue
            if operation in (Operation.READ, Operation.RECORD):
                await self._thaw(namespace)
            self._quarantine.lift(job, operation)

    async def _thaw(self, namespace: str) -> None:
        """Frozen jobs' slots without a pod were open to others, so take them off the records."""

        def release(record: JobRecord) -> Edit | None:
            occupied = occupied_slots(record, self._view.live_pods_of(record.key).values())
            allocation, fence = record.allocation, self._view.watches[kinds.POD].newest
            idle = allocation.active.keys() - occupied if record.direct_start.closed else set()
            if not (idle or allocation.offered):
                return None
            return Edit(allocation=allocation.without_offer().released(idle, fence))

        for record in list(self._view.jobs.values()):
            mended = record.namespace == namespace and not record.fault
            if mended and self._quarantine.restrictions(record.key).frozen and release(record):
                try:
                    await self._store.update(record.key, record.uid, release)
                except JobNotFound:
                    continue
                except ApiError as error:
                    if not error.refused:
                        raise
                    self.note_refusal(record.key, error)

    async def _try(self, record: JobRecord, operation: Operation) -> str | None:
        """What Kubernetes has against it."""
        kube, namespace = self._kube, record.namespace
        if operation is Operation.READ:
            return record.fault
        if operation is Operation.GROW:
            return None  # Only the next grant can tell.
        if operation is Operation.START:
            creation = None if record.adopted else await self._creation_failure(record)
            return creation or await binding_failure(kube, namespace)
        try:
            if operation is Operation.RECORD:
                edit = Edit(record.allocation.changed(number=record.allocation.number + 1))
                change = {"metadata": {"annotations": edit.annotations()}}
                path = kinds.POD_GROUP.path(namespace, record.name)
                await kube.dry_run("PATCH", path, change, MERGE_PATCH)
            elif pod := next(iter(self._view.live_pods_of(record.key)), None):
                await kube.dry_run("DELETE", kinds.POD.path(namespace, pod))
        except ApiError as error:
            if error.transient and not error.refused:
                raise
            return str(error) if error.refused else None
        return None

    async def _creation_failure(self, record: JobRecord) -> str | None:
        """Only the job's workflow has its pods' specs, so this one has just their labels."""
        labels = {JOB_LABEL: record.name}
        for task in record.gang.tasks[:1]:
            labels |= task.template.get("metadata", {}).get("labels") or {}
        container = {"name": "probe", "image": "pause"}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"generateName": f"{record.name}-", "labels": labels},
            "spec": {"schedulerName": SCHEDULER_NAME, "containers": [container]},
        }
        path = kinds.POD.path(record.namespace)
        return await webhook_failure(self._kube.dry_run("POST", path, pod))
