"""PodDisruptionBudgets, counted as Kubernetes does but from the pods: their status lags."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.model.selectors import Selector, matches, read_selector


class Health(Enum):
    """What a pod is to a budget. Only a Ready one is healthy, and a pending one may always go."""

    PENDING = auto()
    UNREADY = auto()
    READY = auto()


class PodHealth(NamedTuple):
    """What budgets read of one pod."""

    labels: Mapping[str, str]
    health: Health


class Count(NamedTuple):
    """A number of pods, or a percentage of those expected."""

    value: int
    percent: bool

    def of(self, expected: int) -> int:
        return math.ceil(self.value * expected / 100) if self.percent else self.value


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    """A PodDisruptionBudget: which pods it covers, and how many must stay healthy."""

    namespace: str
    name: str
    selector: Selector | None
    min_available: Count | None
    max_unavailable: Count | None
    guards_unready: bool
    """Unready pods may not go while it is short of healthy ones: the policy `IfHealthyBudget`."""
    scale: int
    """The replicas of its pods' controllers, if Kubernetes could work that out, or else 0."""

    def covers(self, labels: Mapping[str, str]) -> bool:
        return self.selector is not None and matches(self.selector, labels)

    def guards(self, pod: PodHealth) -> bool:
        """Whether it has a say in the pod's eviction."""
        unready = pod.health is Health.UNREADY and self.guards_unready
        return (pod.health is Health.READY or unready) and self.covers(pod.labels)

    def allowance(self, healthy: int, expected: int) -> int:
        """How many healthy pods may go. Below 0 if it is short of them already."""
        expected = max(expected, self.scale)
        if self.max_unavailable is not None:
            return healthy - max(0, expected - self.max_unavailable.of(expected))
        return healthy - self.min_available.of(expected) if self.min_available else 0


def read_budget(obj: Json) -> DisruptionBudget:
    metadata, spec, status = obj["metadata"], obj.get("spec") or {}, obj.get("status") or {}
    outdated = any(each.get("reason") == "SyncFailed" for each in status.get("conditions") or ())
    return DisruptionBudget(
        metadata.get("namespace") or "default",
        metadata["name"],
        None if spec.get("selector") is None else read_selector(spec["selector"]),
        _count(spec.get("minAvailable")),
        _count(spec.get("maxUnavailable")),
        guards_unready=spec.get("unhealthyPodEvictionPolicy") != "AlwaysAllow",
        scale=0 if outdated else int(status.get("expectedPods") or 0),
    )


def read_health(pod: Json) -> PodHealth:
    """A bound pod with no conditions, as written for a simulation, is taken to be Ready."""
    status, labels = pod.get("status") or {}, pod["metadata"].get("labels") or {}
    if status.get("phase") == "Pending" or not pod["spec"].get("nodeName"):
        return PodHealth(labels, Health.PENDING)
    conditions = status.get("conditions")
    ready = "deletionTimestamp" not in pod["metadata"] and (
        not conditions
        or any((each["type"], str(each["status"])) == ("Ready", "True") for each in conditions)
    )
    return PodHealth(labels, Health.READY if ready else Health.UNREADY)


def _count(value: int | str | None) -> Count | None:
    if value is None:
        return None
    return Count(int(str(value).removesuffix("%")), str(value).endswith("%"))
