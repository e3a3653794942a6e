"""Starts as many of a bind's pods as it safely can, each with one request."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager

from activities.context import Context
from activities.direct import fence
from activities.direct.deadlines import create_in_time, due_by, may_yet_land, refuses_late
from activities.direct.mutation import may_be_mutated
from activities.payloads import BindInput, Launch
from activities.pods.pre_bind import needs_pre_bind
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.kube.client import version_of
from scheduler.kube.errors import ApiError
from scheduler.records.fence import Fence, FenceState
from scheduler.records.record import JobRecord

FEWEST_PODS = 16
"""Fewer would save less than the checks and the fence cost."""
_RENEWAL_SECONDS = fence.WINDOW_SECONDS / 2


class DirectStart:
    """It gives up at the first sign of trouble. The usual bind then meets that, and reports it."""

    def __init__(
        self,
        context: Context,
        wanted: BindInput,
        turn: Callable[[], AbstractAsyncContextManager[None]],
        render: Callable[[Launch, JobRecord], Awaitable[Json]],
        is_as_granted: Callable[[Launch, Json], bool],
        is_wanted: Callable[[JobRecord], bool],
    ) -> None:
        """Each write waits for its `turn`. `render` gives a pod with its node set."""
        self._context, self._kube = context, context.kube
        self._ticket, self._revision, self._turn = wanted.ticket, wanted.revision or 0, turn
        self._render, self._is_as_granted, self._is_wanted = render, is_as_granted, is_wanted
        self._renewal = asyncio.Lock()
        self._looked_at = 0.0
        self._checked: JobRecord | None = None
        self._may_be_mutated: Callable[[Json], bool] = lambda _: True
        self._given_up = False
        self.unanswered = False
        """A request may yet land, so the fence is still open."""

    async def start(self, record: JobRecord, launches: Sequence[Launch]) -> dict[int, int]:
        """Returns the resource version of each pod that it has started, by position."""
        try:
            if not await self._is_safe(record, launches[0]):
                return {}
        except ApiError:
            return {}
        if not await fence.open_fence(self._context, record, self._revision):
            self.unanswered = True  # Another run of this bind has had it.
            return {}
        versions = await map_concurrently(lambda launch: self._start(launch, record), launches)
        if not self.unanswered:
            await fence.close_fence(self._context, record, self._revision)
        return {position: version for position, version in enumerate(versions) if version}

    async def _is_safe(self, record: JobRecord, launch: Launch) -> bool:
        """Whether admission lets a pod through as granted, and refuses one that is late."""
        self._may_be_mutated = await may_be_mutated(self._kube, record.namespace)
        sample = due_by(await self._render(launch, record), time.time() + fence.WINDOW_SECONDS)
        if needs_pre_bind(sample) or self._may_be_mutated(sample):
            return False
        admitted = await self._kube.dry_run("POST", kinds.POD.path(record.namespace), sample)
        return self._is_as_granted(launch, admitted) and await refuses_late(self._kube, sample)

    async def _start(self, launch: Launch, record: JobRecord) -> int | None:
        async with self._turn():
            if not await self._may_go_on(record):
                return None
            deadline = self._looked_at + fence.WINDOW_SECONDS
            wanted = due_by(await self._render(launch, record), deadline)
            if needs_pre_bind(wanted) or self._may_be_mutated(wanted):
                return None
            try:
                pod = await create_in_time(self._kube, wanted)
            except ApiError as error:
                self.unanswered |= may_yet_land(error)
                self._given_up |= error.reason != "AlreadyExists"
                return None
        if self._is_as_granted(launch, pod):
            return version_of(pod)
        self._given_up = True
        return None

    async def _may_go_on(self, record: JobRecord) -> bool:
        """A deadline counts from before a read that found the fence open."""
        async with self._renewal:
            now = time.time()
            if not self._given_up and not 0 <= now - self._looked_at < _RENEWAL_SECONDS:
                try:
                    if self._looked_at:
                        self._may_be_mutated = await may_be_mutated(self._kube, record.namespace)
                    self._check(await self._context.read(self._ticket))
                    self._looked_at = now
                    # Or each pod would need a renewal of its own.
                    self._given_up |= time.time() - now > _RENEWAL_SECONDS / 2
                except ApiError:
                    self._given_up = True
        seen = self._context.view.jobs.get(record.key)
        if seen and self._checked and seen.version > self._checked.version:
            self._check(seen)
        return not self._given_up

    def _check(self, record: JobRecord) -> None:
        self._checked = record
        is_open = record.direct_start == Fence(self._revision, FenceState.OPEN)
        self._given_up |= not (is_open and self._is_wanted(record))
