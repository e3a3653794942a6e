"""The leader's loop: ask the core for a plan, and write each decision to its PodGroup."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress

from muster.errors import JobNotFound, Unavailable
from muster.models.reasons import OPERATOR, JobRef, Phrase, Reader, word
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.core import Scheduler
from scheduler.core.model.plan import Eviction, Grant, Hold, Plan
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.kube.lease import Election
from scheduler.live.drafts import Draft
from scheduler.live.prober import WriteProber
from scheduler.live.quarantine import Operation
from scheduler.live.store import JobStore, RecordTooLarge
from scheduler.live.view import ClusterView, Observer
from scheduler.protocol import StopOrder
from scheduler.records.allocation import Allocation
from scheduler.records.reading import UnreadableRecord
from scheduler.records.record import Edit, JobRecord

log = logging.getLogger(__name__)

_BATCH_SECONDS, _LONGEST_REST_SECONDS = 0.005, 0.1
_SHORT_PASS_SECONDS = 0.05
_AFTER_ERROR_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0
"""A request that takes longer goes on in the background, and only its namespace waits."""


def order_for(eviction: Eviction, beneficiary: str) -> StopOrder:
    """Kubernetes and Temporal show it to the victim's tenant, so it names no other's objects."""
    message, namespace = eviction.message, eviction.job.partition("/")[0]
    if isinstance(message, str) and namespace != beneficiary.partition("/")[0]:
        # A plugin's own words could name anything.
        message = Phrase("Made way for {job}.", job=JobRef(beneficiary))
    return StopOrder(reason=eviction.reason, message=word(message, Reader.of(namespace)))


class SchedulerLoop(Observer):
    """Runs a scheduling pass whenever the cluster changes, and stores the pass's decisions."""

    def __init__(
        self, view: ClusterView, store: JobStore, election: Election, prober: WriteProber
    ) -> None:
        self._prober = prober
        self._late: set[asyncio.Task[bool]] = set()
        self._view = view
        self._store = store
        self._election = election
        self._changed = asyncio.Event()
        self._drafted = asyncio.Event()
        self._old_offers: set[str] = set()

    async def run(self) -> None:
        for record in self._view.jobs.values():
            self.job_changed(None, record)
        try:
            with self._view.drafts.term(lambda: self._election.leading):
                await self._keep_scheduling()
        finally:
            for task in self._late:
                task.cancel()

    async def _keep_scheduling(self) -> None:
        while True:
            self._changed.clear()
            self._drafted.clear()
            for observer in self._view.observers:
                observer.pass_began()
            await self._review_old_offers()
            began = time.monotonic()
            plan = await self._cycle()
            wake_at, ended = plan.wake_at, time.monotonic()
            in_vain = not plan.decisions and not (wake_at and wake_at <= time.time())
            rest_until = ended + in_vain * min(2 * (ended - began), _LONGEST_REST_SECONDS)
            for observer in self._view.observers:
                observer.pass_ended()
            with suppress(TimeoutError):
                async with asyncio.timeout(wake_at and max(wake_at - time.time(), 0.01)):
                    await self._changed.wait()
            # A big job's pods change all the time, which must not fill a CPU with idle passes.
            with suppress(TimeoutError):
                async with asyncio.timeout(max(rest_until - time.monotonic(), _BATCH_SECONDS)):
                    await self._drafted.wait()

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        if new and new.allocation.offered and new.allocation.epoch != self._election.epoch:
            self._old_offers.add(new.key)
        self._changed.set()

    def pod_changed(self, job: str, newsworthy: bool) -> None:
        if newsworthy or self._view.fenced or self._view.quarantine.refused(job):
            self._changed.set()

    def object_changed(self, obj: Json, deleted: bool) -> None:
        self._changed.set()

    def quarantine_changed(self) -> None:
        self._changed.set()

    def draft_changed(self) -> None:
        self._changed.set()
        if self._view.drafts.undecided():
            self._drafted.set()

    async def _cycle(self) -> Plan:
        now = time.time()
        stamp = {
            "epoch": self._election.epoch,
            "seen_pods": self._view.watches[kinds.POD].newest,
            "seen_nodes": self._view.watches[kinds.NODE].newest,
        }
        records: dict[str, JobRecord] = {}

        def decide(core: Scheduler) -> Plan:
            began = time.thread_time()
            plan = core.schedule(now)
            self._view.drafts.passes_are_short = time.thread_time() - began < _SHORT_PASS_SECONDS
            for decision in plan.decisions:
                victims = decision.evictions if isinstance(decision, Hold) else ()
                for key in (decision.job, *(victim.job for victim in victims)):
                    records[key] = self._view.mirror.records[key]
            return plan

        self._election.require()
        drafts = self._view.drafts.undecided()
        try:
            plan = await self._view.ask(decide)
        except BaseException:
            # The pass failed, or outlives this term. Nobody stores what the core has assumed.
            self._view.resync(*self._view.jobs)
            raise
        try:
            self._answer_drafts(drafts, plan, records, stamp, now)
            await self._store_plan(plan, records, stamp, now)
        finally:
            # The core assumed that every write would land. What is stored is the truth.
            for key in records:
                self._view.resync(key)
                self._changed.set()
        return plan

    def _answer_drafts(
        self,
        drafts: list[Draft],
        plan: Plan,
        records: dict[str, JobRecord],
        stamp: Json,
        now: float,
    ) -> None:
        """A draft that needs more than a grant is stored first, and decided on again."""
        allocations = {draft.record.key: Allocation() for draft in drafts}
        for decision in plan.decisions:
            if isinstance(decision, Grant) and (key := decision.job) in allocations:
                allocations[key] = allocations[key].with_offer(decision.members, now)
        for draft in drafts:
            allocation = allocations[draft.record.key]
            if allocation.offered and records[draft.record.key] is draft.record:
                self._view.drafts.grant(draft, allocation.changed(**stamp).with_claim())
            draft.decided.set()

    async def _store_plan(
        self, plan: Plan, records: dict[str, JobRecord], stamp: Json, now: float
    ) -> None:
        gains: dict[str, list[Grant | Hold]] = defaultdict(list)
        for decision in plan.decisions:
            if records[decision.job].uid:  # A draft has no PodGroup to write to.
                gains[decision.job].append(decision)

        holds = [each for each in plan.decisions if isinstance(each, Hold) and each.evictions]
        holds = [hold for hold in holds if hold.job in gains]
        futile = await self._futile(holds, records)
        late: set[str] = set()

        async def store_gains(key: str) -> bool:
            allocation = records[key].allocation
            for gain in gains[key]:
                if isinstance(gain, Grant):
                    allocation = allocation.with_offer(gain.members, now).changed(**stamp)
                else:
                    allocation = allocation.with_hold(gain.members, now)
                    if gain.evictions:
                        allocation = allocation.changed(evicted_at=now)

            async def write() -> bool:
                if (done := await self._write(records, key, allocation)) and key in late:
                    await self._evict([hold for hold in holds if hold.job == key], records, now)
                return done

            if (done := await self._patiently(key, write(), allocation)) is None:
                late.add(key)
            return bool(done)

        stored = dict.fromkeys(futile, False)
        stored |= await _for_each([key for key in gains if key not in futile], store_gains)
        # Nobody is ordered out until the room that they leave is held for someone.
        unstored = {key for key, done in stored.items() if not done}
        await self._evict([h for h in holds if h.job not in unstored], records, now, unstored)

    async def _futile(self, holds: list[Hold], records: dict[str, JobRecord]) -> set[str]:
        """The jobs that could not start on what is cleared, or have a victim that cannot stop."""
        needs: dict[str, dict[Operation, None]] = defaultdict(dict)
        for hold in holds:
            needs[hold.job][Operation.START] = None
            for eviction in hold.evictions:
                needs[eviction.job] |= {Operation.RECORD: None, Operation.STOP: None}

        async def check(key: str) -> bool:
            if not records[key].uid:
                return False  # It is about to be stored, and can be evicted then.
            try:
                return bool(
                    await self._patiently(key, self._prober.allows(records[key], *needs[key]))
                )
            except Unavailable as error:
                log.warning("cannot check an eviction that involves %s: %s", key, error)
                await asyncio.sleep(_AFTER_ERROR_SECONDS)
                return False

        able = await _for_each(list(needs), check)
        return {
            hold.job
            for hold in holds
            if not (able[hold.job] and all(able[each.job] for each in hold.evictions))
        }

    async def _evict(
        self,
        holds: list[Hold],
        records: dict[str, JobRecord],
        now: float,
        spared: Collection[str] = (),
    ) -> None:
        losses: dict[str, list[tuple[Eviction, StopOrder]]] = defaultdict(list)
        for hold in holds:
            for eviction in hold.evictions:
                losses[eviction.job].append((eviction, order_for(eviction, hold.job)))

        async def store_losses(key: str) -> bool:
            allocation = records[key].allocation
            for loss, order in losses[key]:
                log.info("evicting %s: %s", key, word(loss.message, OPERATOR))
                allocation = allocation.with_eviction(loss.slots, order, now)
            write = self._write(records, key, allocation)
            return bool(await self._patiently(key, write, allocation, promised=True))

        await _for_each([key for key in losses if key not in spared], store_losses)

    async def _patiently(
        self,
        key: str,
        request: Coroutine[None, None, bool],
        pending: Allocation | None = None,
        *,
        promised: bool = False,
    ) -> bool | None:
        """None if it is late. Behind a late one in its namespace, it is sent only if `promised`."""
        quarantine = self._view.quarantine
        if quarantine.awaits_answer(key) and not promised:
            request.close()
            return False
        task = asyncio.create_task(request)
        try:
            await asyncio.wait([task], timeout=_PATIENCE_SECONDS)
        except asyncio.CancelledError:
            task.cancel()
            raise
        if task.done():
            return task.result()

        def answered(_: object) -> None:
            self._late.discard(task)
            quarantine.answered(key)
            if not task.cancelled() and (error := task.exception()):
                log.warning("a late request for %s failed: %r", key, error)

        self._late.add(task)
        quarantine.await_answer(key, pending)
        task.add_done_callback(answered)
        return None

    async def _review_old_offers(self) -> None:
        """Stamp an earlier leader's unclaimed offers again if they still suit, or revoke them."""
        keys, self._old_offers = self._old_offers, set()
        records = {key: self._view.jobs[key] for key in keys if key in self._view.jobs}

        async def review(key: str) -> bool:
            allocation = records[key].allocation
            if not allocation.offered or allocation.epoch == self._election.epoch:
                return True
            if self._view.quarantine.restrictions(key, bool(records[key].fault)).frozen:
                return False
            if await self._view.ask(lambda core: core.confirm(key, allocation.offered)):
                allocation = allocation.without_offer()
            renewed = allocation.changed(epoch=self._election.epoch, number=allocation.number + 1)
            return bool(await self._patiently(key, self._write(records, key, renewed), renewed))

        reviewed = await _for_each(list(records), review)
        self._old_offers.update(key for key, done in reviewed.items() if not done)

    async def _write(self, records: dict[str, JobRecord], key: str, allocation: Allocation) -> bool:
        """Write unless the job has changed since it was decided on; update `records` if so."""
        basis = records[key].basis

        def change(current: JobRecord) -> Edit | None:
            self._election.require()
            return Edit(allocation=allocation) if current.basis == basis else None

        while True:
            try:
                stored = await self._store.update(key, records[key].uid, change)
            except (JobNotFound, UnreadableRecord):
                return False
            except ApiError as error:
                if isinstance(error, RecordTooLarge) and not records[key].adopted:
                    fewer = allocation.with_half_offered(records[key].allocation)
                    if fewer and records[key].gang.starts_in_parts:
                        allocation = fewer
                        continue
                    with suppress(JobNotFound, Unavailable):
                        await self._store.fail_as_too_large(records[key], error)
                if error.refused:
                    self._prober.note_refusal(key, error)
                    return False
                log.warning("cannot store the decision on %s: %s", key, error)
                await asyncio.sleep(_AFTER_ERROR_SECONDS)
                # A write with no clear answer may still land, so its room is not given to
                # anyone else until the same swap has succeeded or lost.
                if error.transient:
                    self._election.require()
                    continue
                return False
            records[key] = stored
            return stored.allocation == allocation


async def _for_each(keys: list[str], action: Callable[[str], Awaitable[bool]]) -> dict[str, bool]:
    results = await map_concurrently(action, keys)
    return dict(zip(keys, results, strict=True))
