"""Runs twins of the core on threads of their own, so that questions never hold up scheduling."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from muster.errors import Unavailable
from muster.models.advice import Estimate
from scheduler.core import Gang
from scheduler.core.snapshot import Snapshot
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
    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._twin: ShadowScheduler | None = None
        self.waiting = 0

    async def run(self, scene: Snapshot, question: Callable[[ShadowScheduler], T]) -> T:
        if self.waiting >= _MOST_WAITING:
            raise Unavailable(f"{self.waiting} questions are waiting for an answer already")

        def answer() -> T:
            twin, self._twin = self._twin or ShadowScheduler(scene.config), None
            result = question(twin)
            self._twin = twin  # One that failed half way is not used again.
            return result

        self.waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(answer))
        finally:
            self.waiting -= 1


class _Kept(NamedTuple):
    scene: Snapshot
    forecast: Forecast
    cost: float

    def serves(self, scene: Snapshot, key: str) -> bool:
        age = scene.now - self.scene.now
        if self.scene.jobs.get(key) != scene.jobs.get(key):
            return False
        if self.forecast.starts.get(key, scene.now) < scene.now:
            return False
        return age < self.cost * _REST_FACTOR or (age < _KEEP_SECONDS and scene == self.scene)


class Estimator:
    """One forecast serves every waiting job. A job that is only tried needs its own."""

    def __init__(self) -> None:
        self._bench = ShadowRunner("forecast")
        self._kept: dict[str, _Kept] = {}

    async def of_waiting(self, scene: Snapshot, key: str) -> Estimate:
        return await self._estimate(scene, key, "", None)

    async def of_newcomer(self, scene: Snapshot, gang: Gang, spec_hash: str) -> Estimate:
        if self._bench.waiting > 4:
            return Estimate(message="Too many estimates are being worked out; ask again.")
        return await self._estimate(scene, gang.key, spec_hash, gang)

    async def _estimate(
        self, scene: Snapshot, key: str, slot: str, newcomer: Gang | None
    ) -> Estimate:
        def work_out(twin: ShadowScheduler) -> Estimate:
            kept = self._kept.pop(slot, None)
            if kept is None or not kept.serves(scene, key):
                began = time.thread_time()
                deadline = began + _FORECAST_CPU_SECONDS
                found = forecast(twin, scene, newcomer, lambda: time.thread_time() < deadline)
                kept = _Kept(scene, found, time.thread_time() - began)
            self._kept[slot] = kept
            if len(self._kept) > _FORECASTS_KEPT:
                del self._kept[next(iter(self._kept))]
            return kept.forecast.estimate(key)

        return await self._bench.run(scene, work_out)
