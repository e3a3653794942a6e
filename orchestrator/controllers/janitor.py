"""Deletes finished jobs after their TTL, or sooner if etcd would hold too many."""

import asyncio
import heapq
import itertools
import logging
import math
import time
from functools import partial

from temporalio.service import RPCError

from activities.archive.identity import archive_id
from activities.context import Context
from activities.podgroups.cleanup import purge
from activities.podgroups.owners import OwnerState, owner_state
from muster.errors import Unavailable
from orchestrator.backend.archiving import RecordKeeper
from orchestrator.settings import Settings
from scheduler.concurrency import NamespaceLanes
from scheduler.live.view import Observer
from scheduler.live.waker import Waker
from scheduler.records.record import EXPIRING_CLAIMS, TTL, JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_TURNS_BETWEEN_COUNTS = 5
_LEAST_STAY_SECONDS = 60
_MOST_EARLY_AT_ONCE = 500


class Janitor(Observer):
    """The leader's loop that deletes expired jobs."""

    def __init__(
        self, context: Context, waker: Waker, keeper: RecordKeeper, settings: Settings
    ) -> None:
        self._context = context
        self._keeper = keeper
        self._most_finished = settings.max_finished_objects
        self._waker = waker
        self._expiries: list[tuple[float, str]] = []
        self._expired: set[str] = set()

    async def run(self) -> None:
        for record in self._context.view.jobs.values():
            self.job_changed(None, record)
        async with NamespaceLanes() as lanes:
            for turn in itertools.count(1):
                await asyncio.sleep(_PERIOD_SECONDS)
                if turn % _TURNS_BETWEEN_COUNTS == 0:
                    surplus = {record.key: record for record in self._surplus()}
                    await lanes.each(partial(self._remove_one_of, surplus), list(surplus), limit=4)
                while self._expiries and self._expiries[0][0] <= time.time():
                    self._expired.add(heapq.heappop(self._expiries)[1])
                await lanes.each(self._expire, list(self._expired), limit=4)

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if new and new.expires_at is not None and new.expires_at != (old and old.expires_at):
            heapq.heappush(self._expiries, (new.expires_at, new.key))

    async def _expire(self, key: str) -> None:
        self._expired.discard(key)
        record = self._context.view.jobs.get(key)
        due = record and (record.expires_at or math.inf) <= time.time()
        if record and due and not await self._remove(record):
            self._expired.add(key)

    async def _remove_one_of(self, records: dict[str, JobRecord], key: str) -> None:
        await self._remove(records[key])

    def _surplus(self) -> list[JobRecord]:
        """The oldest finished jobs, beyond as many as etcd is to hold. A TTL of its own counts."""
        view, default_ttl = self._context.view, str(self._context.default_ttl)
        finished = [record for record in view.jobs.values() if record.expires_at is not None]
        excess = sum(1 + len(view.pods_of(each.key)) for each in finished) - self._most_finished
        latest = time.time() + self._context.default_ttl - _LEAST_STAY_SECONDS
        surplus: list[JobRecord] = []
        for record in sorted(finished, key=lambda each: each.expires_at or 0) if excess > 0 else ():
            if excess <= 0 or len(surplus) == _MOST_EARLY_AT_ONCE:
                break
            by_default = record.annotations[TTL] == default_ttl
            if (
                by_default
                and EXPIRING_CLAIMS not in record.annotations
                and (record.expires_at or 0) < latest
            ):
                surplus.append(record)
                excess -= 1 + len(view.pods_of(record.key))
        return surplus

    async def _remove(self, record: JobRecord) -> bool:
        """The archive, its own workflow, and jobs that depend on it must know how it ended."""
        context, job = self._context, archive_id(record)
        if (
            job not in self._keeper.kept
            or context.archive.collector.is_busy_with(job)
            or self._waker.dependents.get(record.key)
        ):
            return False
        try:
            if (
                record.adopted
                or await owner_state(context.temporal, record.owner) is not OwnerState.RUNNING
            ):
                await purge(context, record, record.annotations.get(EXPIRING_CLAIMS, "").split(","))
                return True
        except (RPCError, Unavailable) as error:
            log.debug("cannot delete %s yet: %s", record.key, error)
        return False
