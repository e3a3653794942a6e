"""Stops a job's pods and closes its record."""

import time

from temporalio import activity

from activities.context import Context, heartbeating, reported
from activities.direct.fence import settle
from activities.payloads import PreemptInput, Report
from activities.pods.stop import delete_pods, list_pods
from scheduler.protocol import EVICTION_REASONS
from scheduler.records.allocation import slots_of
from scheduler.records.record import Edit, JobRecord


class Teardown:
    """The activities that stop a job's pods and store its final status."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @activity.defn(name="preempt")
    async def preempt(self, order: PreemptInput) -> int:
        """Stop pods with their grace period. Returns a version that shows them all stopping."""
        context, report = self._context, order.report
        this_round = report.request.round

        def close_round(record: JobRecord) -> Edit | None:
            if record.request.round != this_round:
                return None
            edit = reported(record, report)
            edit.allocation = record.allocation.stopped(time.time())
            return edit

        async with heartbeating():
            if order.pods is None:
                record = await context.update(report.ticket, close_round)
            else:
                record = await context.read(report.ticket)
            named = None if order.pods is None else set(order.pods)
            # After a crash the workflow may not know that it had started a pod in such a slot.
            taken = slots_of(report.release) & record.allocation.draining.keys()
            # A preemptor must not wait. Its order came early enough to open the streams.
            evicted = record.allocation.order and record.allocation.order.reason in EVICTION_REASONS

            async def stop_pods() -> int:
                doomed = [
                    pod
                    for pod in await list_pods(context.kube, record)
                    if pod.round <= this_round
                    and (named is None or pod.unique_name in named or pod.slot in taken)
                    and (pod.alive or not order.keep_ended)
                ]
                await context.archive.collector.secure(doomed, wait=not evicted)
                return await delete_pods(context.kube, doomed)

            fence = max(report.pods_version, await stop_pods())
            if await settle(context, record):
                fence = max(fence, await stop_pods())

            def hand_over(record: JobRecord) -> Edit | None:
                # The record gives these slots up. Each pod counts against its node until it has
                # gone.
                if record.request.round != this_round:
                    return None
                slots = (
                    set(record.allocation.draining) if named is None else slots_of(report.release)
                )
                edit = reported(record, report)
                edit.allocation = record.allocation.released(slots, fence)
                if not (edit.allocation.draining or edit.allocation.offered):
                    edit.applied = edit.allocation.number
                return edit

            await context.update(report.ticket, hand_over)
        return fence

    @activity.defn(name="finish")
    async def finish(self, report: Report) -> None:
        """Store the final status, which frees the job's quota and starts its TTL."""

        def change(record: JobRecord) -> Edit:
            edit = reported(record, report)
            edit.allocation, edit.applied = record.allocation.cleared(), record.allocation.number
            return edit

        await self._context.update(report.ticket, change)
