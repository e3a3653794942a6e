"""A job's request to an autoscaler, and what the autoscaler answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from scheduler.core.model.selectors import Selector


class ScaleUpPhase(StrEnum):
    """How far a request has got."""

    REQUESTED = "Requested"
    PROVISIONING = "Provisioning"
    """The autoscaler has agreed, and the nodes may still be booting."""
    UNAVAILABLE = "Unavailable"
    """It was withdrawn for want of nodes, and the job backs off."""


@dataclass(frozen=True, slots=True)
class ScaleUp:
    """A job's latest request. It is stored before anything is asked, so a crash repeats nothing."""

    phase: ScaleUpPhase
    asked_at: float
    """With the job, it identifies the request."""
    since: float
    """Nodes that were created from this time on count as new. A renewed request keeps it."""
    until: float
    """When Muster gives up on the request, or when the back-off ends."""
    pods: Mapping[str, int]
    """By task, the pods that it asked for."""
    target: Mapping[str, int]
    """The same, plus those that the job had."""
    failures: int = 0
    message: str = ""
    """The autoscaler's words."""

    @property
    def is_open(self) -> bool:
        return self.phase is not ScaleUpPhase.UNAVAILABLE


class ScaleUpOutcome(StrEnum):
    """What an autoscaler has made of a request."""

    PENDING = "pending"
    ACCEPTED = "accepted"
    REFUSED = "refused"
    EXPIRED = "expired"
    """It had agreed, and has stopped keeping the nodes for the request."""


class AutoscalerAnswer(NamedTuple):
    """An autoscaler's answer to a job's open request."""

    outcome: ScaleUpOutcome
    message: str = ""


class PodsWanted(NamedTuple):
    """The pods of one task that need new nodes."""

    task: str
    pods: int
    node_terms: tuple[Selector, ...]
    """A node must match one. They cover the pod's own selectors, its queue's and its pools'."""
    closed_nodes: tuple[str, ...] = ()
    """Present nodes that the job may not use, for reasons that an autoscaler cannot see."""
    padding: int = 0
    """How many more such pods would fill those nodes."""


class ScaleUpPlan(NamedTuple):
    """What to store for a job, and what should be asked of the autoscaler for it now."""

    job: str
    scale_up: ScaleUp | None
    wanted: tuple[PodsWanted, ...] = ()
