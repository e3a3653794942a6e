"""Runs many requests at once without leaving any behind."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

Item = TypeVar("Item")
T = TypeVar("T")

_SLOW_SECONDS = 1.0


class Bulkhead:
    """Limits requests in flight. A slow one counts only against its own namespace's limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._shared = asyncio.Semaphore(limit)
        self._own = WeakValueDictionary[str, asyncio.Semaphore]()
        self.slow = Counter[str]()
        """By namespace, the requests in flight that have given up their shared place."""

    @asynccontextmanager
    async def place(self, namespace: str) -> AsyncIterator[None]:
        lapsed = False

        def lapse() -> None:
            nonlocal lapsed
            lapsed = True
            self.slow[namespace] += 1
            self._shared.release()

        async with self._own.setdefault(namespace, asyncio.Semaphore(self._limit)):
            await self._shared.acquire()
            timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, lapse)
            try:
                yield
            finally:
                timer.cancel()
                if lapsed:
                    self.slow -= Counter([namespace])
                else:
                    self._shared.release()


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
