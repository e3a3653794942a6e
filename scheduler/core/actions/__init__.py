"""Actions: what can be done for a job when its turn comes. One file for each."""

from typing import TYPE_CHECKING, Protocol

from scheduler.core.context.job_iterator import Turn

if TYPE_CHECKING:
    from scheduler.core.cycle import Cycle


class Action(Protocol):
    name: str

    def attempt(self, cycle: "Cycle", turn: Turn) -> bool:
        """Return True after `cycle.grant` or `cycle.hold`; False passes the job to the next."""
        ...
