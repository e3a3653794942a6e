"""Cancels the jobs whose callers have given up.

The leader asks Temporal, because a cancellation reaches an activity only while an attempt runs,
and a Nexus operation is not told when its calling workflow closes.
"""

import asyncio
import logging
from contextlib import suppress
from enum import Enum, auto
from itertools import islice

from temporalio.api.enums.v1 import EventType, PendingActivityState
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError

from activities.context import Context
from activities.podgroups.owners import RPC_TIMEOUT, describe
from muster.errors import JobNotFound, Unavailable
from orchestrator.backend.jobs import Jobs
from scheduler.concurrency import map_concurrently
from scheduler.live.view import Observer
from scheduler.records.origin import CallingActivity
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_JOBS_PER_PERIOD = 50


class _Interest(Enum):
    WAITING = auto()
    AWAY = auto()
    """It does not wait, or no longer, and may come back. Or Temporal does not know it."""
    CANCELLED = auto()
    CLOSED = auto()


class CallerWatch(Observer):
    """Cancels a job that nobody waits for, if a call was cancelled or all callers have closed."""

    def __init__(self, context: Context, jobs: Jobs) -> None:
        self._context = context
        self._jobs = jobs
        self._watched: dict[str, dict[str, _Interest]] = {}
        """By job, next to be looked at first: how each call ended, so its history is read once."""

    async def run(self) -> None:
        for record in self._context.view.jobs.values():
            self.job_changed(None, record)
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            due = list(islice(self._watched, _JOBS_PER_PERIOD))
            for key in due:
                self._watched[key] = self._watched.pop(key)
            await map_concurrently(self._examine, due, limit=8)

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if new and not new.finished and any(caller.waits for caller in _callers(new).values()):
            self._watched.setdefault(new.key, {})
        elif old:
            self._watched.pop(old.key, None)

    async def _examine(self, key: str) -> None:
        record, ended = self._context.view.jobs.get(key), self._watched.get(key, {})
        if record is None or record.fault or record.status.reason == "Cancelled":
            return
        try:
            found = {await self._interest(*each, ended) for each in _callers(record).items()}
            given_up = _Interest.CANCELLED in found or found == {_Interest.CLOSED}
            if given_up and _Interest.WAITING not in found:
                now = await self._context.store.read(key)
                if now and (now.uid, now.receipts) == (record.uid, record.receipts):
                    log.info("cancelling %s: its caller has cancelled it, or has closed", key)
                    with suppress(JobNotFound):
                        await self._jobs.cancel(record.namespace, record.name)
        except (RPCError, Unavailable) as error:
            log.debug("cannot ask about the callers of %s yet: %s", key, error)

    async def _interest(
        self, call: str, caller: CallingActivity, ended: dict[str, _Interest]
    ) -> _Interest:
        temporal = self._context.temporal
        if caller.nexus_namespace:
            config = temporal.config()
            config["namespace"] = caller.nexus_namespace
            temporal = Client(**config)
        run = await describe(temporal, caller.workflow_id, caller.run_id) if caller.waits else None
        if run is None:
            return _Interest.AWAY
        if run.status is not WorkflowExecutionStatus.RUNNING:
            # After a reset, a retry or continue-as-new, the same workflow may call again.
            latest = await describe(temporal, caller.workflow_id)
            if (
                latest
                and latest.status is WorkflowExecutionStatus.RUNNING
                and latest.raw_info.first_run_id == run.raw_info.first_run_id
            ):
                return _Interest.AWAY
            if caller.activity_id and (
                await _interest_after_end(temporal, call, caller, ended) is _Interest.CANCELLED
            ):
                return _Interest.CANCELLED
            return _Interest.CLOSED
        if caller.nexus_namespace:  # Temporal itself delivers an operation's cancel.
            return _Interest.WAITING
        for pending in run.raw_description.pending_activities:
            if pending.activity_id == caller.activity_id:
                asked = PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
                return _Interest.CANCELLED if pending.state == asked else _Interest.WAITING
        return await _interest_after_end(temporal, call, caller, ended)


def _callers(record: JobRecord) -> dict[str, CallingActivity]:
    return {receipt.id: receipt.caller for receipt in record.receipts.items if receipt.caller}


async def _interest_after_end(
    temporal: Client, call: str, caller: CallingActivity, ended: dict[str, _Interest]
) -> _Interest:
    """Only the history tells a cancelled activity from one that ran out of attempts."""
    if call not in ended:
        handle = temporal.get_workflow_handle(caller.workflow_id, run_id=caller.run_id)
        scheduled, interest = None, _Interest.AWAY
        async for event in handle.fetch_history_events(rpc_timeout=RPC_TIMEOUT):
            cancel = event.activity_task_cancel_requested_event_attributes
            if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
                if event.activity_task_scheduled_event_attributes.activity_id == caller.activity_id:
                    scheduled, interest = event.event_id, _Interest.AWAY
            elif cancel.scheduled_event_id == scheduled:
                interest = _Interest.CANCELLED
        ended[call] = interest
    return ended[call]
