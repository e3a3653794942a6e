"""What the ways of asking an autoscaler share: labelled objects that stand for a job's request."""

import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import orjson

from muster.values.base import Json
from orchestrator.controllers.autoscaler.pod_templates import REQUEST_LABEL
from scheduler.concurrency import map_concurrently
from scheduler.core.model.scale_up import AutoscalerAnswer, PodsWanted, ScaleUp
from scheduler.kube.client import KubeClient, key_of
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import Kind
from scheduler.kube.watch import Watch
from scheduler.records.record import JobRecord

_FOR_JOB, _DIGEST = "muster.sh/for-job", "muster.sh/digest"
_OURS = {"labelSelector": REQUEST_LABEL}


def request_name(record: JobRecord, scale_up: ScaleUp) -> str:
    """Whichever replica works it out, it is the same, so Kubernetes refuses a second copy."""
    return f"{record.name[:40].rstrip('.-')}-{digest([record.uid, scale_up.asked_at])}"


def digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value)).hexdigest()[:10]


def metadata_for(job: str, request: str, namespace: str, name: str, contents: str) -> Json:
    """An object whose `contents` are no longer those that are wanted is replaced."""
    return {
        "namespace": namespace,
        "name": name,
        "labels": {REQUEST_LABEL: request},
        "annotations": {_FOR_JOB: job, _DIGEST: contents},
    }


def _identity(obj: Json) -> tuple[str, str, str | None]:
    return obj["kind"], key_of(obj), (obj["metadata"].get("annotations") or {}).get(_DIGEST)


class Provider(ABC):
    """Keeps the objects that ask for each job's nodes, and reads the autoscaler's answers."""

    kinds: Sequence[Kind]
    """In the order in which they are created. They are deleted in reverse."""
    namespace: str | None = None
    """Set if all its objects are in one."""

    def __init__(self, kube: KubeClient, on_change: Callable[[str | None], None]) -> None:
        """`on_change` gets the key of a job whose objects have changed."""
        self._kube, self._on_change = kube, on_change
        self._by_job: dict[str, dict[tuple[str, str], Json]] = defaultdict(dict)
        self._job_of: dict[tuple[str, str], str] = {}
        self.watches = {
            kind.name: Watch(
                kube, kind, partial(self._note, kind.name), _OURS, namespace=self.namespace
            )
            for kind in self.kinds
        }

    @abstractmethod
    def describe(
        self, record: JobRecord, scale_up: ScaleUp, wanted: Sequence[PodsWanted]
    ) -> list[Json]:
        """The objects that should exist for an open request."""

    @abstractmethod
    def answer(self, job: str, request: str) -> AutoscalerAnswer: ...

    @property
    def jobs(self) -> set[str]:
        """Those for which some object exists."""
        return set(self._by_job)

    def objects_of(self, job: str, request: str) -> list[Json]:
        objects = self._by_job.get(job, {}).values()
        return [obj for obj in objects if obj["metadata"]["labels"][REQUEST_LABEL] == request]

    async def delete_all_but(self, job: str, keep: Sequence[Json]) -> None:
        wanted = set(map(_identity, keep))
        stale = [obj for obj in self._by_job.get(job, {}).values() if _identity(obj) not in wanted]
        for kind in reversed(self.kinds):
            own = [obj for obj in stale if obj["kind"] == kind.name]
            await map_concurrently(partial(self._delete, kind), own)

    async def create_missing(self, job: str, objects: Sequence[Json]) -> None:
        for kind in self.kinds:
            own = [obj for obj in objects if obj["kind"] == kind.name]
            await map_concurrently(partial(self._ensure, kind, job), own)

    async def withdraw_all(self) -> None:
        """For a provider that is not in use: remove what an earlier setting left behind."""
        for kind in reversed(self.kinds):
            try:
                found, _ = await self._kube.list(kind, self.namespace, _OURS)
            except ApiError as error:
                if error.code in (403, 404):  # Without the right or the CRD, it was never in use.
                    return
                raise
            await map_concurrently(partial(self._delete, kind), found)

    async def _finish(self, obj: Json) -> None:  # noqa: B027
        """Whatever an object needs once it exists. A crash may have come in between."""

    async def _ensure(self, kind: Kind, job: str, wanted: Json) -> None:
        metadata, obj = wanted["metadata"], self._by_job.get(job, {}).get(_identity(wanted)[:2])
        if obj is None:
            try:
                obj = await self._kube.create(kind, wanted)
            except ApiError as error:
                if error.code != 409:
                    raise
                if not (obj := await self._kube.get(kind, metadata["namespace"], metadata["name"])):
                    raise
            self.watches[kind.name].offer(obj)
        await self._finish(obj)

    async def _delete(self, kind: Kind, obj: Json) -> None:
        metadata = obj["metadata"]
        await self._kube.delete(kind, metadata["namespace"], metadata["name"], metadata["uid"])
        self._note(kind.name, obj, True)

    def _note(self, kind: str, obj: Json, deleted: bool) -> None:
        key, metadata = (kind, key_of(obj)), obj["metadata"]
        if (job := self._job_of.get(key)) is not None:
            if deleted and self._by_job[job][key]["metadata"]["uid"] != metadata["uid"]:
                return
            del self._job_of[key], self._by_job[job][key]
            if not self._by_job[job]:
                del self._by_job[job]
            self._on_change(job)
        job = (metadata.get("annotations") or {}).get(_FOR_JOB)
        if job and not deleted and "deletionTimestamp" not in metadata:
            self._job_of[key], self._by_job[job][key] = job, obj
            self._on_change(job)
