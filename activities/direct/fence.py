"""Keeps a job's room charged until no request that would start a pod can still land.

Each such request carries a deadline that the API server enforces, and the job's record says whether
a bind may be sending any. So whoever revokes that right knows how long to wait.
"""

import asyncio
from contextlib import suppress

from activities.context import Context
from muster.errors import JobNotFound
from scheduler.records.fence import Fence, FenceState
from scheduler.records.record import Edit, JobRecord

WINDOW_SECONDS = 6
"""From a look at the record to the deadline of the requests that rest on it."""
REQUEST_SECONDS = 6
"""How long the API server may work on a request that has met its deadline."""
SKEW_SECONDS = 2
"""How far a replica's clock may be ahead of the API server's. A bind tests that."""
TEST_SECONDS = 2
"""How long that test may take, since any delay hides as much skew."""
_SETTLING_SECONDS = WINDOW_SECONDS + REQUEST_SECONDS + SKEW_SECONDS + TEST_SECONDS
_POLL_SECONDS = 0.05


async def open_fence(context: Context, record: JobRecord, revision: int) -> bool:
    """Only one run of a bind ever succeeds, and none while an earlier bind is unsettled."""
    won = False

    def change(current: JobRecord) -> Edit | None:
        nonlocal won
        won = current.direct_start.is_free_for(revision)
        return Edit(direct_start=Fence(revision, FenceState.OPEN)) if won else None

    await context.store.update(record.key, record.uid, change)
    return won


async def bar_fence(context: Context, record: JobRecord, revision: int) -> None:
    """Keep a delayed run of that bind from opening it."""

    def change(current: JobRecord) -> Edit | None:
        return (
            Edit(direct_start=Fence(revision))
            if current.direct_start.is_free_for(revision)
            else None
        )

    await context.store.update(record.key, record.uid, change)


async def close_fence(context: Context, record: JobRecord, revision: int) -> None:
    """For when no request of that bind can land."""

    def change(current: JobRecord) -> Edit | None:
        return (
            Edit(direct_start=Fence(revision))
            if current.direct_start.revision == revision
            else None
        )

    with suppress(JobNotFound):
        await context.store.update(record.key, record.uid, change)


async def settle(context: Context, record: JobRecord) -> bool:
    """Wait until no request can land. True if one may have landed since `record` was read."""
    revision, state = record.direct_start
    if state is FenceState.CLOSED:
        return False
    if context.permits.take(record.uid):  # Its one request was never sent.
        await close_fence(context, record, revision)
        return False
    revoked = Fence(revision, FenceState.REVOKED)

    def revoke(current: JobRecord) -> Edit | None:
        return (
            Edit(direct_start=revoked)
            if current.direct_start == Fence(revision, FenceState.OPEN)
            else None
        )

    def settled() -> bool:
        current = context.view.jobs.get(record.key)
        closed = current is not None and current.direct_start == Fence(revision)
        return closed or context.view.one_request_landed(record)

    with suppress(JobNotFound):
        if (await context.store.update(record.key, record.uid, revoke)).direct_start == revoked:
            # A bind that is alive closes it as soon as its requests have been answered.
            with suppress(TimeoutError):
                async with asyncio.timeout(_SETTLING_SECONDS):
                    while not settled():
                        await asyncio.sleep(_POLL_SECONDS)
            await close_fence(context, record, revision)
    return True
