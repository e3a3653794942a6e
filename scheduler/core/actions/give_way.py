"""Evicts jobs from room that was only lent to them, whatever their priority."""

from muster.values.duration import format_duration
from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.preemption.evict import evict_for, may_evict
from scheduler.core.preemption.victims import EvictionBasis


class GiveWay:
    """The action that clears an advance reservation, or a backfilled job that ran over."""

    name = "give-way"

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        if not (cycle.cache.backfilled or turn.job.gang.reservation) or not may_evict(cycle, turn):
            return False
        basis = _outsiders(cycle, turn.job) or _outrunners(cycle, turn.job)
        return basis is not None and evict_for(cycle, turn, [basis])


def _outrunners(cycle: Cycle, job: Entry) -> EvictionBasis | None:
    """Jobs that backfilled ahead of this one and have run past their estimates."""
    cache = cycle.cache
    late = [
        other
        for key, passed in cache.backfilled.items()
        if job.key in passed
        and (other := cache.jobs.get(key))
        and other.running
        and cycle.now >= other.started_at + other.length
    ]

    def explain(victim: Entry) -> str:
        return (
            f"this job backfilled on an estimate of {format_duration(victim.length)} and outran it"
        )

    return EvictionBasis("OutranEstimate", late, explain) if late else None


def _outsiders(cycle: Cycle, job: Entry) -> EvictionBasis | None:
    """Jobs that are still on the nodes of this one's advance reservation."""
    reservations = cycle.cache.policies.reservations
    own = reservations.get(job.gang.reservation or "")
    if own is None or not own.start <= cycle.now < own.end:
        return None
    current = {name for name, each in reservations.items() if each.start <= cycle.now < each.end}
    outsiders = [
        other
        for other in cycle.cache.running
        if other.gang.reservation not in current
        and any(cycle.cluster.is_in(at.node, own.nodes) for at in other.standing.members.values())
    ]
    message = f"reservation {own.name} has begun on this job's nodes"
    return EvictionBasis("Preempted", outsiders, lambda _: message) if outsiders else None
