"""Runs shadow schedulers on threads of their own, so that questions never hold up scheduling."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from muster.errors import Unavailable
from orchestrator.backend.advice.pacing import (
    SLOW_SECONDS,
    Abandoned,
    Attempt,
    PacedShadow,
    SlowAttempts,
)
from scheduler.core import Gang
from scheduler.core.snapshot import Snapshot
from scheduler.core.whatif.assessment import StartEstimate
from scheduler.core.whatif.forecast import Forecast, forecast

T = TypeVar("T")

LONG_PASS = "The scheduler needs long to decide on some waiting jobs."
_MOST_WAITING = 64
_MOST_STUCK_THREADS = 4
_STUCK_SECONDS = 600.0
"""How long a turn that has yet to end is left out."""
_FORECAST_CPU_SECONDS = 2.0
_KEEP_SECONDS = 30.0
_REST_FACTOR = 10
"""While the cluster changes, a forecast is reused for this many times the CPU time it took."""
_FORECASTS_KEPT = 16


class ShadowRunner:
    """Answers one question at a time on a shadow's thread.

    A thread cannot be interrupted. One that is stuck in a job's turn is left behind with its
    shadow, and the question is put again to a new one, which leaves that turn out.
    """

    def __init__(self, name: str, slow: SlowAttempts, search_seconds: float = math.inf) -> None:
        self._name = name
        self._slow = slow
        self._search_seconds = search_seconds
        self._current: tuple[PacedShadow, ThreadPoolExecutor] | None = None
        self._stuck: set[asyncio.Future[Any]] = set()
        self._turn = asyncio.Lock()
        self.waiting = 0

    async def run(
        self, snapshot: Snapshot, question: Callable[[PacedShadow], T], subject: str = ""
    ) -> T:
        """`subject` is the job that it is about. A new job's own turns take as long as they do."""
        if self.waiting >= _MOST_WAITING:
            raise Unavailable(f"{self.waiting} questions are waiting for an answer already")
        self.waiting += 1
        try:
            async with self._turn:
                answer = await self._put(snapshot, question, subject)
            return await asyncio.shield(answer)
        finally:
            self.waiting -= 1

    async def _put(
        self, snapshot: Snapshot, question: Callable[[PacedShadow], T], subject: str
    ) -> asyncio.Future[T]:
        """Returns once the runner is free for the next question."""

        def ask(shadow: PacedShadow) -> T:
            shadow.begin(subject, self._search_seconds)
            try:
                return question(shadow)
            except BaseException:
                shadow.abandoned = True  # One that failed half way is not used again.
                raise

        while True:
            if self._current is None or self._current[0].abandoned:
                shadow = PacedShadow(snapshot.config, self._slow)
                self._current = shadow, ThreadPoolExecutor(1, self._name)
            shadow, thread = self._current
            answer = asyncio.wrap_future(thread.submit(ask, shadow))
            answer.add_done_callback(self._ended)
            if (attempt := await self._stuck_in(shadow, answer)) is None:
                if isinstance(answer.exception(), Abandoned):  # An earlier question failed.
                    continue
                return answer
            self._current = None
            self._stuck.add(answer)
            if attempt.job == subject and subject not in snapshot.jobs:
                return answer
            self._slow[attempt], shadow.abandoned = time.monotonic() + _STUCK_SECONDS, True

    async def _stuck_in(self, shadow: PacedShadow, answer: asyncio.Future[Any]) -> Attempt | None:
        while not (await asyncio.wait([answer], timeout=SLOW_SECONDS / 6))[0]:
            under_way = shadow.under_way
            slow = under_way and time.monotonic() > under_way[1] + SLOW_SECONDS
            if under_way and slow and len(self._stuck) < _MOST_STUCK_THREADS:
                return under_way[0]
        return None

    def _ended(self, answer: asyncio.Future[Any]) -> None:
        self._stuck.discard(answer)
        answer.exception()  # Its asker may have gone.


class _Kept(NamedTuple):
    snapshot: Snapshot
    forecast: Forecast
    cost: float
    partial: bool

    def serves(self, snapshot: Snapshot, key: str) -> bool:
        age = snapshot.now - self.snapshot.now
        if self.snapshot.jobs.get(key) != snapshot.jobs.get(key):
            return False
        if self.forecast.starts.get(key, snapshot.now) < snapshot.now:
            return False
        return age < self.cost * _REST_FACTOR or (age < _KEEP_SECONDS and snapshot == self.snapshot)


class Estimator:
    """Estimates start times. All waiting jobs share one forecast; a dry run needs its own."""

    def __init__(self, slow: SlowAttempts | None = None) -> None:
        self._runner = ShadowRunner("forecast", {} if slow is None else slow)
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
        def work_out(shadow: PacedShadow) -> StartEstimate:
            kept = self._kept.pop(slot, None)
            if kept is None or not kept.serves(snapshot, key):
                began = time.thread_time()
                deadline = began + _FORECAST_CPU_SECONDS
                found = forecast(shadow, snapshot, newcomer, lambda: time.thread_time() < deadline)
                kept = _Kept(snapshot, found, time.thread_time() - began, shadow.left_out)
            self._kept[slot] = kept
            return StartEstimate(LONG_PASS) if kept.partial else kept.forecast.estimate(key)

        return await self._runner.run(snapshot, work_out)
