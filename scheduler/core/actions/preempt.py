"""Lets a job evict jobs of lower priority in its own queue."""

from scheduler.core.actions.reclaim import ReclaimScope
from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry
from scheduler.core.preemption.evict import evict_for, may_preempt
from scheduler.core.preemption.victims import EvictionBasis


class Preempt:
    """The action that evicts within the job's own queue."""

    name = "preempt"

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        job, running = turn.job, cycle.cache.running
        queue, priority = job.filing.queue, job.filing.priority
        if not running.any_below(queue, priority):
            return False
        if not may_preempt(cycle, turn):
            return False
        lower = cycle.remember(
            (queue, "lower", priority),
            lambda: [e for e in running.by_queue[queue].values() if e.filing.priority < priority],
        )
        spared = frozenset(
            other for other in _may_lead(cycle, job, lower) if _went_first(cycle, other, job)
        )

        def explain(victim: Entry) -> str:
            return f"its priority is {priority}, and this job's is {victim.filing.priority}"

        basis = EvictionBasis(
            "Preempted", [e for e in lower if e not in spared] if spared else lower, explain
        )
        key = (queue, "preempt", priority, spared)
        if evict_for(cycle, turn, [basis], same_for=key):
            return True
        # The room that it needs may be partly its own queue's and partly borrowed by others.
        scope = ReclaimScope(cycle, job)
        return bool(scope.levels) and evict_for(
            cycle, turn, [scope.basis(), basis], same_for=(key, scope.key), accepts=scope.accepts
        )


def _may_lead(cycle: Cycle, job: Entry, lower: list[Entry]) -> list[Entry]:
    """Those that the queue's order could have put first. By priority and without SLAs, none."""
    tier = cycle.cache.orders[job.filing.order].tier
    return cycle.remember(
        (job.filing.queue, "leading", job.filing.priority, tier(job)),
        lambda: [e for e in lower if e.filing.sla is not None or tier(e) <= tier(job)],
    )


def _went_first(cycle: Cycle, other: Entry, job: Entry) -> bool:
    """Whether the queue's own order started the other job ahead of this one, while it waited.

    Evicting it would undo a first-come order or an SLA the moment that either had its effect.
    """
    if other.started_at < job.standing.submitted_at:
        return False
    sla = other.filing.sla
    if sla is not None and other.standing.submitted_at + sla <= other.started_at:
        return other.standing.submitted_at + sla < job.overdue_at()
    order = cycle.cache.orders[job.filing.order]
    return other.started_at > job.standing.submitted_at and (order.tier(other), other.arrival) < (
        order.tier(job),
        job.arrival,
    )
