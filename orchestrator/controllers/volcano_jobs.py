"""Runs the Volcano Jobs that are stored in the cluster, in place of Volcano's controller."""

import asyncio
import hashlib
import logging
import time
from contextlib import suppress
from datetime import datetime

from activities.context import Context
from activities.pods.adopted import unchanged
from activities.volumes.claims import claims_of, set_owner
from muster.errors import InvalidJob, JobConflict, JobNotFound, Unavailable
from muster.manifests import read_job
from muster.manifests.checks.names import legal_name
from muster.models.status import Phase
from muster.values.base import Json
from orchestrator.backend.jobs import Jobs
from orchestrator.controllers.volcano_detector import VolcanoDetector
from orchestrator.controllers.volcano_status import (
    FINAL_PHASES,
    in_state,
    replacing,
    task_status_count,
    volcano_status,
)
from scheduler.concurrency import Bulkhead
from scheduler.kube import kinds
from scheduler.kube.client import key_of
from scheduler.kube.errors import ApiError
from scheduler.kube.watch import Watch
from scheduler.live.view import Observer
from scheduler.records.origin import Origin, digest, namespace_submitter
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

SOURCE_LABEL = "muster.sh/volcano-job"
_SUBMITTED = "muster.sh/job"
"""In `status.controlledResources`. A Volcano Job that has it is never submitted again."""
_AT_ONCE = 16
_RETRY_SECONDS = 1.0
_LIVE_REASON_SECONDS = 30.0
_MISSING_NEIGHBOUR = ("QueueNotFound", "ReservationNotFound", "PriorityClassNotFound")
_NEIGHBOUR_SECONDS = 3.0
"""How long a new Job waits for a queue or a class that the same `kubectl apply` may bring."""


