"""PodDisruptionBudgets, worked out from their spec: their status lags behind evictions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.model.selectors import Selector, matches, read_selector


class Count(NamedTuple):
    """A number of pods, or a percentage of those expected."""

    value: int
    percent: bool

    def of(self, expected: int) -> int:
        return math.ceil(self.value * expected / 100) if self.percent else self.value


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    """A PodDisruptionBudget's spec: which pods it covers, and how many must stay."""

    namespace: str
    name: str
    selector: Selector | None
    min_available: Count | None
    max_unavailable: Count | None

    def covers(self, labels: Mapping[str, str]) -> bool:
        return self.selector is not None and matches(self.selector, labels)

    def allowance(self, healthy: int, expected: int) -> int:
        if self.max_unavailable is not None:
            return healthy - expected + self.max_unavailable.of(expected)
        return healthy - (self.min_available.of(expected) if self.min_available else 0)


def read_budget(obj: Json) -> DisruptionBudget:
    metadata, spec = obj["metadata"], obj.get("spec") or {}
    return DisruptionBudget(
        metadata.get("namespace") or "default",
        metadata["name"],
        None if spec.get("selector") is None else read_selector(spec["selector"]),
        _count(spec.get("minAvailable")),
        _count(spec.get("maxUnavailable")),
    )


def _count(value: int | str | None) -> Count | None:
    if value is None:
        return None
    return Count(int(str(value).removesuffix("%")), str(value).endswith("%"))
