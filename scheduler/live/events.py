"""Tells a job's story where `kubectl describe podgroup` shows it: in Events and its status."""

import asyncio
import hashlib
import logging
import math
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import islice

from muster.models.reasons import Explanation, Reader, sentences, word
from muster.models.status import Phase, Transition
from muster.values.base import Json
from scheduler.concurrency import NamespaceLanes, run_together
from scheduler.core import Scheduler
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.live.store import JobStore
from scheduler.live.view import ClusterView, Observer
from scheduler.protocol import WRITE_REFUSED
from scheduler.records.reading import UNREADABLE
from scheduler.records.record import JobRecord, group_status

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_WRITES_PER_TICK = 10
"""Of Events, and as many again of statuses. In a burst they are late, and scheduling is not."""
_SETTLED_SECONDS = 30.0
"""A job's last Event is not rationed once the job has ended, or has not changed for this long."""
_LAST_EVENTS_IN_FLIGHT = 16
_CORE_SECONDS_PER_TICK = 0.01
_CALM_SECONDS, _PACE_WHEN_CALM = 2.0, 10
"""Once no job has changed for a while, both budgets are this many times larger."""
_CHECKS_PER_TICK = 200
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 300.0
_RECHECK_SECONDS = 60.0
_RETOLD_SECONDS = 600.0
"""A new leader sends this many seconds' Events again. Fixed names keep duplicates out."""
_EVENT_LIFE_SECONDS = 3600.0
"""Kubernetes' default. A new leader sends each job's last Event again unless it is older."""
_ABOUT_TO_CHANGE = ("Schedulable", "Running")
"""With these reasons, the job's workflow is about to say more."""
_WARNINGS = ("Preempted", "Reclaimed", "OutranEstimate", UNREADABLE, WRITE_REFUSED)


@dataclass(eq=False)
class _Untold:
    """The Events that one job is owed, oldest first. The last outlives the job's record."""

    record: JobRecord
    entries: list[Transition] = field(default_factory=list)
    last_due_at: float | None = None
    """From then on the last of them does not wait for its turn. None once it has been sent."""


