"""The default order: higher priority first, then first come."""

from scheduler.core.orders import Order


class Priority(Order):
    """Orders by priority, then arrival."""

    name = "priority"
