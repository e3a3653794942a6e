"""Sleeps until something happens or a time comes, with few timers in history."""

import asyncio
import math
from collections.abc import Callable

from temporalio import workflow


class WakeTimer:
    """One Temporal timer, reused by many waits.

    It is replaced only by an earlier one, so a busy job does not add a timer to its history for
    each wait.
    """

    def __init__(self) -> None:
        self._timer: asyncio.Task[None] | None = None
        self._due = math.inf

    async def wait(self, condition: Callable[[], bool], until: float) -> None:
        """May return early, for a timer that an earlier wait set."""
        if condition() or until <= workflow.time():
            return
        if until < self._due:
            if self._timer:
                self._timer.cancel()
            self._due, self._timer = until, asyncio.create_task(self._ring(until))
        due = self._due
        await workflow.wait_condition(lambda: condition() or self._due != due)

    async def _ring(self, due: float) -> None:
        await workflow.sleep(max(due - workflow.time(), 0.001), summary="Next deadline or check")
        self._due, self._timer = math.inf, None
