"""Removes uploads and artifacts once their time is up, unless a job or schedule needs them."""

import asyncio
import logging
import time
from contextlib import suppress

from activities.archive.files import artifacts, uploads
from activities.context import Context
from activities.podgroups.specs import read_spec
from muster.errors import InvalidJob, JobNotFound, Unavailable
from orchestrator.backend.history import find_job
from orchestrator.backend.job_numbers import job_named
from orchestrator.backend.schedules import Schedules

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 600.0


class FileRetention:
    """The leader's loop that expires files."""

    def __init__(self, context: Context, schedules: Schedules, seconds: float) -> None:
        self._context = context
        self._archive = context.archive
        self._schedules = schedules
        self._seconds = seconds

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(_PERIOD_SECONDS, max(self._seconds, 1)))
            try:
                await self._expire(time.time() - self._seconds)
            except Unavailable as error:
                log.debug("cannot expire files yet: %s", error)

    async def _expire(self, before: float) -> None:
        database = self._archive.database
        old_uploads = await database.read(uploads.expiring, before)
        old_jobs = await database.read(artifacts.expiring, before)
        old_jobs -= {record.uid for record in self._context.view.jobs.values()}
        for namespace, upload, inputs in await self._needs() if old_uploads or old_jobs else ():
            scope = uploads.upload_scope(self._archive.namespace_uid(namespace))
            if upload and (scope, upload) in old_uploads:
                with suppress(InvalidJob):
                    await self._archive.uploads.renew(scope, upload)
            for name in inputs if old_jobs else ():
                with suppress(JobNotFound):
                    name = await job_named(self._context, namespace, name)
                    old_jobs.discard((await find_job(self._context, namespace, name)).id)
        await database.write(uploads.expire, before)
        for job in old_jobs:
            await database.write(artifacts.remove, job)
        await self._archive.pieces.collect()

    async def _needs(self) -> set[tuple[str, str | None, tuple[str, ...]]]:
        """The namespace, upload and `filesFrom` of each present job and each schedule."""
        needs = set()
        for record in list(self._context.view.jobs.values()):
            await asyncio.sleep(0)
            if not record.adopted and (job := await read_spec(self._context.kube, record)):
                needs.add((job.namespace, job.upload, tuple(job.files_from or ())))
        for namespace, name in await self._schedules.names(None):
            with suppress(JobNotFound):
                document = await self._schedules.document(namespace, name)
                needs.add((namespace, document.get("upload"), tuple(document.get("filesFrom", ()))))
        return needs
