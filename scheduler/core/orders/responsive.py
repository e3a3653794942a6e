"""Within a priority, favours short jobs and ages long ones: highest wait over length first."""

from scheduler.core.jobs import Entry
from scheduler.core.orders import Order

_SHORTEST = 10.0
_LONGEST = 3600.0
"""Longer jobs, and those of unknown length, age alike. That keeps their waits near first come."""


class Responsive(Order):
    """Orders by priority, then by wait over length."""

    name = "responsive"

    def rank(self, job: Entry, now: float) -> float:
        return (job.standing.submitted_at - now) / min(max(job.length, _SHORTEST), _LONGEST)
