"""Signals workflows that have something to look at, again and again until they have."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from muster.errors import Unavailable
from muster.models.status import Phase
from scheduler.concurrency import Bulkhead
from scheduler.kube import kinds
from scheduler.live.resumption import resumption_of
from scheduler.live.view import ClusterView, Observer
from scheduler.protocol import RESUMED, Fate, Mode, SchedulingRequest, Wake
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

Signal = Callable[[JobRecord, Wake], Awaitable[None]]
"""Raises Unavailable if the signal may not have been stored."""

MISSING = "Missing"

_NO_REQUEST = SchedulingRequest(submitted_at=0)
_SIGNALS_IN_FLIGHT = 16
_FIRST_REPEAT, _SLOWEST_REPEAT = 5.0, 120.0
_GATHER_SECONDS = 0.03
_SECONDS_TO_ANSWER = 3.0
"""How long a workflow that is at work already is left without a further signal."""
_TRIPS_TO_ANSWER = 20
_SECONDS_BETWEEN_POD_NEWS = 0.25


def dependency_progress(view: ClusterView, key: str) -> str:
    if key.endswith(RESUMED):
        return resumption_of(view, key.removesuffix(RESUMED))
    return record.progress if (record := view.jobs.get(key)) else MISSING


def awaits_first_offer(record: JobRecord) -> bool:
    """Whether the activity that has just created the record stays to watch for an offer."""
    return record.mode is Mode.MUSTER and record.request.eligible and not record.adopted


class Waker(Observer):
    """Sends the wake signal to each workflow whose offer, pods or dependencies have changed."""

    def __init__(self, view: ClusterView, signal: Signal) -> None:
        self._view = view
        self._signal = signal
        self._in_flight = Bulkhead(_SIGNALS_IN_FLIGHT)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._nudges: dict[str, asyncio.Event] = {}
        self._pod_news: set[str] = set()
        self._reminders: dict[str, asyncio.TimerHandle] = {}
        self._new_jobs: set[str] = set()
        self._in_first_pass: set[str] = set()
        self.dependents: dict[str, set[str]] = {}
        """For each job, the jobs that wait for it."""
        self._outlasting: dict[str, set[str]] = {}
        """For each job, those that have seen it end and still wait for others."""

    async def run(self) -> None:
        for record in self._view.jobs.values():
            self.job_changed(None, record)
            if self._may_have_missed_pod_news(record):
                self.pod_changed(record.key, True)
        self.pass_began()
        # No activity is waiting for the first offer of a job that was queued earlier.
        self.pass_ended()
        try:
            await asyncio.Event().wait()
        finally:
            for task in list(self._tasks.values()):
                task.cancel()
            for reminder in self._reminders.values():
                reminder.cancel()

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        record = new or old
        assert record
        before = old.request if old else _NO_REQUEST
        after = new.request if new and not new.finished else _NO_REQUEST
        _reindex(self.dependents, record.key, before.awaits, after.awaits)
        _reindex(self._outlasting, record.key, before.outlasted, after.outlasted)
        if (old and old.progress) != (new and new.progress):
            for index in (self.dependents, self._outlasting):
                for dependent in index.get(record.key, ()):
                    self._nudge(dependent)
            sweep = f"{record.namespace}/{record.status.sweep}{RESUMED}"
            for dependent in self.dependents.get(sweep, ()):
                self._nudge(dependent)
        if new and old is None and awaits_first_offer(new):
            self._new_jobs.add(new.key)
        if new and self._behind(new) and (old is None or _summons(old) != _summons(new)):
            if self._is_watched_offer(new):
                loop = asyncio.get_running_loop()
                self._reminders[new.key] = loop.call_later(
                    _SECONDS_TO_ANSWER, self._remind, new.key
                )
            else:
                self._nudge(record.key)
        if old and new and old.fault and not new.fault:
            self.pod_changed(new.key, True)  # No signal was sent while its record was unreadable.
        # Two jobs that begin to wait for each other at the same moment both miss the circle.
        if new and not (old and old.request.awaits) and self._closes_cycle(new):
            self.pod_changed(record.key, True)

    def pass_began(self) -> None:
        self._in_first_pass, self._new_jobs = self._new_jobs, set()

    def pass_ended(self) -> None:
        self._in_first_pass = set()

    def _is_watched_offer(self, record: JobRecord) -> bool:
        first = record.allocation.number == 1 and not record.deleting
        return first and record.key in self._in_first_pass and record.key not in self._reminders

    def _remind(self, key: str) -> None:
        del self._reminders[key]
        if (record := self._view.jobs.get(key)) and self._behind(record):
            self._nudge(key)

    def _closes_cycle(self, record: JobRecord) -> bool:
        awaited = record.request.awaits.keys()
        waiting: set[str] = set()
        frontier = [record.key] if awaited else []
        while frontier:
            found = self.dependents.get(frontier.pop(), set()) - waiting
            waiting |= found
            frontier += found
        return not waiting.isdisjoint(awaited)

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        if newsworthy:
            self._pod_news.add(job)
            self._nudge(job)

    def _behind(self, record: JobRecord) -> bool:
        """Whether the record itself shows something that the workflow has not dealt with."""
        allocation = record.allocation
        if record.finished or record.fault:
            return False
        if allocation.number > record.applied and (allocation.offered or allocation.draining):
            return True
        if record.deleting and not allocation.stopping:
            return True
        for key, uid in record.request.outlasted.items():
            if (latest := self._view.jobs.get(key)) and not latest.uid.startswith(uid):
                return True
        awaits = record.request.awaits.items()
        return any(dependency_progress(self._view, key) != seen for key, seen in awaits)

    def _may_have_missed_pod_news(self, record: JobRecord) -> bool:
        """A new leader leaves alone every job that waits, or that runs as its status says."""
        status = record.status
        if record.adopted:
            return False  # The adopter compares it with its pods.
        if record.finished or not (record.allocation.claimed or record.allocation.stopping):
            return False
        pods = self._view.live_pods_of(record.key).values()
        steady = sum(pod.fate is Fate.RUNNING and pod.ready and not pod.restarts for pod in pods)
        expected = len(record.allocation.active) if record.mode is Mode.MUSTER else None
        settled = status.phase is Phase.RUNNING and steady == status.pods.running == expected
        return not settled

    def _nudge(self, key: str) -> None:
        self._nudges.setdefault(key, asyncio.Event()).set()
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._keep_waking(key))

    async def _keep_waking(self, key: str) -> None:
        nudged, repeat = self._nudges[key], _FIRST_REPEAT
        loop = asyncio.get_running_loop()
        try:
            while (record := self._view.jobs.get(key)) and not (record.finished or record.fault):
                if not self._behind(record):
                    if key not in self._pod_news:
                        break
                    await asyncio.sleep(_GATHER_SECONDS)  # A gang's pods change together.
                nudged.clear()
                had_news = key in self._pod_news
                self._pod_news.discard(key)
                sent = loop.time()
                if not await self._send(record):
                    if had_news:
                        self._pod_news.add(key)
                    await asyncio.sleep(1)
                    continue
                # A workflow may handle a signal and write nothing. So wait for its write only as
                # long as that should take, judging by how long the signal took.
                answer_due = sent + min(_TRIPS_TO_ANSWER * (loop.time() - sent), _SECONDS_TO_ANSWER)
                if had_news:
                    await asyncio.sleep(_SECONDS_BETWEEN_POD_NEWS)
                try:
                    await asyncio.wait_for(nudged.wait(), repeat)
                    repeat = _FIRST_REPEAT
                except TimeoutError:
                    repeat = min(repeat * 2, _SLOWEST_REPEAT)
                if had_news:
                    await self._let_it_finish(record, answer_due)
        finally:
            del self._tasks[key], self._nudges[key]
            self._pod_news.discard(key)

    async def _let_it_finish(self, told: JobRecord, until: float) -> None:
        """The workflow may see its last pod's end while it answers the signal before.

        Another signal would then meet its completion, fail that task, and force a replay.
        """
        if told.adopted or told.allocation.stopping or self._view.live_pods_of(told.key):
            return
        with suppress(TimeoutError):
            async with asyncio.timeout_at(until):
                await self._view.until(told.key, lambda now: not now or now.request != told.request)

    async def _send(self, record: JobRecord) -> bool:
        async with self._in_flight.place(record.namespace):
            try:
                await self._signal(record, Wake(pods_version=self._view.watches[kinds.POD].newest))
            except Unavailable as error:
                log.debug("cannot wake %s: %s", record.key, error)
                return False
        return True


def _reindex(
    index: dict[str, set[str]], job: str, before: Iterable[str], after: Iterable[str]
) -> None:
    for key in before:
        index.get(key, set()).discard(job)
        if not index.get(key):
            index.pop(key, None)
    for key in after:
        index.setdefault(key, set()).add(job)


def _summons(record: JobRecord) -> tuple[object, ...]:
    request = record.request
    return record.uid, record.allocation.number, record.deleting, request.awaits, request.outlasted
