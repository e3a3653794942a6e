"""Gives a core a thread of its own, so that a long pass stalls neither the API nor the Lease."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from muster.values.base import Json
from scheduler.core import Scheduler
from scheduler.live.mirror import JobSnapshot, Mirror

T = TypeVar("T")

_PATIENCE_SECONDS = 0.1


class CoreThread:
    """The one thread that may touch a core, and the changes that the core has yet to be told."""

    def __init__(self, name: str, mirror: Mirror) -> None:
        self.mirror = mirror
        self.changed_objects: dict[Hashable, tuple[Json, bool]] = {}
        self.changed_jobs: dict[str, JobSnapshot] = {}
        self._thread = ThreadPoolExecutor(1, name)
        self._busy_since = math.inf

    @property
    def busy_for(self) -> float:
        """How many seconds it has spent on its present question."""
        return max(time.monotonic() - self._busy_since, 0.0)

    def ask(self, question: Callable[[Scheduler], T]) -> "asyncio.Future[T]":
        objects, self.changed_objects = deque(self.changed_objects.values()), {}
        jobs, self.changed_jobs = self.changed_jobs, {}

        def answer() -> T:
            self._busy_since = time.monotonic()
            try:
                # Each is let go as it is taken, and its memory serves for what the core keeps.
                self.mirror.update((objects.popleft() for _ in range(len(objects))), jobs.values())
                return question(self.mirror.core)
            finally:
                self._busy_since = math.inf

        # Shielded, because changes that were taken must reach the core.
        return asyncio.shield(asyncio.wrap_future(self._thread.submit(answer)))


async def ask_either(
    main: CoreThread, standby: CoreThread, question: Callable[[Scheduler], T]
) -> T:
    """Ask the standby too if the main core keeps it waiting. The first to get to it answers."""
    taken = threading.Lock()

    def once(core: Scheduler) -> list[T]:
        return [question(core)] if taken.acquire(blocking=False) else []

    asked = [main.ask(once)]
    try:
        await asyncio.wait(asked, timeout=max(_PATIENCE_SECONDS - main.busy_for, 0))
        if not taken.locked():
            asked.append(standby.ask(once))
        for reply in asyncio.as_completed(asked):
            if answers := await reply:
                return answers[0]
        raise AssertionError("one of the cores has taken the question")
    finally:
        for each in asked:
            each.cancel()
