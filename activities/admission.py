"""The activity that claims the scheduler's offer."""

from temporalio import activity

from activities.context import Context, not_yet, reported
from activities.payloads import Admitted, Report
from scheduler.core import Scheduler
from scheduler.kube import kinds
from scheduler.protocol import Mode
from scheduler.records.allocation import numbers_by_task
from scheduler.records.record import Edit, JobRecord

_CATCH_UP_SECONDS = 2.0


class Admission:
    def __init__(self, context: Context) -> None:
        self._context = context

    @activity.defn(name="admit_gang")
    async def admit_gang(self, report: Report) -> Admitted:
        """Claim the offer if it is the current leader's and its nodes still suit the gang."""
        record = await self._claim_as_seen(report) or await self._claim_as_stored(report)
        slots = numbers_by_task(record.allocation.active) if record.allocation.claimed else None
        return Admitted(slots=slots, deleted=record.deleting)

    async def _claim_as_seen(self, report: Report) -> JobRecord | None:
        """Saves a read: a swap that succeeds proves that the view's copy was the stored one."""
        seen = self._context.view.jobs.get(report.ticket.key)
        if not (seen and seen.uid == report.ticket.uid and seen.allocation.offered):
            return None
        if not await self._is_current(seen) or await self._problem(seen):
            return None
        record = await self._claim(seen, report)
        return record if record.allocation.claimed and not record.allocation.offered else None

    async def _claim_as_stored(self, report: Report) -> JobRecord:
        record = await self._context.read(report.ticket)
        if record.mode is not Mode.MUSTER:
            return await self._claim(record, report)  # Another scheduler finds the room.
        if not (record.allocation.offered and await self._is_current(record)):
            return record  # The new leader renews or revokes an old one's offer.
        suits = await self.suits(record)
        return await (self._claim(record, report) if suits else self._decline(record, report))

    async def _is_current(self, record: JobRecord) -> bool:
        return record.allocation.epoch == await self._context.election.current_epoch()

    async def _problem(self, record: JobRecord) -> str | None:
        def confirm(core: Scheduler) -> str | None:
            if record.key not in view.mirror.records:
                return "the job has ended"
            return core.confirm(record.key, record.allocation.offered)

        view = self._context.view
        return await view.ask(confirm)

    async def suits(self, record: JobRecord) -> bool:
        view, allocation = self._context.view, record.allocation
        if await self._problem(record) is None:
            return True
        needed = {
            kinds.POD_GROUP: record.version,
            kinds.POD: max(allocation.seen_pods, allocation.fence),
            kinds.NODE: allocation.seen_nodes,
        }
        for kind, version in needed.items():
            if not await view.watches[kind].reach(version, _CATCH_UP_SECONDS):
                raise not_yet(f"this replica's view of {kind.plural} is behind the leader's")
        if found := await self._problem(record):
            activity.logger.info("declining the offer to %s: %s", record.key, found)
        return found is None

    async def _claim(self, checked: JobRecord, report: Report) -> JobRecord:
        def change(record: JobRecord) -> Edit | None:
            allocation = record.allocation
            # A newer offer has not been checked, and brings a wake-up of its own.
            if allocation != checked.allocation or allocation.stopping or record.deleting:
                return None
            edit = reported(record, report)
            edit.allocation = allocation.with_claim()
            edit.applied = None if allocation.draining else allocation.number
            return edit

        return await self._context.update(report.ticket, change)

    async def _decline(self, checked: JobRecord, report: Report) -> JobRecord:
        def change(record: JobRecord) -> Edit | None:
            if record.allocation != checked.allocation:
                return None
            return Edit(allocation=record.allocation.without_offer())

        return await self._context.update(report.ticket, change)
