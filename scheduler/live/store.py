"""Reads and compare-and-swaps job records, and shows the view every version that it meets."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from cachetools import TTLCache

from muster.errors import JobNotFound
from muster.models import timeline
from muster.models.status import JobStatus, Phase
from muster.values.base import Json
from scheduler.kube.client import KubeClient, key_of
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import POD_GROUP
from scheduler.live.view import ClusterView
from scheduler.protocol import RECORD_TOO_LARGE, Mode
from scheduler.records.fence import Fence
from scheduler.records.fitting import MOST_BYTES, RESERVE_BYTES, fitted
from scheduler.records.reading import read_record, readable
from scheduler.records.record import FINALIZER, Edit, JobRecord, group_status, is_job

Change = Callable[[JobRecord], Edit | None]
"""Returns what to write, given the stored record. It may be called several times."""

_CONFLICT_TRIES = 20
_MOST_NAMESPACES, _TRUST_SECONDS = 10_000, 3.0


class RecordTooLarge(ApiError):
    """What was to be added would leave a job's workflow no room to write."""

    def __init__(self) -> None:
        super().__init__(
            422,
            "its record, with its pods' nodes and devices, would pass the 256 KiB that Kubernetes "
            "allows a PodGroup's annotations; split the job",
        )


class JobStore:
    """Reads and writes job records, which are kept on PodGroups."""

    def __init__(self, kube: KubeClient, view: ClusterView, volcano_installed: bool) -> None:
        self._kube = kube
        self._view = view
        self.volcano_installed = volcano_installed
        self.writable = TTLCache[str, None](_MOST_NAMESPACES, _TRUST_SECONDS)
        """The namespaces in which an update of a record has just got through."""
        self.before_removal: Callable[[JobRecord], Awaitable[None]] = _nothing
        """Gets each record's last version before it goes, and can stop that by raising."""

    def writes_status(self, mode: Mode) -> bool:
        """A real Volcano writes every PodGroup's status itself."""
        return not self.volcano_installed and mode is not Mode.VOLCANO

    def hides_resources(self, mode: Mode, status: JobStatus) -> bool:
        """Volcano sets aside `minResources` for every PodGroup, even one that it will never run."""
        its_own = mode is Mode.VOLCANO and not (status.phase.final or status.phase is Phase.HELD)
        return (self.volcano_installed or mode is Mode.VOLCANO) and not its_own

    async def read(self, key: str) -> JobRecord | None:
        """For whatever acts on the job. Raises UnreadableRecord."""
        record = await self.inspect(key)
        return record and readable(record)

    async def inspect(self, key: str) -> JobRecord | None:
        """The record, even if it has a `fault`."""
        pod_group = await self._kube.get(POD_GROUP, *key.split("/", 1))
        return self._met(pod_group) if pod_group and is_job(pod_group) else None

    async def create(self, pod_group: Json) -> JobRecord:
        _require_reserve(pod_group["metadata"]["annotations"])
        return self._met(await self._kube.create(POD_GROUP, pod_group))

    async def take_over(self, pod_group: Json, change: Json) -> JobRecord:
        """Make a record of a PodGroup that exists, unless it has changed since it was read."""
        if is_job(pod_group):
            await self.before_removal(read_record(pod_group))
        metadata = pod_group["metadata"]
        guard = {"resourceVersion": metadata["resourceVersion"]}
        patch = change | {"metadata": change["metadata"] | guard}
        return self._met(
            await self._kube.patch(POD_GROUP, metadata["namespace"], metadata["name"], patch)
        )

    async def delete(self, record: JobRecord) -> None:
        await self.before_removal(record)
        await self._kube.delete(POD_GROUP, record.namespace, record.name, record.uid)

    async def discard(self, record: JobRecord) -> None:
        """Delete a record that no workflow can close. The garbage collector takes what it owns."""
        change = {"metadata": {"uid": record.uid, "finalizers": None}}
        await self.before_removal(record)
        await self._kube.patch(POD_GROUP, record.namespace, record.name, change)
        await self._kube.delete(POD_GROUP, record.namespace, record.name, record.uid)

    async def update(self, key: str, uid: str, change: Change) -> JobRecord:
        """Apply `change` to the stored record and return the result, which is never stale."""
        # Trying the view's copy first saves a read. Only a successful swap proves it current.
        cached = self._view.jobs.get(key)
        if cached and cached.uid == uid and not cached.fault:
            try:
                edit = change(cached)
            except Exception:
                edit = None
            if edit and (record := await self._swap(cached, edit)):
                return record
        for _ in range(_CONFLICT_TRIES):
            current = await self.read(key)
            if current is None or current.uid != uid:
                raise JobNotFound(f"the PodGroup of job {key} was deleted")
            if (edit := change(current)) is None:
                return current
            if record := await self._swap(current, edit):
                return record
        raise ApiError(429, f"the PodGroup of job {key} keeps changing")

    async def fail_as_too_large(self, record: JobRecord, error: RecordTooLarge) -> None:
        """For a waiting job, which would otherwise be granted the same for ever."""

        def change(current: JobRecord) -> Edit | None:
            if current.finished or current.allocation.claimed:
                return None
            now, status = datetime.now(UTC), current.status.model_copy(deep=True)
            timeline.enter(
                status, now, Phase.FAILED, RECORD_TOO_LARGE, f"It cannot start: {error}."
            )
            status.finished_at = now
            return Edit(status=status, allocation=current.allocation.cleared())

        await self.update(record.key, record.uid, change)

    async def _swap(self, record: JobRecord, edit: Edit) -> JobRecord | None:
        if self._view.one_request_landed(record):
            edit = replace(edit, direct_start=Fence())
        annotations = {
            name: text
            for name, text in edit.annotations().items()
            if record.annotations.get(name) != text
        }
        merged = record.annotations | annotations
        if edit.receipts or _gains_slots(record, edit):
            _require_reserve(merged)
        annotations |= fitted(merged) or {}
        metadata: Json = {"resourceVersion": str(record.version), "annotations": annotations}
        patch: Json = {"metadata": metadata}
        if not record.adopted:
            # Nobody applies Muster's own PodGroups, and tracking fields is much of a write's cost.
            metadata["managedFields"] = [{}]
        if edit.spec:
            patch["spec"] = edit.spec
        if edit.status and not record.adopted and self.hides_resources(record.mode, edit.status):
            patch["spec"] = (edit.spec or {}) | {"minResources": None}
        if edit.status and self.writes_status(record.mode):
            patch["status"] = group_status(edit.status, record.adopted)
        if edit.status and edit.status.phase.final:
            finalizers = record.raw["metadata"].get("finalizers", ())
            metadata["finalizers"] = [name for name in finalizers if name != FINALIZER]
            if record.deleting:
                last = record.raw["metadata"] | {"annotations": merged}
                await self.before_removal(JobRecord(record.raw | {"metadata": last}))
        try:
            stored = await self._kube.patch(POD_GROUP, record.namespace, record.name, patch)
        except ApiError as error:
            if error.code in (404, 409):
                return None
            raise
        self.writable[record.namespace] = None
        # Removing the last finalizer deletes the object, and the reply is then not a new version.
        return JobRecord(stored) if record.deleting else self._met(stored)

    def _met(self, pod_group: Json) -> JobRecord:
        self._view.watches[POD_GROUP].offer(pod_group)
        return read_record(pod_group, self._view.jobs.get(key_of(pod_group)))


def _gains_slots(record: JobRecord, edit: Edit) -> bool:
    if (new := edit.allocation) is None:
        return False
    old = record.allocation
    return bool(new.offered.keys() - old.offered.keys() or new.hold.keys() - old.hold.keys())


def _require_reserve(annotations: Mapping[str, str]) -> None:
    if fitted(annotations, MOST_BYTES - RESERVE_BYTES) is None:
        raise RecordTooLarge


async def _nothing(record: JobRecord) -> None:
    pass
