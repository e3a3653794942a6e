"""Runs many requests at once without leaving any behind."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

Item = TypeVar("Item")
T = TypeVar("T")


async def map_concurrently(
    call: Callable[[Item], Awaitable[T]], items: Sequence[Item], limit: int = 32
) -> list[T]:
    """Return the results in order. The first error cancels the rest and is raised as it is."""
    pending = enumerate(items)
    results: dict[int, T] = {}

    async def work() -> None:
        for position, item in pending:
            results[position] = await call(item)

    workers = [asyncio.create_task(work()) for _ in range(min(limit, len(items)))]
    try:
        await asyncio.gather(*workers)
    except BaseException:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        raise
    return [results[position] for position in range(len(results))]


async def run_together(duties: Sequence[Coroutine[None, None, None]]) -> None:
    """Run endless duties. The first error ends them all, and is raised as it is."""
    await map_concurrently(lambda duty: duty, duties, limit=len(duties))


class Turnstile:
    """A semaphore that lets the lowest rank through first."""

    def __init__(self, width: int) -> None:
        self._free = width
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    @asynccontextmanager
    async def turn(self, rank: float) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            granted = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (rank, next(self._arrivals), granted))
            try:
                await granted
            except asyncio.CancelledError:
                if not granted.cancelled():
                    self._pass_on()
                raise
        try:
            yield
        finally:
            self._pass_on()

    def _pass_on(self) -> None:
        while self._waiting:
            if not (granted := heapq.heappop(self._waiting)[2]).cancelled():
                granted.set_result(None)
                return
        self._free += 1
