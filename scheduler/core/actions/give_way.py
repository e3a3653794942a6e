"""Evicts jobs from room that was only lent to them, whatever their priority."""

import math

from muster.values.duration import format_duration
from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.preemption.evict import carry_out, may_carry_out, may_search
from scheduler.core.preemption.planner import planner_of
from scheduler.core.preemption.victims import EvictionBasis


class GiveWay:
    """The action that clears an advance reservation, or a backfilled job that ran over."""

    name = "give-way"

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        job, lent = turn.job, cycle.cache.backfilled or turn.job.gang.reservation
        if not lent or turn.job_class.want.surplus or not may_search(cycle, turn):
            return False
        basis = _outsiders(cycle, job) or _outrunners(cycle, job)
        if basis is None or (request := cycle.request(job)) is None:
            return False
        plan = planner_of(cycle, math.inf).plan(job, request, [basis])
        if not may_carry_out(cycle, turn, request, plan) or plan is None:
            return False
        carry_out(cycle, job, plan)
        return True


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
