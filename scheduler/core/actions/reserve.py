"""Lets a blocked gang reserve its earliest start against the jobs that rank behind it."""

from typing import TYPE_CHECKING

from scheduler.core.context.job_iterator import Turn

if TYPE_CHECKING:
    from scheduler.core.cycle import Cycle


class Reserve:
    name = "reserve"

    def attempt(self, cycle: "Cycle", turn: Turn) -> bool:
        if not turn.backfill and not turn.cohort.want.surplus:
            cycle.claims.add(turn.job)
        return False
