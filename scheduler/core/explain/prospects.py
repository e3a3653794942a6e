"""Says why eviction does not make room for a job, where its owner might expect it to."""

import math

from muster.models.reasons import Phrase, QueueRef, Text, TimeSpan, counted
from scheduler.core.framework import Cycle
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.resources import Amounts, format_amount, resource_name
from scheduler.core.placement import PlacementRequest
from scheduler.core.preemption.planner import planner_of
from scheduler.core.preemption.reclaim import share_limits
from scheduler.core.preemption.waiting import PATIENCE, freed_as_soon, plan_or_wait
from scheduler.core.protections import may_preempt_from, protected_until


def prospects(cycle: Cycle, job: Entry, request: PlacementRequest) -> list[Text | None]:
    if not cycle.cluster.placer.fits(want_of(job).request, cycle.cache.base.capacity):
        return ["Other schedulers' pods are in the way."]
    if (pause := job.standing.evicts_from - cycle.now) > 0:
        words = (
            "It failed to start on room that was cleared for it, so it evicts nobody for {time}."
        )
        return [Phrase(words, time=TimeSpan(pause))]
    if waiting := _why_it_waits(cycle, job, request):
        return [waiting]
    return [_why_no_reclaim(cycle, job, request), _why_no_preemption(cycle, job)]


def _why_it_waits(cycle: Cycle, job: Entry, request: PlacementRequest) -> Text | None:
    if may_preempt_from(job) > cycle.now or not cycle.cache.running.by_end:
        return None
    plan, spares_until = plan_or_wait(cycle, job, request, growing=False)
    if deferred := spares_until is not None:
        plan = planner_of(cycle, math.inf).best(job, request, growing=False)
    if plan is None:
        return None
    until = cycle.now + PATIENCE if deferred else freed_as_soon(cycle, job, request, plan.victims)
    if until is None:
        return None
    return Phrase(
        "Run limits free that room within {time}, so it waits rather than evict {pods}.",
        time=TimeSpan(until - cycle.now),
        pods=counted(sum(len(victim.slots) for victim in plan.victims), "pod"),
    )


def _why_no_reclaim(cycle: Cycle, job: Entry, request: PlacementRequest) -> Text | None:
    if not cycle.contested:
        return None
    queue, need = cycle.queue_of(job), cycle.need(job, request)
    certain, possible = cycle.contention(job, request, cycle.settled)
    contested = certain or possible
    if beyond := share_needed(cycle, job, {r: n for r, n in need.items() if r in contested}):
        return Phrase("It cannot reclaim: {beyond}.", beyond=beyond)
    names = ", ".join(sorted({resource_name(name) for name in contested & need.keys()}))
    others = (each for each in cycle.shares.deserved if each not in queue.lineage)
    if names and not any(cycle.shares.above(each, cycle.settled) & contested for each in others):
        return f"No other queue is above its share of {names}."
    return None


def share_needed(cycle: Cycle, job: Entry, need: Amounts) -> Text | None:
    """The highest level at which the job would be beyond a share, and the share that would do."""
    levels = cycle.queue_of(job).lineage[:-1]
    for limit in reversed(list(share_limits(cycle, job, levels, need, cycle.settled))):
        for name, share in limit.hard.items():
            if need[name] > limit.left[name]:
                return Phrase(
                    "{queue} would use {used} {name}{pool} against a share of {share}, "
                    "and would need a share of {used}",
                    queue=QueueRef(limit.name),
                    used=format_amount(name, share - limit.left[name] + need[name]),
                    name=resource_name(name),
                    pool=f" in pool {limit.part}" if limit.part else "",
                    share=format_amount(name, share),
                )
    return None


def _why_no_preemption(cycle: Cycle, job: Entry) -> Text | None:
    running, filing = cycle.cache.running, job.filing
    if not running.any_below(filing.queue, filing.priority):
        return None
    if (delay := may_preempt_from(job) - cycle.now) == math.inf:
        return "It may not preempt."
    if delay > 0:
        return Phrase("It may preempt in {delay}.", delay=TimeSpan(delay))
    jobs = running.by_queue[filing.queue].values()
    lower = [other for other in jobs if other.filing.priority < filing.priority]
    if protected := sum(protected_until(other, cycle.now) is not None for other in lower):
        return f"Protected from preemption: {protected} of {len(lower)} lower-priority jobs."
    if guarded := sum(cycle.cache.policies.is_guarded(other.gang) for other in lower):
        return f"Disruption budgets guard {guarded} of {len(lower)} lower-priority jobs."
    return None
