"""Clears the jobs whose workflow was terminated, timed out or lost. Only the leader runs it."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from temporalio.service import RPCError, RPCStatusCode

from activities.context import Context
from activities.podgroups.cleanup import abandon
from activities.podgroups.owners import RPC_TIMEOUT, owner_has_closed
from muster.errors import JobNotFound, Unavailable
from scheduler.concurrency import map_concurrently
from scheduler.live.view import Observer
from scheduler.protocol import WAKE_SIGNAL, Wake
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_VISIBILITY_LAG_SECONDS = 15.0
_PATROL_SECONDS = 600.0


class Sweeper(Observer):
    """Failed signals and the list of closed workflows raise suspicion; a describe decides."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_workflow: dict[str, set[str]] = {}
        self._suspects: set[str] = set()
        self._patrol: list[str] = []
        self._patrol_due = 0.0
        self._since = time.time()

    async def run(self) -> None:
        for record in self._context.view.jobs.values():
            self.job_changed(None, record)
            if not (record.finished or record.adopted):
                self._since = min(self._since, record.request.submitted_at)
        self._patrol_due = time.monotonic() + 30
        while True:
            try:
                await self._read_closed_workflows()
            except RPCError as error:
                log.debug("cannot list closed workflows: %s", error)
            self._advance_patrol()
            await map_concurrently(self._examine, list(self._suspects), limit=8)
            await asyncio.sleep(_PERIOD_SECONDS)

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if old and (jobs := self._by_workflow.get(old.owner.workflow_id)):
            jobs.discard(old.key)
            if not jobs:
                del self._by_workflow[old.owner.workflow_id]
        if new and not (new.finished or new.adopted):  # A wake-up restarts an adopted gang's.
            self._by_workflow.setdefault(new.owner.workflow_id, set()).add(new.key)
            if new.deleting or new.status.reason == "Abandoned":
                self._suspects.add(new.key)

    async def signal(self, record: JobRecord, wake: Wake) -> None:
        if record.owner.namespace != self._context.temporal.namespace:
            return
        handle = self._context.temporal.get_workflow_handle(record.owner.workflow_id)
        try:
            await handle.signal(WAKE_SIGNAL, wake, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise Unavailable(str(error)) from error
            self._suspects.add(record.key)

    async def _read_closed_workflows(self) -> None:
        now = time.time()
        if self._by_workflow:
            since = datetime.fromtimestamp(self._since - _VISIBILITY_LAG_SECONDS, UTC)
            query = (
                f"ExecutionStatus IN ('Terminated', 'TimedOut') AND CloseTime >= '{since:%FT%TZ}'"
            )
            async for closed in self._context.temporal.list_workflows(
                query, rpc_timeout=RPC_TIMEOUT
            ):
                self._suspects.update(self._by_workflow.get(closed.id, ()))
        self._since = now

    def _advance_patrol(self) -> None:
        """Look at every job now and then, for what the list misses, such as a lost history."""
        if not self._patrol and time.monotonic() >= self._patrol_due:
            self._patrol = [key for keys in self._by_workflow.values() for key in keys]
            self._patrol_due = time.monotonic() + _PATROL_SECONDS
        self._suspects.update(self._patrol[-10:])
        del self._patrol[-10:]

    async def _examine(self, key: str) -> None:
        context = self._context
        self._suspects.discard(key)
        record = context.view.jobs.get(key)
        try:
            if (
                record
                and not record.finished
                and await owner_has_closed(context.temporal, record.owner)
            ):
                cause = "its workflow was terminated or timed out"
                if not await abandon(context, record, cause):
                    self._suspects.add(key)
        except JobNotFound:
            pass
        except (RPCError, Unavailable) as error:
            log.debug("cannot sweep %s yet: %s", key, error)
            self._suspects.add(key)
