"""Runs many requests at once without leaving any behind."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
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
