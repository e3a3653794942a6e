"""The run limits that an operator sets on queues and tenants, and what they make of a job's."""

from collections.abc import Sequence
from typing import NamedTuple

from muster.errors import InvalidJob
from muster.values.duration import format_duration


class RunLimits(NamedTuple):
    """One queue's or namespace's, in seconds."""

    holder: str
    """Such as `queue short`."""
    default: float | None
    maximum: float | None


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
