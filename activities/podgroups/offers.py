"""Waits briefly for a new job's offer, which saves Temporal a signal and a workflow task.

The waker holds back its signal for an offer that the first pass over a job makes.
"""

import asyncio
import time
from contextlib import suppress

from scheduler.core import Scheduler
from scheduler.live.view import ClusterView
from scheduler.live.waker import awaits_first_offer
from scheduler.records.record import JobRecord

_PATIENCE_SECONDS = (0.1, 0.4, 1.5)
"""After each of these, the wait goes on only if the core still has room for the job."""


async def first_offer_came(view: ClusterView, record: JobRecord) -> bool:
    def has_room(core: Scheduler) -> bool:
        known = record.key in view.mirror.records
        return known and core.explain(record.key, time.time()).reason in ("Schedulable", "Running")

    def offered(now: JobRecord | None) -> bool:
        return bool(now and now.allocation.offered)

    if not awaits_first_offer(record):
        return False
    for patience in _PATIENCE_SECONDS:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                return await view.until(record.key, offered)
        if not await view.ask_unless_busy(has_room):
            break
    return offered(view.jobs.get(record.key))
