"""The activity that claims the scheduler's offer."""

from temporalio import activity

from activities.context import Context, not_yet, reported
from activities.payloads import Admitted, Report
from scheduler.kube import kinds
from scheduler.kube.lease import read_epoch
from scheduler.live.allocation import numbers_by_task
from scheduler.live.record import Edit, JobRecord
from scheduler.protocol import Mode

_CATCH_UP_SECONDS = 2.0


class Admission:
    def __init__(self, context: Context) -> None:
        self._context = context

    @activity.defn
    async def admit_gang(self, report: Report) -> Admitted:
        """Claim the offer if it is the current leader's and its nodes still suit the gang."""
        record = await self._context.read(report.ticket)
        if record.mode is not Mode.MUSTER:
            record = await self._claim(record, report)  # Another scheduler finds the room.
        elif record.allocation.offered:
            epoch = await read_epoch(self._context.kube, self._context.system_namespace)
            if record.allocation.epoch == epoch:  # Otherwise the new leader renews or revokes it.
                suits = await self.suits(record)
                record = await (
                    self._claim(record, report) if suits else self._decline(record, report)
                )
        slots = numbers_by_task(record.allocation.active) if record.allocation.claimed else None
        return Admitted(slots=slots, deleted=record.deleting)

    async def suits(self, record: JobRecord) -> bool:
        view, allocation = self._context.view, record.allocation

        async def problem() -> str | None:
            return await view.ask(lambda core: core.confirm(record.key, allocation.offered))

        if await problem() is None:
            return True
        needed = {
            kinds.POD_GROUP: record.version,
            kinds.POD: max(allocation.seen_pods, allocation.fence),
            kinds.NODE: allocation.seen_nodes,
        }
        for kind, version in needed.items():
            if not await view.watches[kind].reach(version, _CATCH_UP_SECONDS):
                raise not_yet(f"this replica's view of {kind.plural} is behind the leader's")
        if found := await problem():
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
