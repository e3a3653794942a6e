"""Whom a job may push aside in its own queue."""

from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any

from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry, want_of
from scheduler.core.preemption.victims import EvictionBasis
from scheduler.core.protections import may_preempt_from


def own_bases(
    context: SchedulingContext,
    job: Entry,
    running: Collection[Entry],
    remember: Callable[[Hashable, Callable[[], Any]], Any],
    *,
    growing: bool,
) -> list[EvictionBasis]:
    """Lower priorities; and for a minimum, the surplus pods of its own priority too."""
    queue, priority = job.filing.queue, job.filing.priority
    tier = context.cache.orders[job.filing.order].tier

    def sort_out() -> tuple[list[Entry], list[Entry], list[Entry]]:
        lower = [other for other in running if other.filing.priority < priority]
        # By priority and without SLAs, the order could have put none of them first.
        leading = [e for e in lower if e.filing.sla is not None or tier(e) <= tier(job)]
        elastic = [e for e in running if e.has_surplus and not e.gang.in_turn]
        return lower, leading, elastic

    lower, leading, elastic = remember((queue, priority, tier(job)), sort_out)
    spared = frozenset(other for other in leading if _went_first(context, other, job))

    def explain(victim: Entry) -> str:
        return f"its priority is {priority}, and this job's is {victim.filing.priority}"

    def bases() -> list[EvictionBasis]:
        whole = [other for other in lower if other not in spared] if spared else lower
        yielding = [e for e in elastic if e.filing.priority == priority or e in spared]
        return [EvictionBasis("Preempted", whole, explain), surplus_of(yielding)]

    preempted, yielding = remember((queue, priority, spared), bases)
    return [basis for basis in (preempted, *([] if growing else [yielding])) if basis.jobs]


def surplus_of(jobs: Collection[Entry]) -> EvictionBasis:
    message = "it needs room for its minimum, and these pods were above this job's"
    return EvictionBasis("Preempted", jobs, lambda _: message, surplus_only=True)


def holders_behind(context: SchedulingContext, job: Entry) -> list[Entry]:
    """The jobs of its queue whose held room it may take.

    A job that may not preempt takes only what was cleared before it came.
    """
    if not context.holds:
        return []
    holders = context.remember(_holders_by_queue, partial(_holders_by_queue, context))
    if job.filing.queue not in holders:
        return []
    preempts = may_preempt_from(job) <= context.now
    priority, minimum = job.filing.priority, not want_of(job).surplus
    return [
        other
        for other in holders[job.filing.queue]
        if other.filing.priority < priority + bool(minimum and other.want and other.want.surplus)
        and other.key != job.key
        and (preempts or job.standing.submitted_at > (other.standing.hold_since or 0))
        and other.overdue_at() >= min(context.now, job.overdue_at())
    ]


def _holders_by_queue(context: SchedulingContext) -> dict[str, list[Entry]]:
    holders: dict[str, list[Entry]] = {}
    for job in map(context.cache.jobs.__getitem__, context.holds):
        holders.setdefault(job.filing.queue, []).append(job)
    return holders


def _went_first(context: SchedulingContext, other: Entry, job: Entry) -> bool:
    """Whether the queue's own order started the other job ahead of this one, while it waited.

    Evicting it would undo a first-come order or an SLA the moment that either had its effect.
    """
    if other.started_at < job.standing.submitted_at:
        return False
    sla = other.filing.sla
    if sla is not None and other.standing.submitted_at + sla <= other.started_at:
        return other.standing.submitted_at + sla < job.overdue_at()
    order = context.cache.orders[job.filing.order]
    return other.started_at > job.standing.submitted_at and (order.tier(other), other.arrival) < (
        order.tier(job),
        job.arrival,
    )