class VolcanoJobs(Observer):
    """Submits a job for each Volcano Job, and copies the job's status back to it.

    It sets no finalizer: a job is deleted whenever the Job that its label names is gone.
    """

    def __init__(self, context: Context, jobs: Jobs, volcano: VolcanoDetector) -> None:
        self._context = context
        self._jobs = jobs
        self._volcano = volcano
        self._watch = Watch(context.kube, kinds.VOLCANO_JOB, self._on_manifest)
        self._manifests: dict[str, Json] = {}
        """By the key of the job that each becomes."""
        self._nudges: dict[str, asyncio.Event] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns = Bulkhead(_AT_ONCE)

    async def run(self) -> None:
        if self._context.store.volcano_installed:
            return  # Its own controller runs them.
        for record in self._context.view.jobs.values():
            self.job_changed(None, record)
        try:
            await self._watch.run()
        finally:
            for task in self._tasks:
                task.cancel()

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        record = new or old
        if record and _source_of(record) and not self._context.store.volcano_installed:
            self._nudge(record.key)

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        if job in self._manifests:
            self.job_changed(None, self._context.view.jobs.get(job))

    def _on_manifest(self, manifest: Json, deleted: bool) -> None:
        metadata = manifest["metadata"]
        key = f"{metadata['namespace']}/{legal_name(metadata['name'])}"
        if deleted:
            self._manifests.pop(key, None)
        else:
            self._manifests[key] = manifest
        self._nudge(key)

    def _nudge(self, key: str) -> None:
        if key not in self._nudges:
            self._nudges[key] = asyncio.Event()
            self._tasks.add(task := asyncio.create_task(self._serve(key)))
            task.add_done_callback(self._tasks.discard)
        self._nudges[key].set()

    async def _serve(self, key: str) -> None:
        nudged = self._nudges[key]
        try:
            await self._watch.listed.wait()
            while nudged.is_set():
                nudged.clear()
                if pause := await self._try_to_reconcile(key):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(nudged.wait(), pause)
                    nudged.set()
        finally:
            del self._nudges[key]

    async def _try_to_reconcile(self, key: str) -> float | None:
        """Returns how soon to look again, even if nothing happens."""
        if self._context.store.volcano_installed:
            return None
        try:
            async with self._turns.place(key.partition("/")[0]):
                return await self._reconcile(key)
        except (Unavailable, JobNotFound) as error:
            log.debug("cannot serve Volcano Job %s yet: %s", key, error)
            return _RETRY_SECONDS
        except Exception:  # One odd manifest must not stop the leader.
            log.exception("cannot serve Volcano Job %s", key)
            return _LIVE_REASON_SECONDS

    async def _reconcile(self, key: str) -> float | None:
        manifest, record = self._manifests.get(key), self._context.view.jobs.get(key)
        if manifest and "deletionTimestamp" in manifest["metadata"]:
            manifest = None
        if record and _source_of(record):
            if manifest is None or manifest["metadata"]["uid"] != _source_of(record):
                await self._delete_orphan(record)
                return _RETRY_SECONDS
            return await self._mirror(manifest, record)
        if manifest is None:
            return None
        stored = manifest.get("status") or {}
        phase = (stored.get("state") or {}).get("phase")
        if _SUBMITTED in (stored.get("controlledResources") or {}):
            if phase in FINAL_PHASES:
                return await self._expire(manifest)
            if (live := await self._context.store.read(key)) and _source_of(live):
                return _RETRY_SECONDS
            state = in_state(stored, "Terminated", "Deleted", "Its job was deleted in Muster.")
            await self._write(manifest, state | {"running": 0, "pending": 0})
        elif phase in (None, "Pending") or _was_corrected(manifest):
            return await self._submit(manifest)  # In any other phase, Volcano itself has run it.
        return None

    async def _submit(self, manifest: Json) -> float | None:
        if await self._volcano.check():  # The Job may have come with its Volcano.
            return None
        metadata = manifest["metadata"]
        kept = ("name", "namespace", "labels", "annotations")
        document = {part: manifest.get(part) for part in ("apiVersion", "kind", "spec")}
        document["metadata"] = {part: metadata[part] for part in kept if part in metadata}
        try:
            job, warnings = read_job(document, suffix="")
            job.labels = (job.labels or {}) | {SOURCE_LABEL: _label(metadata["uid"], job.name)}
            origin = Origin(
                submitter=namespace_submitter(job.namespace),
                request_id=digest(metadata["uid"], str(metadata["generation"])),
                # The job must last until its end is on the Job, whose own TTL then removes both.
                least_ttl=max(self._context.default_ttl, 60),
            )
            await self._jobs.submit(job, origin, warnings)
        except (InvalidJob, JobConflict) as error:
            age = time.time() - _seconds(metadata["creationTimestamp"])
            missing = isinstance(error, InvalidJob) and error.code in _MISSING_NEIGHBOUR
            if missing and age < _NEIGHBOUR_SECONDS:
                return _RETRY_SECONDS
            stored = manifest.get("status") or {}
            state = in_state(stored, "Failed", type(error).__name__, str(error))
            await self._write(manifest, state | {"version": metadata["generation"]})
            return None
        except Unavailable as error:
            stored = manifest.get("status") or {}
            if (stored.get("state") or {}).get("reason") != "Unavailable":
                await self._write(manifest, in_state(stored, "Pending", "Unavailable", str(error)))
            raise
        marker = {"controlledResources": {_SUBMITTED: job.name}, "version": metadata["generation"]}
        await self._write(manifest, marker)
        return None

    async def _mirror(self, manifest: Json, record: JobRecord) -> float | None:
        stored, generation = manifest.get("status") or {}, manifest["metadata"]["generation"]
        waits = record.status.phase in (Phase.QUEUED, Phase.ADMITTED)
        status = await self._jobs.status(record.namespace, record.name) if waits else record.status
        submitted = _SUBMITTED in (stored.get("controlledResources") or {})
        version = stored.get("version") if submitted else generation
        note = "" if version == generation else "A change to its spec is ignored; recreate the Job."
        wanted = volcano_status(stored, status, record.gang.minimum, note)
        wanted |= {"controlledResources": {_SUBMITTED: record.name}, "version": version}
        tasks = task_status_count(record, self._context.view.pods_of(record.key).values())
        stored_tasks = stored.get("taskStatusCount") or {}
        if not wanted.items() <= stored.items() or tasks != stored_tasks:
            wanted["taskStatusCount"] = replacing(stored_tasks, tasks)
            if status.phase.final:
                await self._take_claims(manifest, record)
            await self._write(manifest, wanted)
            await asyncio.sleep(0.1)  # A live reason may differ at every look.
        elif record.finished:
            return await self._expire(manifest)
        return _LIVE_REASON_SECONDS if waits else None

    async def _take_claims(self, manifest: Json, record: JobRecord) -> None:
        """As in Volcano they go with the Job, which may outlast the record."""
        identity = {part: manifest["metadata"][part] for part in ("name", "uid")}
        owner = {"apiVersion": kinds.VOLCANO_JOB.api_version, "kind": "Job", **identity}
        for claim in await claims_of(self._context.kube, record.namespace, record.name):
            await set_owner(self._context.kube, claim, owner)

    async def _expire(self, manifest: Json) -> float | None:
        ttl, metadata = manifest["spec"].get("ttlSecondsAfterFinished"), manifest["metadata"]
        if not isinstance(ttl, int):
            return None
        left = _seconds(manifest["status"]["state"]["lastTransitionTime"]) + ttl - time.time()
        if left > 0:
            return left
        where = metadata["namespace"], metadata["name"], metadata["uid"]
        await self._context.kube.delete(kinds.VOLCANO_JOB, *where)
        return None

    async def _delete_orphan(self, record: JobRecord) -> None:
        """Only a list that succeeded proves that the Job is gone."""
        manifests, _ = await self._context.kube.list(kinds.VOLCANO_JOB, record.namespace)
        alive = (m["metadata"] for m in manifests if "deletionTimestamp" not in m["metadata"])
        if any(metadata["uid"] == _source_of(record) for metadata in alive):
            return
        if not record.finished and record.status.phase is not Phase.STOPPING:
            await self._jobs.cancel(record.namespace, record.name)
        elif record.finished:
            await self._jobs.delete(record.namespace, record.name, keep_logs=True)

    async def _write(self, manifest: Json, status: Json) -> None:
        metadata = manifest["metadata"]
        change = {"metadata": unchanged(manifest), "status": status}
        try:
            stored = await self._context.kube.patch(
                kinds.VOLCANO_JOB, metadata["namespace"], metadata["name"], change, "status"
            )
        except ApiError as error:
            if error.transient:
                raise
            # After a deletion or a conflict, the watch brings the Job up again.
            if error.code not in (404, 409):
                log.warning(
                    "cannot write the status of Volcano Job %s: %s", key_of(manifest), error
                )
            return
        self._watch.offer(stored)


def _was_corrected(manifest: Json) -> bool:
    status = manifest["status"]
    refused = status["state"].get("reason") in ("InvalidJob", "JobConflict")
    return bool(refused and status.get("version") != manifest["metadata"]["generation"])


def _label(uid: str, name: str) -> str:
    """It includes a hash of the job's name, so a copy of the label on a rerun matches no Job."""
    return f"{uid}.{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _source_of(record: JobRecord) -> str | None:
    """The UID of the Volcano Job that the job was made from."""
    label: str = (record.raw["metadata"].get("labels") or {}).get(SOURCE_LABEL, "")
    uid = label.partition(".")[0]
    return uid if label and label == _label(uid, record.name) and not record.adopted else None


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
