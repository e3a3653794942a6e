"""Advance reservations: named nodes kept for named users during a window of time."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from muster.values.base import Json
from muster.values.duration import parse_duration
from scheduler.core.model.selectors import read_selector
from scheduler.core.placement import NodeSet

_DRAIN_BEFORE = "1h"


@dataclass(frozen=True, slots=True)
class Reservation:
    """A Reservation object. Times are in seconds."""

    name: str
    nodes: NodeSet
    start: float
    end: float
    drain_before: float
    """Jobs of unknown length are kept off the nodes from this long before the start."""
    namespaces: frozenset[str]
    queues: frozenset[str]
    groups: frozenset[str]

    def admits(self, namespace: str, queue: str, group: str | None) -> bool:
        """Every list that is given must include the job."""
        lists = ((self.namespaces, namespace), (self.queues, queue), (self.groups, group))
        return all(value in names for names, value in lists if names)

    def excludes(self, now: float, length: float) -> bool:
        """Whether an outsider that starts now and runs this long must stay off its nodes."""
        if now >= self.end:
            return False
        if length == math.inf:
            return now >= self.start - self.drain_before
        return now >= self.start or now + length > self.start


def read_reservation(obj: Json) -> Reservation:
    name, spec = obj["metadata"]["name"], obj["spec"]
    selector = spec.get("nodeSelector")
    if selector is None and not spec.get("nodes"):
        raise ValueError("spec needs nodes or a nodeSelector")
    if selector and not selector.keys() <= {"matchLabels", "matchExpressions"}:
        raise ValueError("spec.nodeSelector takes matchLabels and matchExpressions")
    start = parse_time(spec["start"]) if "start" in spec else 0.0
    end = parse_time(spec["end"]) if "end" in spec else math.inf
    if end <= start:
        raise ValueError("spec.end must be after spec.start")
    return Reservation(
        name=name,
        nodes=NodeSet(
            f"reservation {name}",
            _names(spec, "nodes"),
            None if selector is None else read_selector(selector),
        ),
        start=start,
        end=end,
        drain_before=parse_duration(spec.get("drainBefore", _DRAIN_BEFORE)),
        namespaces=_names(spec, "namespaces"),
        queues=_names(spec, "queues"),
        groups=_names(spec, "groups"),
    )


def _names(spec: Json, key: str) -> frozenset[str]:
    names = spec.get(key) or []
    if not isinstance(names, list):
        raise ValueError(f"spec.{key} must be a list")
    return frozenset(map(str, names))


def parse_time(value: str | float | datetime) -> float:
    """An RFC 3339 time, or seconds on the core's clock."""
    if isinstance(value, int | float):
        return float(value)
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
