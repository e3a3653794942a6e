"""The activity that claims the scheduler's offer."""

from temporalio import activity

from activities.context import Context, reported
from activities.payloads import Admitted, Report
from activities.podgroups.offers import offer_problem, offer_suits
from scheduler.protocol import Mode
from scheduler.records.allocation import numbers_by_task
from scheduler.records.record import Edit, JobRecord


class Admission:
    """Accepts or declines the nodes that the scheduler has offered to a job."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @activity.defn(name="admit_gang")
    async def admit_gang(self, report: Report) -> Admitted:
        """Claim the offer if it is the current leader's and its nodes still suit the gang."""
        record = await self._claim_as_seen(report) or await self._claim_as_stored(report)
        slots = numbers_by_task(record.allocation.active) if record.allocation.claimed else None
        stored = record.request.serial == report.request.serial
        return Admitted(slots=slots, deleted=record.deleting, stored=stored)

    async def _claim_as_seen(self, report: Report) -> JobRecord | None:
        """Try the claim on the cached record, which saves a read.

        The write is a compare-and-swap, so it succeeds only if the cached record is the stored one.
        """
        seen = self._context.view.jobs.get(report.ticket.key)
        if not (seen and seen.uid == report.ticket.uid and seen.allocation.offered):
            return None
        if not await self._is_current(seen) or await offer_problem(self._context.view, seen):
            return None
        record = await self._claim(seen, report)
        return record if record.allocation.claimed and not record.allocation.offered else None

    async def _claim_as_stored(self, report: Report) -> JobRecord:
        record = await self._context.read(report.ticket)
        if record.mode is not Mode.MUSTER:
            return await self._claim(record, report)  # Another scheduler finds the room.
        if not (record.allocation.offered and await self._is_current(record)):
            return record  # The new leader renews or revokes an old one's offer.
        suits = await offer_suits(self._context.view, record)
        return await (self._claim(record, report) if suits else self._decline(record, report))

    async def _is_current(self, record: JobRecord) -> bool:
        return record.allocation.epoch == await self._context.election.current_epoch()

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
