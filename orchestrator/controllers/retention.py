"""Removes logs and history from the archive once their time is up."""

import asyncio
import logging
import time
from collections.abc import Sequence

from activities.archive import history
from activities.archive.health import ArchiveUnavailable
from activities.archive.identity import archive_id
from activities.archive.store import job_folder
from activities.context import Context
from scheduler.concurrency import map_concurrently

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 10.0
_JOBS_AT_ONCE = 200


class Retention:
    """The leader's loop that expires the archive. Objects go before the rows that name them."""

    def __init__(self, context: Context, log_seconds: float, history_seconds: float) -> None:
        self._view = context.view
        self._archive = context.archive
        self._database = context.archive.database
        self._log_seconds = log_seconds
        self._history_seconds = history_seconds

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            try:
                while await self._expire_logs() or await self._expire_runs():
                    pass
            except ArchiveUnavailable as error:
                log.debug("cannot expire the archive yet: %s", error)

    async def _expire_logs(self) -> bool:
        before = max(time.time() - self._log_seconds, 1)
        found = await self._database.read(history.with_expired_logs, before, _JOBS_AT_ONCE)
        if jobs := [job for job in found if not self._archive.collector.is_busy_with(job)]:
            await self._delete_objects(jobs)
            await self._database.write(history.remove_logs, jobs)
        return bool(jobs)

    async def _expire_runs(self) -> bool:
        before = time.time() - self._history_seconds
        found = await self._database.read(history.expired_runs, before, _JOBS_AT_ONCE)
        # A job that still has its PodGroup would be archived, and counted, again.
        present = {archive_id(record) for record in self._view.jobs.values()} if found else ()
        if jobs := [job for job in found if job not in present]:
            await self._delete_objects(jobs)
            await self._database.write(history.remove_runs, jobs, before)
        return bool(jobs)

    async def _delete_objects(self, jobs: Sequence[str]) -> None:
        await map_concurrently(self._archive.store.delete_folder, list(map(job_folder, jobs)), 8)
