"""The core's tunables and policies. Times are in seconds."""

from dataclasses import dataclass, field

from scheduler.core.actions.allocate import Allocate
from scheduler.core.actions.give_way import GiveWay
from scheduler.core.actions.preempt import Preempt
from scheduler.core.actions.reserve import Reserve
from scheduler.core.framework import Action
from scheduler.core.orders import Order
from scheduler.core.orders.fifo import Fifo
from scheduler.core.orders.priority import Priority
from scheduler.core.orders.responsive import Responsive
from scheduler.core.placement import PlacementConfig


@dataclass(frozen=True, slots=True)
class Config:
    """The actions, orders and tunables that one scheduler runs with."""

    actions: tuple[Action, ...] = (Allocate(), GiveWay(), Preempt(), Reserve())
    """Tried in this order for each job, until one succeeds."""
    orders: tuple[Order, ...] = (Priority(), Fifo(), Responsive())
    default_order: str = "priority"
    """For queues that name none."""
    placement: PlacementConfig = field(default_factory=PlacementConfig)
    reserve_after: float = 600.0
    """How long a gang waits before it reserves room whose release time is unknown."""
    max_reservations: int = 4
    """How many gangs may reserve nodes at once. More is fairer, and leaves more room idle."""
    exit_timeout: float = 120.0
    """A pod still there this long after its grace period is no longer expected to leave."""
    usage_half_life: float = 86400.0
    """Fair share forgets half of a group's past use in this time, unless its queue says."""
    autoscaling: bool = False
    """Whether jobs that lack nothing but nodes ask an autoscaler for them."""

    def __post_init__(self) -> None:
        names = [order.name for order in self.orders]
        if self.default_order not in names:
            raise ValueError(f"unknown order {self.default_order!r}; choose {', '.join(names)}")
        if self.reserve_after < 0 or self.exit_timeout < 0 or self.usage_half_life <= 0:
            raise ValueError("times must not be negative, and the half-life must be positive")
