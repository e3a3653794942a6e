"""Clears a job that has no workflow, and removes one that has finished."""

import time
from collections.abc import Collection
from datetime import UTC, datetime

from activities.context import Context
from activities.pods.claims import release_claims
from activities.pods.stop import delete_pods, list_pods
from muster.models import timeline
from muster.models.status import Phase
from scheduler.records.record import Edit, JobRecord


async def abandon(context: Context, record: JobRecord, cause: str) -> bool:
    """Take one step in clearing a job that has no workflow. Returns True when it is cleared."""

    def enter(phase: Phase, current: JobRecord) -> Edit | None:
        if current.finished or (current.status.phase, current.status.reason) == (
            phase,
            "Abandoned",
        ):
            return None
        now, status = datetime.now(UTC), current.status.model_copy(deep=True)
        timeline.enter(status, now, phase, "Abandoned", f"Cleared because {cause}.")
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


async def purge(context: Context, record: JobRecord, claims: Collection[str] | None) -> None:
    """Remove a finished job with these of its volume claims, or with all if None.

    The garbage collector takes its Services, Secrets and pages of results.
    """
    if not record.adopted:
        await delete_pods(context.kube, await list_pods(context.kube, record))
        await release_claims(context.kube, record.namespace, record.name, claims)
    await context.store.delete(record)
