"""Makes room for a job at the expense of other queues' borrowers and its own queue's lower jobs."""

import math
from dataclasses import replace

from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Cycle
from scheduler.core.preemption.evict import carry_out, may_carry_out, may_search
from scheduler.core.preemption.planner import planner_of
from scheduler.core.preemption.waiting import goes_first, is_urgent, plan_or_wait
from scheduler.core.protections import may_preempt_from


class Preempt:
    """The action that reclaims and preempts, in one search for victims."""

    name = "preempt"

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        job, filing = turn.job, turn.job.filing
        yielding = cycle.cache.running.any_yield(filing.queue, filing.priority)
        if not (yielding or cycle.any_above_share or cycle.holds):
            turn.failure.none_yield, turn.failure.drains = True, False
            return False
        if not may_search(cycle, turn):
            return False
        request, growing = cycle.request(job), turn.job_class.want.surplus
        if request is None or not cycle.reach(turn.job_class):
            return False
        if (allowed_at := may_preempt_from(job)) > cycle.now:
            oldest = may_preempt_from(turn.job_class.jobs[0])
            turn.failure.retry(oldest if oldest > cycle.now else allowed_at)
            plan = planner_of(cycle, 0.0).plan(
                job, request, []
            )  # Taking over a hold evicts nobody.
        else:
            plan, until = plan_or_wait(cycle, job, request, growing=growing)
            turn.failure.drains = until is not None and goes_first(cycle, job, request)
            if until is not None:
                turn.failure.deferred = True
                turn.failure.spares_until = math.inf if is_urgent(cycle, job) else until
                turn.failure.retry(until)
            elif plan is None:
                turn.failure.spares_until = math.inf
        if not may_carry_out(cycle, turn, request, plan) or plan is None:
            return False
        # An elastic job takes all that it has a right to at once: try its whole size, then bisect.
        most, too_many = request.minimum, request.maximum + 1
        size = request.maximum if allowed_at <= cycle.now else most
        while size > most:
            larger = replace(request, minimum=size)
            other, _ = plan_or_wait(cycle, job, larger, growing=True)
            if may_carry_out(cycle, turn, larger, other) and other:
                plan, most = other, size
            else:
                too_many = size
            size = (most + too_many) // 2
        carry_out(cycle, job, plan)
        return True
