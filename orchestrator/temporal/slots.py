"""Limits the workflow tasks that a replica takes at once to what its CPU can finish in time.

Tasks that share too little CPU all time out together, and all come back, so that none ever ends.
"""

import asyncio
import threading
import time

from temporalio import worker

MOST, LEAST = 64, 8
"""Pollers hold some of these while they wait."""
_SLOW_SECONDS, _QUICK_SECONDS = 3.0, 1.5
"""Temporal gives a task ten seconds."""
_PROBE_TURNS, _STARVED_SECONDS = 50, 0.25


class _Permit(worker.SlotPermit):
    used_at: float | None = None


class WorkflowTaskSlots(worker.CustomSlotSupplier):
    """A task that was slow for want of CPU halves the slots, and each quick one adds one.

    The SDK calls all but `reserve_slot` from threads of its own.
    """

    def __init__(self) -> None:
        self.limit = MOST
        self._taken = 0
        self._lock = threading.Lock()
        self._loop = asyncio.get_running_loop()
        self._freed = asyncio.Event()
        self._probe: asyncio.Task[None] | None = None

    async def reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):
            self._freed.clear()
            await self._freed.wait()
        return permit

    def try_reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit | None:
        with self._lock:
            if self._taken >= self.limit:
                return None
            self._taken += 1
        return _Permit()

    def mark_slot_used(self, ctx: worker.SlotMarkUsedContext) -> None:
        assert isinstance(ctx.permit, _Permit)
        ctx.permit.used_at = time.monotonic()

    def release_slot(self, ctx: worker.SlotReleaseContext) -> None:
        assert isinstance(ctx.permit, _Permit)
        with self._lock:
            self._taken -= 1
        used_at = ctx.permit.used_at
        if not self._loop.is_closed():
            took = None if used_at is None else time.monotonic() - used_at
            self._loop.call_soon_threadsafe(self._adapt, took)

    def _adapt(self, took: float | None) -> None:
        if took is not None and took < _QUICK_SECONDS:
            self.limit = min(self.limit + 1, MOST)
        elif took is not None and took > _SLOW_SECONDS and not self._probe:
            self._probe = self._loop.create_task(self._cut_if_starved())
        self._freed.set()

    async def _cut_if_starved(self) -> None:
        """A task that only waited for Kubernetes leaves the event loop free to turn."""
        began = time.monotonic()
        for _ in range(_PROBE_TURNS):
            await asyncio.sleep(0)
        if time.monotonic() - began > _STARVED_SECONDS:
            self.limit = max(self.limit // 2, LEAST)
        self._probe = None
