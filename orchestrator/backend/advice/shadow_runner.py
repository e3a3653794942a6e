"""Runs shadow schedulers on threads of their own, so that questions never hold up scheduling."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from cachetools import LRUCache

from muster.errors import Unavailable
from scheduler.core import Gang
from scheduler.core.snapshot import Snapshot
from scheduler.core.whatif.assessment import StartEstimate
from scheduler.core.whatif.forecast import Forecast, forecast
from scheduler.core.whatif.shadow import ShadowScheduler

T = TypeVar("T")

_MOST_WAITING = 64
_FORECAST_CPU_SECONDS = 2.0
_KEEP_SECONDS = 30.0
_REST_FACTOR = 10
"""While the cluster changes, a forecast is reused for this many times the CPU time it took."""
_FORECASTS_KEPT = 16


class ShadowRunner:
    """A thread with one `ShadowScheduler`, which answers one question at a time."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._shadow: ShadowScheduler | None = None
        self.waiting = 0

    async def run(self, snapshot: Snapshot, question: Callable[[ShadowScheduler], T]) -> T:
        if self.waiting >= _MOST_WAITING:
            raise Unavailable(f"{self.waiting} questions are waiting for an answer already")

        def answer() -> T:
            shadow, self._shadow = self._shadow or ShadowScheduler(snapshot.config), None
            result = question(shadow)
            self._shadow = shadow  # One that failed half way is not used again.
            return result

        self.waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(answer))
        finally:
            self.waiting -= 1


class _Kept(NamedTuple):
    snapshot: Snapshot
    forecast: Forecast
    cost: float

    def serves(self, snapshot: Snapshot, key: str) -> bool:
        age = snapshot.now - self.snapshot.now
        if self.snapshot.jobs.get(key) != snapshot.jobs.get(key):
            return False
        if self.forecast.starts.get(key, snapshot.now) < snapshot.now:
            return False
        return age < self.cost * _REST_FACTOR or (age < _KEEP_SECONDS and snapshot == self.snapshot)


class Estimator:
    """Estimates start times. All waiting jobs share one forecast; a dry run needs its own."""

    def __init__(self) -> None:
        self._runner = ShadowRunner("forecast")
        self._kept: LRUCache[str, _Kept] = LRUCache(_FORECASTS_KEPT)

    async def of_waiting(self, snapshot: Snapshot, key: str) -> StartEstimate:
        return await self._estimate(snapshot, key, "", None)

    async def of_newcomer(self, snapshot: Snapshot, gang: Gang, spec_hash: str) -> StartEstimate:
        if self._runner.waiting > 4:
            return StartEstimate("Too many estimates are being worked out; ask again.")
        return await self._estimate(snapshot, gang.key, spec_hash, gang)

    async def _estimate(
        self, snapshot: Snapshot, key: str, slot: str, newcomer: Gang | None
    ) -> StartEstimate:
        def work_out(shadow: ShadowScheduler) -> StartEstimate:
            kept = self._kept.pop(slot, None)
            if kept is None or not kept.serves(snapshot, key):
                began = time.thread_time()
                deadline = began + _FORECAST_CPU_SECONDS
                found = forecast(shadow, snapshot, newcomer, lambda: time.thread_time() < deadline)
                kept = _Kept(snapshot, found, time.thread_time() - began)
            self._kept[slot] = kept
            return kept.forecast.estimate(key)

        return await self._runner.run(snapshot, work_out)
