"""Estimates starts by running the core forward: nothing arrives, and jobs end as they said."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Any

from muster.models.reasons import JobRef, Phrase, sentences
from scheduler.core.jobs import Entry
from scheduler.core.model.gang import Gang
from scheduler.core.model.plan import Eviction, Grant, Slot, Standing
from scheduler.core.snapshot import Snapshot
from scheduler.core.whatif.assessment import StartEstimate
from scheduler.core.whatif.shadow import ShadowScheduler

_HORIZON = 10 * 365 * 86400.0
_NAMES_SHOWN = 3


@dataclass(slots=True)
class Forecast:
    """When each waiting job starts, as far as the run got."""

    starts: dict[str, float] = field(default_factory=dict)
    """The next start of each job that had no room."""
    endless: dict[str, float] = field(default_factory=dict)
    """The jobs that never end in it, for want of a limit, each with its start."""
    complete: bool = False
    """Nothing more could happen, so a job with no start has none."""
    may_grow: bool = False
    """An autoscaler may add nodes, which the run knows nothing of."""

    def estimate(self, key: str) -> StartEstimate:
        start = self.starts.get(key, math.inf)
        others = sorted(each for each, at in self.endless.items() if each != key and at < start)
        more = ["..."] if len(others) > _NAMES_SHOWN else []
        unknown = Phrase(
            "{count} {jobs_have} no run limit or estimate ({names})",
            count=len(others),
            jobs_have="job has" if len(others) == 1 else "jobs have",
            names=[*map(JobRef, others[:_NAMES_SHOWN]), *more],
        )
        if start < math.inf:
            basis = "If no other job arrives, and each runs for its estimate or limit."
            aside = Phrase("It is not counting on more room, though {unknown}.", unknown=unknown)
            message = sentences(basis, aside if others else None)
            return StartEstimate(message, datetime.fromtimestamp(start, UTC))
        if not self.complete:
            ahead = len(self.starts)
            return StartEstimate(f"It is too far back to work out: {ahead} jobs start before it.")
        if self.may_grow and not others:
            return StartEstimate(
                "It cannot start on today's nodes, even once other jobs have ended."
            )
        if others:
            return StartEstimate(Phrase("Ahead of it, {unknown}.", unknown=unknown))
        return StartEstimate("It cannot start even when all of Muster's other jobs have ended.")


def forecast(
    shadow: ShadowScheduler,
    snapshot: Snapshot,
    newcomer: Gang | None = None,
    patient: Callable[[], bool] = lambda: True,
) -> Forecast:
    """Run until every job has started, or only the newcomer, or `patient` says no more."""
    shadow.load(snapshot)
    if newcomer:
        shadow.settle(snapshot.now)
        shadow.set_job(newcomer, arriving(snapshot))
    return _Playback(shadow, snapshot).run(newcomer.key if newcomer else None, patient)


def arriving(snapshot: Snapshot) -> Standing:
    """The standing of a job that is submitted after all those in the snapshot."""
    last = max((standing.sequence for _, standing in snapshot.jobs.values()), default=0)
    return Standing(snapshot.now, sequence=last + 1)


class _Playback:
    """Plays the part of the pods: they end on time, and use all of their grace period."""

    def __init__(self, shadow: ShadowScheduler, snapshot: Snapshot) -> None:
        self._shadow = shadow
        self._jobs = shadow.cache.jobs
        self._now = snapshot.now
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._serial = count()
        self._forecast = Forecast(may_grow=snapshot.config.autoscaling)
        self._attempts: dict[str, int] = {}
        self._stopped_at: dict[str, float] = {}
        self._unstarted: set[str] = set()
        for job in list(self._jobs.values()):
            standing = job.standing
            if standing.members:
                self._run(job)
                if not snapshot.jobs[job.key][1].members:
                    self._forecast.starts[job.key] = self._now
            elif standing.eligible:
                self._unstarted.add(job.key)
            if standing.leaving:
                since = standing.leaving_since
                self._leave(job, tuple(standing.leaving), self._now if since is None else since)
        for key, pod in shadow.cache.foreign.terminating.items():
            namespace, _, name = key.partition("/")
            obj = snapshot.stored["Pod", "", namespace, name]
            self._at(pod.gone_by or self._now, shadow.delete, obj)

    def run(self, only: str | None, patient: Callable[[], bool]) -> Forecast:
        agenda, wake_at, end = self._agenda, self._now, self._now + _HORIZON
        while (now := min(agenda[0][0] if agenda else math.inf, wake_at)) <= end:
            self._now = now
            while agenda and agenda[0][0] <= now:
                heapq.heappop(agenda)[2]()
            plan = self._shadow.schedule(now)
            wake_at = math.inf if plan.wake_at is None else plan.wake_at
            for decision in plan.decisions:
                if isinstance(decision, Grant):
                    self._start(self._jobs[decision.job])
                else:
                    for eviction in decision.evictions:
                        self._evict(eviction)
            if not self._unstarted or only in self._forecast.starts or not patient():
                return self._forecast
        self._forecast.complete = True
        return self._forecast

    def _at(self, time: float, action: Callable[..., None], *arguments: object) -> None:
        task: Callable[[], None] = partial(action, *arguments)
        heapq.heappush(self._agenda, (max(time, self._now), next(self._serial), task))

    def _change(self, key: str, **changes: Any) -> None:
        job = self._jobs[key]
        self._shadow.set_job(job.gang, replace(job.standing, **changes))

    def _start(self, job: Entry) -> None:
        if job.key in self._attempts:
            return  # It only grew.
        if job.key in self._unstarted:
            self._unstarted.remove(job.key)
            self._forecast.starts[job.key] = self._now
        if (stopped_at := self._stopped_at.pop(job.key, None)) is not None:
            waited = job.standing.preempted_seconds + self._now - stopped_at
            self._change(job.key, preempted_seconds=waited)
        self._change(job.key, pods=None)
        self._run(job)

    def _run(self, job: Entry) -> None:
        attempt = self._attempts[job.key] = next(self._serial)
        end = job.started_at + job.expected_length
        if end < self._now:  # It has outrun its estimate, so only its limit says anything.
            end = job.started_at + job.limit
        if end < math.inf:
            self._at(end, self._finish, job.key, attempt)
        else:
            self._forecast.endless.setdefault(job.key, job.started_at)

    def _finish(self, key: str, attempt: int) -> None:
        if self._attempts.get(key) == attempt:
            self._change(key, members={}, hold={}, eligible=False)
            self._forget_if_over(key)

    def _evict(self, eviction: Eviction) -> None:
        job = self._jobs[eviction.job]
        self._leave(job, eviction.slots, self._now)
        if not job.standing.members and self._attempts.pop(job.key, None) is not None:
            self._stopped_at[job.key] = self._now
            self._change(job.key, preemptions=job.standing.preemptions + 1)

    def _leave(self, job: Entry, slots: tuple[Slot, ...], since: float) -> None:
        for task in job.gang.tasks:
            if going := {slot for slot in slots if slot.task == task.name}:
                self._at(since + task.grace, self._exit, job.key, going)

    def _exit(self, key: str, slots: set[Slot]) -> None:
        standing = self._jobs[key].standing
        leaving = {slot: at for slot, at in standing.leaving.items() if slot not in slots}
        since = standing.leaving_since if leaving else None
        self._change(key, leaving=leaving, leaving_since=since)
        self._forget_if_over(key)

    def _forget_if_over(self, key: str) -> None:
        standing = self._jobs[key].standing
        if not (standing.eligible or standing.members or standing.leaving):
            self._shadow.remove_job(key)
