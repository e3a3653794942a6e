"""Evicts jobs from room that was only lent to them, whatever their priority."""

from typing import TYPE_CHECKING

from muster.values.duration import format_duration
from scheduler.core.context.job_iterator import Turn
from scheduler.core.jobs import Entry
from scheduler.core.preemption.evict import evict_for, may_evict
from scheduler.core.preemption.victims import EvictionBasis

if TYPE_CHECKING:
    from scheduler.core.cycle import Cycle


class GiveWay:
    name = "give-way"

    def attempt(self, cycle: "Cycle", turn: Turn) -> bool:
        if not (cycle.state.backfilled or turn.job.gang.reservation) or not may_evict(turn):
            return False
        ground = _outsiders(cycle, turn.job) or _outrunners(cycle, turn.job)
        return ground is not None and evict_for(cycle, turn, [ground])


def _outrunners(cycle: "Cycle", job: Entry) -> EvictionBasis | None:
    """Jobs that backfilled ahead of this one and have run past their estimates."""
    state = cycle.state
    late = [
        other
        for key, passed in state.backfilled.items()
        if job.key in passed
        and (other := state.jobs.get(key))
        and other.running
        and cycle.now >= other.started_at + other.length
    ]

    def explain(victim: Entry) -> str:
        return (
            f"this job backfilled on an estimate of {format_duration(victim.length)} and outran it"
        )

    return EvictionBasis("OutranEstimate", late, explain) if late else None


def _outsiders(cycle: "Cycle", job: Entry) -> EvictionBasis | None:
    """Jobs that are still on the nodes of this one's advance reservation."""
    reservations = cycle.state.policies.reservations
    own = reservations.get(job.gang.reservation or "")
    if own is None or not own.start <= cycle.now < own.end:
        return None
    current = {name for name, each in reservations.items() if each.start <= cycle.now < each.end}
    outsiders = [
        other
        for other in cycle.state.running
        if other.gang.reservation not in current
        and any(cycle.cluster.is_in(at.node, own.nodes) for at in other.standing.members.values())
    ]
    message = f"reservation {own.name} has begun on this job's nodes"
    return EvictionBasis("Preempted", outsiders, lambda _: message) if outsiders else None
