"""Within a priority, favours short jobs and ages long ones."""

from scheduler.core.jobs import Entry
from scheduler.core.orders import Order


class Responsive(Order):
    name = "responsive"

    def rank(self, job: Entry, now: float) -> float:
        waited = now - job.standing.submitted_at
        return float(-waited / min(max(job.length, 10), 86400) ** 0.3)
