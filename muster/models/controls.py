"""The parts of a job that are objects of their own: sweeps, hooks, volumes and protections."""

import math
from typing import Annotated

from pydantic import AfterValidator, Field

from muster.values.base import Json, Spec
from muster.values.duration import Duration
from muster.values.ranges import parse_ranges
from muster.values.scalars import Count, Percent, Positive, Text

SIGNALS = {
    "HUP": 1,
    "INT": 2,
    "QUIT": 3,
    "ABRT": 6,
    "USR1": 10,
    "USR2": 12,
    "ALRM": 14,
    "TERM": 15,
    "CONT": 18,
    "TSTP": 20,
    "URG": 23,
    "XCPU": 24,
}
"""Those that a program can take as a warning, with their numbers on Linux."""


def signal_name(text: str) -> str:
    """`SIGUSR1`, `usr1` and `10` are USR1."""
    word = text.strip().upper().removeprefix("SIG")
    if name := next((n for n, number in SIGNALS.items() if word in (n, str(number))), None):
        return name
    raise ValueError(f"expected one of the signals {', '.join(SIGNALS)}, not {text[:60]!r}")


class Sweep(Spec):
    """Runs the job's only task once for each element."""

    count: Positive | None = Field(default=None, description="Elements 0 to count - 1.")
    parameters: dict[str, list[Text]] | None = Field(
        default=None, description="One element for each combination of these variables."
    )
    indexes: Text | None = Field(
        default=None, description="The elements to run, such as `1-100:2`. Default: all."
    )
    max_parallel: Positive | None = Field(
        default=None, description="How many may run at once. Default 256."
    )

    def elements(self) -> list[int]:
        if self.indexes is not None:
            return parse_ranges(self.indexes)
        if self.parameters:
            return list(range(math.prod(len(values) for values in self.parameters.values())))
        return list(range(self.count or 0))

    def parameters_of(self, index: int) -> dict[str, str]:
        """The element's variables. Names are sorted, and the last one changes fastest."""
        chosen = []
        for name, values in sorted((self.parameters or {}).items(), reverse=True):
            index, position = divmod(index, len(values))
            chosen.append((name, values[position]))
        return dict(reversed(chosen))


class Hook(Spec):
    """A pod before or after the gang: a task's pod with this command in its first container."""

    command: list[Text] = Field(min_length=1)
    image: str | None = None
    max_requeue: Count | None = Field(
        default=None,
        description="How often a failed preExec requeues the job, unless it exits 99.",
    )


class WarningSignal(Spec):
    """A signal before the run limit, for each process that has a handler for it."""

    signal: Annotated[Text, AfterValidator(signal_name)] = Field(description="Such as USR1.")
    before: Duration
    shell_first: bool | None = Field(
        default=None, description="If the command's own process has a handler, signal no other."
    )


class OutputFiles(Spec):
    """Files that get a copy of the command's output. `%j` is the job's number, `%a` the index."""

    stdout: str | None = Field(default=None, description="Also gets stderr, if that has no file.")
    stderr: str | None = None
    append: bool | None = None


class Volume(Spec):
    """A claim mounted in every container. `volumeClaim` creates one that the job owns.

    With neither a claim nor its name, each pod gets an empty directory.
    """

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
    protect_after_percent: Percent | None = Field(
        default=None, description="Protected after this share of its estimate or run limit."
    )
    protect_last: Duration | None = Field(
        default=None, description="Protected this close to the end of its estimate or run limit."
    )
    protect_last_percent: Percent | None = None
    max_count: Count | None = Field(
        default=None, description="Protected once it has been preempted this often."
    )
    max_total_time: Duration | None = Field(
        default=None, description="Protected once preemptions have kept it waiting this long."
    )


class Levels(Spec):
    """Each level is a node label, or a tier (1 is the tightest)."""

    required: str | Positive | None = None
    preferred: str | Positive | None = None


class Partition(Levels):
    """Splits a task into runs of `size` consecutive pods, and keeps each run within one domain."""

    size: Positive
    apart: bool | None = Field(default=None, description="No two runs share a `required` domain.")


class Topology(Levels):
    """Keeps pods within one domain."""

    partition: Partition | None = Field(default=None, description="On a task only.")
