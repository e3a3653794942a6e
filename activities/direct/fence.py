"""Keeps a job's room charged until no request that would start a pod can still land.

Each such request carries a deadline that the API server enforces, and the job's record says whether
a bind may be sending any. So whoever revokes that right knows how long to wait.
"""

import asyncio
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from activities.context import Context
from muster.errors import JobNotFound
from scheduler.records.record import DIRECT_START, Edit, JobRecord

WINDOW_SECONDS = 6
"""From a look at the record to the deadline of the requests that rest on it."""
REQUEST_SECONDS = 6
"""How long the API server may work on a request that has met its deadline."""
SKEW_SECONDS = 2
"""How far a replica's clock may be ahead of the API server's. A bind tests that."""
_SETTLING_SECONDS = WINDOW_SECONDS + REQUEST_SECONDS + SKEW_SECONDS + 2


class State(StrEnum):
    """Whether a bind may send requests, may no longer, or has none left that could land."""

    OPEN = "open"
    REVOKED = "revoked"
    CLOSED = "closed"


class Fence(NamedTuple):
    """The state of the latest bind that has used it, known by its workflow's revision."""

    revision: int = 0
    state: State = State.CLOSED

    def is_free_for(self, revision: int) -> bool:
        return self.state is State.CLOSED and self.revision < revision

    def edit(self) -> Edit:
        return Edit(direct_start=f"{self.revision} {self.state}")


def fence_of(record: JobRecord) -> Fence:
    revision, _, state = record.annotations.get(DIRECT_START, "").partition(" ")
    with suppress(ValueError):
        return Fence(int(revision), State(state))
    return Fence()


async def open_fence(context: Context, record: JobRecord, revision: int) -> bool:
    """Only one run of a bind ever succeeds, and none while an earlier bind is unsettled."""
    won = False

    def change(current: JobRecord) -> Edit | None:
        nonlocal won
        won = fence_of(current).is_free_for(revision)
        return Fence(revision, State.OPEN).edit() if won else None

    await context.store.update(record.key, record.uid, change)
    return won


async def bar_fence(context: Context, record: JobRecord, revision: int) -> None:
    """Keep a delayed run of that bind from opening it."""

    def change(current: JobRecord) -> Edit | None:
        return Fence(revision).edit() if fence_of(current).is_free_for(revision) else None

    await context.store.update(record.key, record.uid, change)


async def close_fence(context: Context, record: JobRecord, revision: int) -> None:
    """For when no request of that bind can land."""

    def change(current: JobRecord) -> Edit | None:
        return Fence(revision).edit() if fence_of(current).revision == revision else None

    with suppress(JobNotFound):
        await context.store.update(record.key, record.uid, change)


async def settle(context: Context, record: JobRecord) -> bool:
    """Wait until no request can land. True if one may have landed since `record` was read."""
    revision, state = fence_of(record)
    if state is State.CLOSED:
        return False
    revoked = Fence(revision, State.REVOKED)

    def revoke(current: JobRecord) -> Edit | None:
        return revoked.edit() if fence_of(current) == Fence(revision, State.OPEN) else None

    def closed(current: JobRecord | None) -> bool:
        return bool(current and fence_of(current) == Fence(revision))

    with suppress(JobNotFound):
        if fence_of(await context.store.update(record.key, record.uid, revoke)) == revoked:
            # A bind that is alive closes it as soon as its requests have been answered.
            with suppress(TimeoutError):
                async with asyncio.timeout(_SETTLING_SECONDS):
                    await context.view.until(record.key, closed)
            await close_fence(context, record, revision)
    return True
