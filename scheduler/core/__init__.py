"""The pure scheduling core: objects, jobs and a time go in; a plan with reasons comes out."""

from scheduler.core.config import Config
from scheduler.core.model.gang import Gang, gang_of, scheduling_view
from scheduler.core.model.plan import (
    Checked,
    Demand,
    Eviction,
    Grant,
    Hold,
    Members,
    Place,
    Plan,
    Slot,
    Standing,
)
from scheduler.core.model.resources import format_amount, pod_requests
from scheduler.core.placement import PlacementConfig
from scheduler.core.scheduler import Scheduler

__all__ = [
    "Checked",
    "Config",
    "Demand",
    "Eviction",
    "Gang",
    "Grant",
    "Hold",
    "Members",
    "Place",
    "PlacementConfig",
    "Plan",
    "Scheduler",
    "Slot",
    "Standing",
    "format_amount",
    "gang_of",
    "pod_requests",
    "scheduling_view",
]
