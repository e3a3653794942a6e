"""Remembers which run each of this replica's recent vouchers started, to know a copy at once."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from cachetools import TTLCache
from temporalio.client import WorkflowHandle

_MOST_STARTS = 20_000
_SECONDS_KEPT = 60.0
"""By then Temporal lists the run."""


class OwnStarts:
    """Run ids by their voucher's signature."""

    def __init__(self) -> None:
        self._runs = TTLCache[str, asyncio.Future[str | None]](_MOST_STARTS, _SECONDS_KEPT)

    async def follow(
        self, signature: str, start: Awaitable[WorkflowHandle[Any, Any]]
    ) -> WorkflowHandle[Any, Any]:
        """The run's first step may ask before the start has returned, and then waits for it."""
        run = self._runs[signature] = asyncio.get_running_loop().create_future()
        run_id = None
        try:
            handle = await start
            run_id = handle.result_run_id
        finally:
            run.set_result(run_id)
        return handle

    async def run_of(self, signature: str) -> str | None:
        """None if this replica did not make that start, or never learnt its outcome."""
        run = self._runs.get(signature)
        return await asyncio.shield(run) if run else None
