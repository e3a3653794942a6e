"""A Kubernetes Node, read into the values that scheduling uses."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.model.gpus import Gpu
from scheduler.core.model.resources import GPU, GPU_MEMORY, PLUGIN_GPU, Amounts, parse_amounts

LARGEST = 1 << 48
"""Amounts are cut to this, so that sums over all nodes stay within 64 bits."""


class Taint(NamedTuple):
    """A node's taint."""

    key: str
    value: str
    effect: str

    @property
    def soft(self) -> bool:
        return self.effect == "PreferNoSchedule"

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


@dataclass(frozen=True, slots=True)
class Node:
    """A node as scheduling sees it, without the pods on it."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    ready: bool
    cordoned: bool
    allocatable: Amounts
    gpus: tuple[Gpu, ...] = ()

    def with_gpus(self, gpus: tuple[Gpu, ...]) -> "Node":
        """The node opted in. Its device plugin would give the same GPUs away, so is not used."""
        amounts = {name: n for name, n in self.allocatable.items() if name != PLUGIN_GPU}
        own = {GPU: 1000 * len(gpus), GPU_MEMORY: sum(gpu.memory for gpu in gpus)}
        return replace(self, gpus=gpus, allocatable=amounts | {r: n for r, n in own.items() if n})


def read_node(obj: Json) -> Node:
    metadata, spec, status = obj["metadata"], obj.get("spec") or {}, obj.get("status") or {}
    allocatable = parse_amounts(status.get("allocatable") or status.get("capacity"))
    return Node(
        name=metadata["name"],
        labels={key: str(value) for key, value in (metadata.get("labels") or {}).items()},
        taints=tuple(
            Taint(taint["key"], str(taint.get("value") or ""), taint["effect"])
            for taint in spec.get("taints") or ()
        ),
        ready=all(
            str(condition["status"]) == "True"
            for condition in status.get("conditions") or ()
            if condition["type"] == "Ready"
        ),
        cordoned=bool(spec.get("unschedulable")) or bool(metadata.get("deletionTimestamp")),
        allocatable={name: min(amount, LARGEST) for name, amount in allocatable.items()},
    )
