"""The answer to "will it fit, why is it waiting, and when will it start"."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from muster.models.reports import NodeCause
from muster.values.base import Model


class Verdict(StrEnum):
    """Whether a job can start, in one word."""

    FITS = "Fits"
    PREEMPTS = "Preempts"
    """It starts once its victims have exited."""
    BUSY = "Busy"
    """It fits the cluster and its limits, but not now."""
    NEVER_FITS = "NeverFits"
    """Not even with every pod gone: the nodes, a limit or the job must change."""
    HELD = "Held"
    """It waits for something other than room."""
    PLACED = "Placed"
    ENDED = "Ended"


class PlacedPods(Model):
    """The pods of one task that go to one node."""

    task: str
    node: str
    pods: int
    gpus: list[int] | None = Field(default=None, description="Devices that Muster assigns itself.")


class Victim(Model):
    """A job that would lose pods to make room."""

    job: str = Field(description="As `namespace/name`, if the caller may read it.")
    pods: int
    reason: str = Field(description="`Preempted`, `Reclaimed` or `OutranEstimate`.")


class Estimate(Model):
    """When a job starts if nothing more arrives and every job runs as long as it said."""

    time: datetime | None = Field(default=None, description="Left out when it is unknown.")
    message: str = Field(description="What the time rests on, or why it is unknown.")


class Advice(Model):
    """Whether a job fits, why it waits, and where and when it would start."""

    nodes: list[str] = Field(default_factory=list, description="Those with room for a pod now.")
    bad_nodes: dict[str, str] = Field(
        default_factory=dict, alias="bad_nodes", description="All others, each with its cause."
    )
    schedulable: bool = Field(description="The whole gang has room now, within its queue.")
    verdict: Verdict
    reason: str = Field(description="A CamelCase name, such as `InsufficientResources`.")
    message: str
    notes: list[str] = Field(default_factory=list, description="What else bears on the wait.")
    causes: list[NodeCause] = Field(default_factory=list, description="`bad_nodes` by cause.")
    placement: list[PlacedPods] = Field(default_factory=list)
    preempts: list[Victim] = Field(default_factory=list)
    size: int | None = Field(default=None, description="The most pods that it runs at once.")
    largest_size: int | None = Field(
        default=None, description="The most pods, up to `size`, that would start now."
    )
    queue: str | None = None
    position: int | None = Field(default=None, description="Its place in the queue, from 1.")
    estimated_start: Estimate | None = None
    warnings: list[str] = Field(default_factory=list)


class AdviceReply(Model):
    """The envelope of Volcano's dry-run proposal."""

    code: int = Field(default=0, description="0 is success, and 1 is failure.")
    message: str = "success"
    data: Advice | None = None
