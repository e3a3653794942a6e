"""The archive's parts together, as one replica has them."""

import asyncio
import time
from contextlib import suppress

from activities.archive.collector import LogCollector, LogLimits
from activities.archive.database import Database
from activities.archive.files.artifacts import Artifacts
from activities.archive.files.pieces import PieceStore
from activities.archive.files.unsaved import UnsavedPods
from activities.archive.files.uploads import Uploads, upload_scope
from activities.archive.health import ArchiveUnavailable
from activities.archive.history import ArchivedRun, find_run
from activities.archive.store import FileStore
from muster.errors import InvalidJob
from muster.models.job import Job
from muster.models.wire import TooLarge
from scheduler.concurrency import run_together
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.live.view import ClusterView

DATABASE, STORE = "database", "store"
_PROBE_SECONDS = 5.0


class Archive:
    """The database, the store, and what copies logs into them."""

    def __init__(
        self,
        kube: KubeClient,
        view: ClusterView,
        database: Database,
        store: FileStore,
        limits: LogLimits,
        max_upload_size: int,
        max_artifact_size: int,
        max_namespace_files_size: int,
    ) -> None:
        self._view = view
        self.database = database
        self.store = store
        self.collector = LogCollector(kube, view, database, store, limits)
        self.pieces = PieceStore(database, store, max_namespace_files_size)
        self.uploads = Uploads(database, self.pieces, max_upload_size)
        self.artifacts = Artifacts(database, self.pieces, max_artifact_size)
        self.unsaved = UnsavedPods(view)

    async def run(self) -> None:
        await run_together([self.collector.run(), _probe(self.database), _probe(self.store)])

    def problems(self) -> dict[str, str]:
        """By part. Empty text for one that works."""
        return {DATABASE: self.database.health.problem, STORE: self.store.health.problem}

    def namespace_uid(self, name: str) -> str | None:
        namespace = self._view.objects[kinds.NAMESPACE].get(f"/{name}")
        return namespace["metadata"]["uid"] if namespace else None

    async def check_files(self, job: Job) -> None:
        """In an outage the job is accepted, and its pods wait for their files."""
        if job.has_files and (uid := self.namespace_uid(job.namespace)):
            with suppress(ArchiveUnavailable, TimeoutError):
                async with asyncio.timeout(_PROBE_SECONDS):
                    if job.upload:
                        await self.uploads.use(upload_scope(uid), job.upload)
                    if job.artifacts:
                        await self._check_room(uid)

    async def _check_room(self, namespace_uid: str) -> None:
        """So that a job does not run only to lose its files."""
        try:
            await self.pieces.check_room(namespace_uid)
        except TooLarge as error:
            raise InvalidJob(f"artifacts: {error}") from error

    async def find(self, namespace: str, name: str, uid: str | None = None) -> ArchivedRun | None:
        """Runs of an earlier namespace of that name are another tenant's, and are not found."""
        return await self.database.read(
            find_run, namespace, self.namespace_uid(namespace), name, uid
        )


async def _probe(part: Database | FileStore) -> None:
    """So that an outage shows, and ends, while there is nothing to write."""
    while True:
        if time.monotonic() > part.health.tried_at + _PROBE_SECONDS:
            with suppress(ArchiveUnavailable):
                await part.probe()
        await asyncio.sleep(1)
