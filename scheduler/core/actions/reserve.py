"""Lets a blocked gang reserve its earliest start against the jobs that rank behind it."""

from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Cycle


class Reserve:
    """The last action, for a job that no other could serve."""

    name = "reserve"

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        if not (turn.backfill or turn.early or turn.in_vain or turn.job_class.want.surplus):
            cycle.reserved_starts.add(turn.job)
        return False
