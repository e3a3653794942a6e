"""The parts of a job that are objects of their own: sweeps, hooks, volumes and protections."""

import itertools
import math

from pydantic import Field

from muster.base import Json, Spec
from muster.duration import Duration
from muster.ranges import parse_ranges


class Sweep(Spec):
    """Runs the job's only task once for each element."""

    count: int | None = Field(default=None, description="Elements 0 to count - 1.")
    parameters: dict[str, list[str]] | None = Field(
        default=None, description="One element for each combination of these variables."
    )
    indexes: str | None = Field(
        default=None, description="The elements to run, such as `1-100:2`. Default: all."
    )
    max_parallel: int | None = Field(default=None, description="How many may run at once.")

    def elements(self) -> list[int]:
        if self.indexes is not None:
            return parse_ranges(self.indexes)
        if self.parameters:
            return list(range(math.prod(len(values) for values in self.parameters.values())))
        return list(range(self.count or 0))

    def parameters_of(self, index: int) -> dict[str, str]:
        names = sorted(self.parameters or {})
        grid = itertools.product(*((self.parameters or {})[name] for name in names))
        return dict(zip(names, next(itertools.islice(grid, index, None), ()), strict=True))


class Hook(Spec):
    """A pod before or after the gang: a task's pod with this command in its first container."""

    command: list[str]
    image: str | None = None


class Volume(Spec):
    """A claim mounted in every container. `volumeClaim` creates one that the job owns."""

    mount_path: str
    volume_claim_name: str | None = None
    volume_claim: Json | None = None


class Notify(Spec):
    """Notices sent through the operator's webhook."""

    on_start: bool = False
    on_end: bool = False
    recipient: str | None = None


class Preemption(Spec):
    """When this job may preempt others, and when it may be preempted."""

    preemptable: bool | None = None
    may_preempt: bool | None = Field(
        default=None, description="Default: what the priority class's preemptionPolicy says."
    )
    delay: Duration | None = Field(default=None, description="Wait this long before preempting.")
    protect_first: Duration | None = Field(
        default=None, description="Protected for this long after it starts."
    )
    protect_after: Duration | None = Field(
        default=None, description="Protected once it has run this long."
    )
    protect_after_percent: float | None = Field(
        default=None, description="Protected after this share of its estimate or run limit."
    )
    protect_last: Duration | None = Field(
        default=None, description="Protected this close to the end of its estimate or run limit."
    )
    protect_last_percent: float | None = None
    max_count: int | None = Field(
        default=None, description="Protected once it has been preempted this often."
    )
    max_total_time: Duration | None = Field(
        default=None, description="Protected once preemptions have kept it waiting this long."
    )


class Topology(Spec):
    """Keeps pods within one domain. Each level is a node label, or a tier (1 is the tightest)."""

    required: str | int | None = None
    preferred: str | int | None = None
