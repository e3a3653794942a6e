"""The run limits that an operator sets on queues and tenants, and what they make of a job's."""

from collections.abc import Sequence
from typing import NamedTuple

from muster.errors import InvalidJob
from muster.values.duration import format_duration
from scheduler.core.policy.queues import QueueSpec


class RunLimits(NamedTuple):
    """One queue's or namespace's, in seconds."""

    holder: str
    """Such as `queue short`."""
    default: float | None
    maximum: float | None


def limits_of_queues(lineage: Sequence[QueueSpec]) -> list[RunLimits]:
    """For a queue and its ancestors, in that order. Only the nearest default counts.

    A job keeps the limit that it was accepted with, so none is accepted while one is unreadable.
    """
    for spec in lineage:
        if spec.run_limit_fault:
            cause = f"queue {spec.name} takes no jobs until an operator mends its annotation"
            raise InvalidJob(f"{cause} {spec.run_limit_fault}", field="queue")
    default = next(filter(None, (spec.default_run_limit for spec in lineage)), None)
    limits = [RunLimits(f"queue {spec.name}", default, spec.max_run_limit) for spec in lineage]
    return [each for each in limits if each.default or each.maximum]


def run_limit_under(
    limits: Sequence[RunLimits], asked: float | None, deadline: float | None = None
) -> float | None:
    """The job's run limit. Raises InvalidJob if it asks for more than one of the maxima.

    A `deadline` is its own word on how long it may take, so it replaces the defaults.
    """
    maxima = [(each.maximum, each.holder) for each in limits if each.maximum is not None]
    maximum, holder = min(maxima, default=(None, ""))
    if asked is None:
        defaults = [each.default for each in limits if deadline is None]
        return min((each for each in (*defaults, maximum) if each is not None), default=None)
    if maximum is not None and asked > maximum:
        raise InvalidJob(
            f"{format_duration(asked)} is longer than the maximum of {holder}, "
            f"{format_duration(maximum)}",
            field="runLimit",
        )
    return asked
