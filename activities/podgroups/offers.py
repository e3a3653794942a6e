"""The scheduler's offers: waits for a new job's first one, and checks one before its claim."""

import asyncio
import time
from contextlib import suppress

from temporalio import activity

from activities.context import not_yet
from scheduler.core import Scheduler
from scheduler.kube import kinds
from scheduler.live.view import ClusterView
from scheduler.live.waker import awaits_first_offer
from scheduler.records.record import JobRecord

_CATCH_UP_SECONDS = 2.0
_PATIENCE_SECONDS = (0.1, 0.4, 1.5)
"""After each of these, the wait goes on only if the core still has room for the job."""


async def first_offer_came(view: ClusterView, record: JobRecord) -> bool:
    """Wait briefly for a new job's offer, which saves Temporal a signal and a workflow task.

    The waker holds back its signal for an offer that the first pass over a job makes.
    """

    def has_room(core: Scheduler) -> bool:
        known = core.has_job(record.key)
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


async def offer_problem(view: ClusterView, record: JobRecord) -> str | None:
    """Why the offered nodes do not suit the gang, as far as this replica can see."""

    def confirm(core: Scheduler) -> str | None:
        if not core.has_job(record.key):
            return "the job has ended"
        return core.confirm(record.key, record.allocation.offered)

    require_thawed(view, record.key)
    return await view.query(confirm)


def require_thawed(view: ClusterView, key: str) -> None:
    """A frozen job's slots without a pod are open to others, until the leader takes them back."""
    if view.quarantine.restrictions(key).frozen:
        raise not_yet(f"job {key} is set aside until the leader can update its PodGroup")


async def offer_suits(view: ClusterView, record: JobRecord) -> bool:
    """Says no only once this replica has seen all that the leader had when it made the offer."""
    if await offer_problem(view, record) is None:
        return True
    allocation = record.allocation
    needed = {
        kinds.POD_GROUP: record.version,
        kinds.POD: max(allocation.seen_pods, allocation.fence),
        kinds.NODE: allocation.seen_nodes,
    }
    for kind, version in needed.items():
        if not await view.watches[kind].reach(version, _CATCH_UP_SECONDS):
            raise not_yet(f"this replica's view of {kind.plural} is behind the leader's")
    if found := await offer_problem(view, record):
        activity.logger.info("declining the offer to %s: %s", record.key, found)
    return found is None