class EventRecorder(Observer):
    """Sends an Event for each step of a job, and writes on its PodGroup why it waits."""

    def __init__(self, kube: KubeClient, view: ClusterView, store: JobStore) -> None:
        self._kube = kube
        self._view = view
        self._store = store
        self._untold: dict[str, _Untold] = {}
        """By `namespace/UID`, since a name can be used again."""
        self._unchecked: dict[str, None] = {}
        self._unwritable: set[str] = set()
        self._changed = True
        self._stirred_at = time.monotonic()
        self._pauses: dict[str, tuple[float, float]] = {}
        """For each job, when its status was last written, and the pause before the next write."""
        self._dated: dict[str, tuple[str, str]] = {}
        """For each job whose reason has a time span: its words without that, and as stored."""

    async def run(self) -> None:
        now = time.time()
        for record in self._view.jobs.values():
            timeline = record.status.timeline
            recent = [e for e in timeline if e.time.timestamp() > now - _RETOLD_SECONDS]
            last = [e for e in timeline[-1:] if e.time.timestamp() > now - _EVENT_LIFE_SECONDS]
            self._note(record, recent or last, retold=True)
        async with NamespaceLanes() as lanes:
            await run_together([self._send_events(lanes), self._publish_reasons(lanes)])

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        self._changed, self._stirred_at = True, time.monotonic()
        if new:
            told = old.status.timeline if old else []
            self._note(new, [entry for entry in new.status.timeline if entry not in told])
        elif old:
            self._keep_only_last(old)
        if old and not (new and _waits(new)):
            self._unwritable.discard(old.key)
            self._pauses.pop(old.key, None)
            self._dated.pop(old.key, None)

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        self._changed |= newsworthy

    def object_changed(self, obj: Json, deleted: bool) -> None:
        self._changed = True

    def quarantine_changed(self) -> None:
        self._changed = True

    @property
    def _pace(self) -> int:
        return _PACE_WHEN_CALM if time.monotonic() > self._stirred_at + _CALM_SECONDS else 1

    def _note(self, record: JobRecord, entries: list[Transition], retold: bool = False) -> None:
        if entries and self._store.writes_status(record.mode):
            untold = self._untold.setdefault(_id_of(record), _Untold(record))
            untold.record = record
            untold.entries += [entry for entry in entries if entry not in untold.entries]
            del untold.entries[: -len(record.status.timeline) - _WRITES_PER_TICK]
            at_once = record.finished and not retold
            untold.last_due_at = time.monotonic() + (0 if at_once else _SETTLED_SECONDS)

    def _keep_only_last(self, gone: JobRecord) -> None:
        untold = self._untold.get(key := _id_of(gone))
        if untold and untold.last_due_at is not None:
            del untold.entries[:-1]
            untold.last_due_at = time.monotonic()
        else:
            self._untold.pop(key, None)

    async def _send_events(self, lanes: NamespaceLanes) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await self._send_due(lanes)

    async def _send_due(self, lanes: NamespaceLanes) -> None:
        """Last Events are all sent. The others get what that leaves of the ration."""
        now = time.monotonic()
        due = [k for k, each in self._untold.items() if (each.last_due_at or math.inf) <= now]
        due = list(filter(lanes.is_free, due))
        for _ in range(_WRITES_PER_TICK * self._pace - len(due)):
            if (key := next(filter(lanes.is_free, self._untold), None)) is None:
                break
            await lanes.run(key, self._send_one(key, last=False))
        await lanes.each(partial(self._send_one, last=True), due, _LAST_EVENTS_IN_FLIGHT)

    async def _send_one(self, key: str, *, last: bool) -> None:
        untold = self._untold.get(key)
        if untold is None or (last and untold.last_due_at is None):
            return
        entry = untold.entries[-1 if last else 0]
        expired = time.time() > entry.time.timestamp() + _EVENT_LIFE_SECONDS
        if await self._send(untold.record, entry) or expired:
            if untold.entries[-1:] == [entry]:
                untold.last_due_at = None
            untold.entries = [each for each in untold.entries if each != entry]
        elif untold.last_due_at is not None:  # An outage must not be met with a flood of retries.
            untold.last_due_at = max(untold.last_due_at, time.monotonic() + _SETTLED_SECONDS)
        if self._untold.get(key) is untold and (not untold.entries or entry in untold.entries):
            del self._untold[key]
            if untold.entries:  # It failed: retry it after the other jobs.
                self._untold[key] = untold

    async def _send(self, record: JobRecord, entry: Transition) -> bool:
        """False if it is worth trying again."""
        identity = f"{record.uid} {entry.model_dump_json()}".encode()
        digest = hashlib.sha256(identity).hexdigest()[:8]
        reference = record.owner_reference() | {"namespace": record.namespace}
        del reference["controller"]
        alarming = entry.phase is Phase.FAILED or entry.reason in _WARNINGS
        # kubectl orders by whole seconds, then as listed, so the name carries the finer time.
        together = [each for each in record.status.timeline if each.time == entry.time]
        instant = round(entry.time.timestamp() * 1e6) + [*together, entry].index(entry)
        name = f"{record.name}.{instant:x}{digest}"
        event = {
            "metadata": {"name": name, "namespace": record.namespace},
            "involvedObject": reference,
            **event_fields(entry.reason, entry.message, entry.time, warning=alarming),
        }
        try:
            await self._kube.create(kinds.EVENT, event)
        except ApiError as error:
            log.debug("cannot record an event of %s: %s", record.key, error)
            return not error.transient
        return True

    async def _publish_reasons(self, lanes: NamespaceLanes) -> None:
        checked_at = 0.0
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.time()
            if not self._unchecked and (self._changed or now > checked_at + _RECHECK_SECONDS):
                self._changed, checked_at = False, now
                self._unchecked = dict.fromkeys(self._view.jobs)
            if due := self._due(now):
                await self._publish(due, now, lanes)

    def _due(self, now: float) -> list[JobRecord]:
        """The next waiting jobs to look at, except those whose status was written too recently."""
        due: list[JobRecord] = []
        for key in list(islice(self._unchecked, 10 * _CHECKS_PER_TICK)):
            record = self._view.jobs.get(key)
            if record and _waits(record) and self._store.writes_status(record.mode):
                written_at, pause = self._pauses.get(key, (record.request.submitted_at, 0.0))
                if now >= written_at + max(pause, _FIRST_PAUSE):
                    due.append(record)
                    if len(due) == _CHECKS_PER_TICK:
                        break
                    continue
                self._changed = True
            del self._unchecked[key]
        return due

    async def _publish(self, due: list[JobRecord], now: float, lanes: NamespaceLanes) -> None:
        pace, obstacles = self._pace, {record.key: self._view.obstacle(record) for record in due}

        def explain(core: Scheduler) -> list[tuple[JobRecord, Explanation]]:
            deadline, found = time.thread_time() + _CORE_SECONDS_PER_TICK * pace, []
            for record in due:
                if obstacle := obstacles[record.key]:
                    found.append((record, Explanation(obstacle.reason, obstacle.message)))
                elif core.has_job(record.key):
                    found.append((record, core.explain(record.key, now)))
                else:
                    found.append((record, Explanation("Schedulable", "")))
                if time.thread_time() > deadline:
                    break
            return found

        writes = 0
        for record, explanation in await self._view.ask(explain):
            del self._unchecked[record.key]
            if not lanes.is_free(record.key):
                self._changed = True
            elif explanation.reason not in _ABOUT_TO_CHANGE:
                writes += bool(await lanes.run(record.key, self._write(record, explanation, now)))
            if writes == _WRITES_PER_TICK * pace:
                break

    async def _write(self, record: JobRecord, explanation: Explanation, now: float) -> bool:
        """Store the reason, unless only the clock has moved. Returns whether it tried to."""
        moment, reason, text = (
            datetime.fromtimestamp(now, UTC),
            explanation.reason,
            explanation.message,
        )
        reader = Reader.of(record.namespace)
        told = word(text, reader)
        if record.status.reason != Phase.QUEUED:  # It was requeued, and the cause still matters.
            text = sentences(record.status.message, text)
        message, timeless = word(text, reader), word(text, reader._replace(clock=False))
        stored: Json = next(iter(record.conditions), {})
        same_reason, shown = stored.get("reason") == reason, stored.get("message", "")
        if same_reason and (shown == message or self._dated.get(record.key) == (timeless, shown)):
            return False
        if timeless != message:
            message += f" (As of {_timestamp(moment)}.)"
        status = group_status(record.status, record.adopted)
        since = stored.get("lastTransitionTime") if same_reason else _timestamp(moment)
        status["conditions"][0] |= {
            "reason": reason,
            "message": message,
            "lastTransitionTime": since,
        }
        # The version keeps this from replacing the status of a job that has just moved on.
        patch = {"metadata": {"resourceVersion": str(record.version)}, "status": status}
        written_at, pause = self._pauses.get(record.key, (0.0, 0.0))
        calm = now > written_at + 2 * pause + _FIRST_PAUSE
        self._pauses[record.key] = now, _FIRST_PAUSE if calm else min(2 * pause, _LONGEST_PAUSE)
        try:
            written = await self._kube.patch(kinds.POD_GROUP, record.namespace, record.name, patch)
        except ApiError as error:
            log.debug("cannot write the status of %s: %s", record.key, error)
            self._changed = True
            if not error.refused or record.key in self._unwritable:
                return True
            self._unwritable.add(record.key)  # An Event is then the only way to say it.
            reason, told = WRITE_REFUSED, f"Kubernetes does not let Muster update it: {error}"
            entry = Transition(time=moment, phase=Phase.QUEUED, reason=reason, message=told)
            self._note(record, [entry])
            return True
        self._view.watches[kinds.POD_GROUP].offer(written)
        if timeless != message:
            self._dated[record.key] = timeless, message
        if not same_reason:
            self._note(
                record, [Transition(time=moment, phase=Phase.QUEUED, reason=reason, message=told)]
            )
        return True


def _id_of(record: JobRecord) -> str:
    return f"{record.namespace}/{record.uid}"


def _waits(record: JobRecord) -> bool:
    return record.status.phase is Phase.QUEUED and record.request.eligible and not record.deleting


def event_fields(reason: str, message: str, at: datetime, *, warning: bool) -> Json:
    """All of an Event but its name and the object that it is about."""
    when = _timestamp(at)
    return {
        "type": "Warning" if warning else "Normal",
        "reason": reason[:128],
        "message": message,
        "source": {"component": "muster"},
        "firstTimestamp": when,
        "lastTimestamp": when,
        "count": 1,
    }


def _timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
