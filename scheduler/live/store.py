"""Reads and compare-and-swaps job records, and shows the view every version that it meets."""

from collections.abc import Awaitable, Callable

from cachetools import TTLCache

from muster.errors import JobNotFound
from muster.models.status import JobStatus, Phase
from muster.values.base import Json
from scheduler.kube.client import KubeClient, key_of
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import POD_GROUP
from scheduler.live.view import ClusterView
from scheduler.protocol import Mode
from scheduler.records.reading import read_record, readable
from scheduler.records.record import CHECKPOINT, FINALIZER, Edit, JobRecord, group_status, is_job

Change = Callable[[JobRecord], Edit | None]
"""Returns what to write, given the stored record. It may be called several times."""

_CONFLICT_TRIES = 20
_MOST_NAMESPACES, _TRUST_SECONDS = 10_000, 3.0
_ANNOTATIONS_BYTES = 256 * 1024
"""All that Kubernetes allows an object."""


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

    async def _swap(self, record: JobRecord, edit: Edit) -> JobRecord | None:
        annotations = {
            name: text
            for name, text in edit.annotations().items()
            if record.annotations.get(name) != text
        }
        merged = record.annotations | annotations
        if sum(len(f"{name}{text}".encode()) for name, text in merged.items()) > _ANNOTATIONS_BYTES:
            annotations[CHECKPOINT] = ""  # The pods can stand in for it.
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


async def _nothing(record: JobRecord) -> None:
    pass
