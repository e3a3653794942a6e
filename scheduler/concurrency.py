"""Runs many requests at once without leaving any behind."""

import asyncio
import heapq
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

Item = TypeVar("Item")
T = TypeVar("T")

_SLOW_SECONDS = 1.0


class _PrioritySemaphore:
    """A semaphore whose waiter with the earliest due time goes first."""

    def __init__(self, limit: int) -> None:
        self._free = limit
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    async def acquire(self, due: float) -> None:
        if self._free:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (due, next(self._arrivals), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # Its turn had just come.
                self.release()
            raise

    def release(self) -> None:
        while self._waiting:
            if not (turn := heapq.heappop(self._waiting)[2]).cancelled():
                turn.set_result(None)
                return
        self._free += 1


class Bulkhead:
    """Limits requests in flight. A slow one counts only against its own namespace's limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._shared = asyncio.Semaphore(limit)
        self._own = WeakValueDictionary[str, _PrioritySemaphore]()
        self.slow = Counter[str]()
        """By namespace, the requests in flight that have given up their shared place."""

    @asynccontextmanager
    async def place(self, namespace: str, due: float | None = None) -> AsyncIterator[None]:
        """Namespaces take turns. Within one, the earliest `due` goes first; by default, now."""
        lapsed = False

        def lapse() -> None:
            nonlocal lapsed
            lapsed = True
            self.slow[namespace] += 1
            self._shared.release()

        if (own := self._own.get(namespace)) is None:
            own = self._own[namespace] = _PrioritySemaphore(self._limit)
        await own.acquire(time.monotonic() if due is None else due)
        try:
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
        finally:
            own.release()


class NamespaceLanes(asyncio.TaskGroup):
    """Lets a loop over all namespaces go on while a call hangs in one, as behind a webhook.

    The slow call goes on in the background, and its namespace gets no other until it has ended.
    """

    def __init__(self) -> None:
        super().__init__()
        self._late = Counter[str]()

    def is_free(self, key: str) -> bool:
        """For a `namespace/name`."""
        return not self._late[key.partition("/")[0]]

    async def run(self, key: str, call: Coroutine[None, None, T]) -> T | None:
        """Returns None if the call is slow."""
        task, lane = self.create_task(call), Counter([key.partition("/")[0]])
        await asyncio.wait([task], timeout=_SLOW_SECONDS)
        if task.done():
            return None if task.exception() else task.result()  # The group raises the error.

        def free(_: object) -> None:
            self._late -= lane

        self._late += lane
        task.add_done_callback(free)
        return None

    async def each(
        self, call: Callable[[str], Coroutine[None, None, None]], keys: Sequence[str], limit: int
    ) -> None:
        """Leaves out the keys whose namespace is not free."""

        async def if_free(key: str) -> None:
            if self.is_free(key):
                await self.run(key, call(key))

        await map_concurrently(if_free, keys, limit)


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
