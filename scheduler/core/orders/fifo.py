"""First come, first served, whatever the priority."""

from scheduler.core.jobs import Entry
from scheduler.core.orders import Order


class Fifo(Order):
    """Orders by arrival alone."""

    name = "fifo"

    def tier(self, job: Entry) -> float:
        return 0
