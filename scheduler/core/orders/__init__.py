"""Job orders: which of a queue's waiting jobs goes first. One file for each."""

from collections.abc import Hashable

from scheduler.core.jobs import Entry


class Order:
    """Jobs sort by tier, then by their fair-share group's use, then by rank, then by arrival."""

    name: str

    def tier(self, job: Entry) -> float:
        """Lower goes first, whatever the group's past use."""
        return -job.filing.priority

    def rank(self, job: Entry, now: float) -> float:
        """Lower goes first. Of two jobs of one kind, one that is older and no longer must lead."""
        return 0.0

    def kind(self, job: Entry) -> Hashable:
        """Whatever else the order reads, beyond a job's pods, priority, arrival and length."""
        return None
