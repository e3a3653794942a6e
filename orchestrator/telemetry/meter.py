"""Counts what happens to jobs.

Only the leader runs it, and it reads changes to PodGroups. Each is stored once, however many
replicas there are and however often an activity is retried or a workflow replayed.
"""

import asyncio
import time
from itertools import takewhile

from muster.models.status import JobStatus, Phase
from orchestrator.telemetry import metrics
from orchestrator.telemetry.queue_labels import queue_label
from scheduler.live.view import ClusterView, Observer
from scheduler.protocol import EVICTION_REASONS
from scheduler.records.record import JobRecord

_BATCH_SECONDS = 0.1


class Meter(Observer):
    """Updates counters and histograms from the changes to jobs and pods."""

    def __init__(self, view: ClusterView) -> None:
        self._view = view
        self._unbound: dict[str, float] = {}
        """Admitted jobs with no pod on a node yet, and when each joined the queue."""
        self._stirred: dict[str, float] = {}
        """Those of them whose pods have changed, and when they first did."""
        self._news = asyncio.Event()
        self._pass_began: float | None = None

    @property
    def pass_age(self) -> float:
        """How long the present scheduling pass has lasted. An idle scheduler makes none."""
        return 0.0 if self._pass_began is None else time.monotonic() - self._pass_began

    async def run(self) -> None:
        """Looks for bound pods in batches: a look for each pod's event would be quadratic."""
        while True:
            await self._news.wait()
            await asyncio.sleep(_BATCH_SECONDS)
            self._news.clear()
            for key in list(self._stirred):
                if record := self._view.jobs.get(key):
                    self._check_bound(record)

    def pass_began(self) -> None:
        self._pass_began = time.monotonic()

    def pass_ended(self) -> None:
        metrics.PASS_SECONDS.observe(self.pass_age)
        self._pass_began = None

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        if job in self._unbound:
            self._stirred.setdefault(job, time.time())
            self._news.set()

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if old and (new is None or new.finished or new.request.round != old.request.round):
            self._check_bound(old)
            self._unbound.pop(old.key, None)
        if new is None:
            # It was deleted, and vanished with the write that ended it.
            if old and not old.finished:
                metrics.JOBS_FINISHED.labels(queue_label(self._view, old), "Cancelled").inc()
            return
        queue, status = queue_label(self._view, new), new.status
        if old is None:
            metrics.declare_queue(queue)
            metrics.JOBS_SUBMITTED.labels(queue).inc()
        elif new.allocation.number > old.allocation.number and new.allocation.order:
            # Only the scheduler raises the number. A workflow that stops its own pods does not.
            evicted = new.allocation.draining.keys() - old.allocation.draining.keys()
            if new.allocation.order.reason in EVICTION_REASONS:  # Not an adopted gang's rollback.
                metrics.POD_PREEMPTIONS.labels(queue).inc(len(evicted))
        if status.attempts > (old.status.attempts if old else 0) and (wait := last_wait(status)):
            joined, admitted = wait
            metrics.WAIT_SECONDS.labels(queue).observe(max(admitted - joined, 0))
            if not new.finished:
                self._unbound[new.key] = joined
                self.pod_changed(new.key, newsworthy=True)  # Its pods' watch may be ahead.
        if new.finished and not (old and old.finished):
            metrics.JOBS_FINISHED.labels(queue, status.phase.value).inc()

    def _check_bound(self, record: JobRecord) -> None:
        stirred = self._stirred.pop(record.key, None)
        this_round = record.uid, record.request.round
        if stirred and any(
            pod.place and (pod.adopted or (pod.group_uid, pod.round) == this_round)
            for pod in self._view.pods_of(record.key).values()
        ):
            seconds = max(stirred - self._unbound.pop(record.key), 0)
            metrics.SCHEDULING_SECONDS.labels(queue_label(self._view, record)).observe(seconds)


def queued_since(status: JobStatus) -> float | None:
    """When a queued job joined the queue, or came back to it."""
    entries = list(takewhile(lambda entry: entry.phase is Phase.QUEUED, status.timeline[::-1]))
    return entries[-1].time.timestamp() if entries else None


def last_wait(status: JobStatus) -> tuple[float, float] | None:
    """When a job that has been admitted last joined the queue, and when it left it."""
    since = list(takewhile(lambda entry: entry.phase is not Phase.QUEUED, status.timeline[::-1]))
    before = status.timeline[: len(status.timeline) - len(since)]
    if (joined := queued_since(status.model_copy(update={"timeline": before}))) is None:
        return None
    return joined, since[-1].time.timestamp() if since else time.time()
