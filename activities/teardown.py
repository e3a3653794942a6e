"""Stops a job's pods and closes its record, for a workflow or in place of one that is gone."""

import time
from datetime import UTC, datetime

from temporalio import activity

from activities.context import Context, heartbeating, reported
from activities.payloads import PreemptInput, Report
from muster.models.status import Phase, Transition
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient, version_of
from scheduler.records.allocation import slots_of
from scheduler.records.pods import JOB_LABEL, JobPod, read_job_pod
from scheduler.records.record import Edit, JobRecord


class Teardown:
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
            pods = [
                pod
                for pod in await list_pods(context.kube, record)
                if pod.round <= this_round
                and (named is None or pod.name in named or pod.slot in taken)
            ]
            doomed = [pod for pod in pods if pod.alive or not order.keep_ended]
            fence = max(report.pods_version, await delete_pods(context.kube, doomed))

            def hand_over(record: JobRecord) -> Edit | None:
                # From here on these slots are charged pod by pod, until each has gone.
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


async def list_pods(kube: KubeClient, record: JobRecord) -> list[JobPod]:
    selector = {"labelSelector": f"{JOB_LABEL}={record.name}"}
    items, _ = await kube.list(kinds.POD, record.namespace, selector)
    return [pod for pod in map(read_job_pod, items) if pod and pod.group_uid == record.uid]


async def delete_pods(kube: KubeClient, pods: list[JobPod], grace: int | None = None) -> int:
    """Returns the highest version among the pods."""

    async def delete(pod: JobPod) -> int:
        if pod.deleting and grace is None:
            return version_of(pod.raw)
        namespace = pod.raw["metadata"]["namespace"]
        return version_of(
            await kube.delete(kinds.POD, namespace, pod.name, pod.uid, grace) or pod.raw
        )

    return max(await map_concurrently(delete, pods), default=0)


async def abandon(context: Context, record: JobRecord, cause: str) -> bool:
    """Take one step in clearing a job that has no workflow. Returns True when it is cleared."""

    def enter(phase: Phase, current: JobRecord) -> Edit | None:
        if current.finished or (current.status.phase, current.status.reason) == (
            phase,
            "Abandoned",
        ):
            return None
        now, status = datetime.now(UTC), current.status.model_copy(deep=True)
        status.phase, status.reason, status.message = (
            phase,
            "Abandoned",
            f"Cleared because {cause}.",
        )
        status.timeline.append(
            Transition(time=now, phase=phase, reason=status.reason, message=status.message)
        )
        if not phase.final:
            return Edit(status=status, allocation=current.allocation.stopped(time.time()))
        status.finished_at, status.pods.running = now, 0
        return Edit(status=status, allocation=current.allocation.cleared())

    stopping = await context.store.update(
        record.key, record.uid, lambda r: enter(Phase.STOPPING, r)
    )
    if stopping.finished:
        return True
    pods = await list_pods(context.kube, record)
    await delete_pods(context.kube, pods)
    if any(pod.alive for pod in pods):
        return False
    await context.store.update(record.key, record.uid, lambda r: enter(Phase.CANCELLED, r))
    return True
