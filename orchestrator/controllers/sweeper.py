"""Deals with the jobs whose workflow has closed or is lost. Only the leader runs it."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from temporalio.service import RPCError, RPCStatusCode

from activities.context import Context
from activities.podgroups.cleanup import abandon, close_after
from activities.podgroups.owners import RPC_TIMEOUT, OwnerState, find_owner
from muster.errors import JobNotFound, Unavailable
from orchestrator.backend.recovery import Recovery, has_workflow, take_up, why_stranded
from scheduler.concurrency import NamespaceLanes, map_concurrently
from scheduler.live.view import Observer
from scheduler.protocol import ABANDONED, RECORD_TOO_LARGE, WAKE_SIGNAL, Wake
from scheduler.records.record import Edit, JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_VISIBILITY_LAG_SECONDS = 15.0
_PATROL_SECONDS = 600.0


class Sweeper(Observer):
    """Finds and deals with the unfinished jobs whose workflow has closed or been lost.

    A failed signal, or the list of closed workflows, makes a job suspect. Temporal is then asked
    about that one workflow, and only its answer counts.
    """

    def __init__(self, context: Context, task_queue: str) -> None:
        self._context = context
        self._task_queue = task_queue
        self._by_workflow: dict[str, set[str]] = {}
        self._suspects: set[str] = set()
        self._to_wake: set[str] = set()
        """Workflows that may be open, and know nothing of what has become of their job."""
        self._to_take_up: set[str] = set()
        """By the record's UID."""
        self._closed_runs: set[str] = set()
        self._patrol: list[str] = []
        self._patrol_due = 0.0
        self._since = time.time()

    async def run(self) -> None:
        for record in self._context.view.jobs.values():
            self.job_changed(None, record)
            if has_workflow(record):
                self._since = min(self._since, record.request.submitted_at)
        self._patrol_due = time.monotonic() + 30
        async with NamespaceLanes() as lanes:
            while True:
                try:
                    await self._read_closed_workflows()
                    await map_concurrently(self._wake_pending, list(self._to_wake), limit=8)
                except (RPCError, Unavailable) as error:
                    log.debug("cannot reach Temporal: %s", error)
                self._advance_patrol()
                await lanes.each(self._examine, list(self._suspects), limit=8)
                await asyncio.sleep(_PERIOD_SECONDS)

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if old and (jobs := self._by_workflow.get(old.owner.workflow_id)):
            jobs.discard(old.key)
            if not jobs:
                del self._by_workflow[old.owner.workflow_id]
        if new and has_workflow(new):
            self._by_workflow.setdefault(new.owner.workflow_id, set()).add(new.key)
            if _is_given_up(new) or (old and old.fault):
                self._suspects.add(new.key)
        if old and new is None and not (old.finished or old.adopted) and old.owner.workflow_id:
            self._to_wake.add(old.owner.workflow_id)
        if new and not new.fault and new.status.reason == RECORD_TOO_LARGE:
            self._to_wake.add(new.owner.workflow_id)  # The leader has ended it.

    async def signal(self, record: JobRecord, wake: Wake) -> None:
        ours = record.owner.namespace == self._context.temporal.namespace
        if not (ours and await self.wake(record.owner.workflow_id, wake)):
            self._suspects.add(record.key)

    async def wake(self, workflow_id: str, wake: Wake) -> bool:
        """Returns whether such a workflow is open."""
        handle = self._context.temporal.get_workflow_handle(workflow_id)
        try:
            await handle.signal(WAKE_SIGNAL, wake, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise Unavailable(str(error)) from error
            return False
        return True

    def suspect_all(self) -> None:
        records = self._context.view.jobs.values()
        self._suspects.update(r.key for r in records if has_workflow(r) and not r.stranded)

    async def examine_all(self, take_up: bool) -> None:
        """With `take_up`, a job whose workflow is lost gets a new one."""
        records = [record for record in self._context.view.jobs.values() if not record.finished]
        self._to_take_up = {record.uid for record in records if take_up}
        await map_concurrently(self._examine, [record.key for record in records], limit=8)

    async def _wake_pending(self, workflow_id: str) -> None:
        await self.wake(workflow_id, Wake())
        self._to_wake.discard(workflow_id)

    async def _read_closed_workflows(self) -> None:
        now, runs = time.time(), set()
        if self._by_workflow:
            since = datetime.fromtimestamp(self._since - _VISIBILITY_LAG_SECONDS, UTC)
            query = (
                f"ExecutionStatus IN ('Terminated', 'TimedOut') AND CloseTime >= '{since:%FT%TZ}'"
            )
            async for closed in self._context.temporal.list_workflows(
                query, rpc_timeout=RPC_TIMEOUT
            ):
                runs.add(closed.run_id)
                if closed.run_id not in self._closed_runs and closed.id in self._by_workflow:
                    self._suspects.update(self._by_workflow[closed.id])
                    self._to_wake.add(closed.id)  # A reset leaves a new run with an old state.
        self._since, self._closed_runs = now, runs

    def _advance_patrol(self) -> None:
        """Look at every job now and then, for what the list misses, such as a lost history."""
        if not self._patrol and time.monotonic() >= self._patrol_due:
            self._patrol = [key for keys in self._by_workflow.values() for key in keys]
            self._patrol_due = time.monotonic() + _PATROL_SECONDS
        self._suspects.update(self._patrol[-10:])
        del self._patrol[-10:]

    async def _examine(self, key: str) -> None:
        self._suspects.discard(key)
        record = self._context.view.jobs.get(key)
        try:
            if record and has_workflow(record) and not await self._settle(record):
                self._suspects.add(key)
        except JobNotFound:
            pass
        except (RPCError, Unavailable) as error:
            log.debug("cannot sweep %s yet: %s", key, error)
            self._suspects.add(key)

    async def _settle(self, record: JobRecord) -> bool:
        """Returns False if there is more to do."""
        context = self._context
        state, run = await find_owner(context.temporal, record.owner)
        if state is OwnerState.CLOSED:
            assert run
            return await close_after(context, record, run)
        cause = why_stranded(state, run, self._task_queue)
        if cause and _is_given_up(record):
            return await abandon(context, record, "it was deleted while no workflow served it")
        if state is OwnerState.LOST and record.uid in self._to_take_up:
            result = await take_up(context.kube, context.temporal, self._task_queue, record)
            if result is Recovery.BUSY:
                return False  # An earlier job of its name has yet to learn that it has ended.
            cause = cause if result is Recovery.NO_SPEC else record.stranded
        self._to_take_up.discard(record.uid)
        if cause != record.stranded:
            await self._mark_stranded(record, cause)
        return True

    async def _mark_stranded(self, record: JobRecord, cause: str) -> None:
        def change(current: JobRecord) -> Edit | None:
            if current.owner != record.owner or current.finished:
                return None
            # Room that nobody will claim is better used by others.
            idle = current.allocation.without_offer().with_hold({}, time.time())
            return Edit(stranded=cause, allocation=idle if cause else None)

        await self._context.store.update(record.key, record.uid, change)
        if cause:
            log.warning("job %s is stranded. %s", record.key, cause)


def _is_given_up(record: JobRecord) -> bool:
    return record.deleting or record.status.reason == ABANDONED
