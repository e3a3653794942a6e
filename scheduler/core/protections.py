"""When a job may evict, and when a running job may not be evicted."""

import math

from muster.models.controls import Preemption
from scheduler.core.jobs import Entry
from scheduler.core.model.scale_up import ScaleUpPhase


def has_protections(terms: Preemption) -> bool:
    """Whether the job could be protected at the moment that it outruns its estimate."""
    windows = (terms.protect_first, terms.protect_after, terms.protect_after_percent)
    caps = (terms.max_count, terms.max_total_time)
    return terms.preemptable is False or any(each is not None for each in (*windows, *caps))


def is_ever_protected(terms: Preemption) -> bool:
    """Whether the job cannot be evicted, or can be for only a part of its run."""
    return has_protections(terms) or bool(terms.protect_last or terms.protect_last_percent)


def may_preempt_from(job: Entry) -> float:
    """From when the job may preempt and reclaim."""
    if not job.filing.may_preempt:
        return math.inf
    delay, scale_up = job.gang.preemption.delay, job.standing.scale_up
    if scale_up and scale_up.phase is ScaleUpPhase.PROVISIONING:
        # Its own nodes are on their way. It must not take those that came for another job.
        return max(
            scale_up.until, job.standing.evicts_from, job.standing.submitted_at + (delay or 0)
        )
    return max(job.standing.evicts_from, job.standing.submitted_at + delay if delay else 0.0)


def protected_until(job: Entry, now: float) -> float | None:
    """None if the job may be evicted now."""
    terms, standing = job.gang.preemption, job.standing
    if not terms.model_fields_set:
        return None
    length, ran = job.expected_length, now - job.started_at

    def part(percent: float | None) -> float | None:
        return None if percent is None or length == math.inf else length * percent / 100

    def reached(value: float, *bounds: float | None) -> bool:
        return any(bound is not None and value >= bound for bound in bounds)

    if (
        terms.preemptable is False
        or reached(standing.preemptions, terms.max_count)
        or reached(standing.preempted_seconds, terms.max_total_time)
        or reached(ran, terms.protect_after, part(terms.protect_after_percent))
    ):
        return math.inf
    if terms.protect_first is not None and now < job.started_at + terms.protect_first:
        return job.started_at + terms.protect_first
    last = max(terms.protect_last or 0, part(terms.protect_last_percent) or 0)
    if last and ran >= length - last and now < job.started_at + length:
        return job.started_at + length
    return None
