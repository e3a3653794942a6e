"""The devices that drivers publish in ResourceSlices, and the nodes that reach them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from muster.values.base import Json
from muster.values.quantity import parse_quantity
from scheduler.core.model.node import Node
from scheduler.core.model.node_affinity import NodeTerms, read_node_terms

_KNOWN_FIELDS = {"name", "attributes", "capacity", "nodeName", "nodeSelector", "allNodes", "taints"}


class Attribute(NamedTuple):
    """A device's attribute or capacity. Values of different kinds are never equal."""

    kind: str
    """`int`, `bool`, `string`, `version` or `quantity`."""
    value: object


@dataclass(frozen=True, slots=True)
class Device:
    """One published device. Attributes and capacities go by `domain/name`."""

    driver: str
    pool: str
    """`driver/pool`."""
    name: str
    attributes: dict[str, Attribute]
    capacity: dict[str, Attribute]
    node: str | None
    """None if several nodes may reach it."""
    reach: NodeTerms | None
    unusable: str | None
    """The field for which Muster does not allocate it."""

    def reaches(self, node: Node) -> bool:
        return self.reach is None or any(term.matches(node) for term in self.reach)


class _Slice(NamedTuple):
    pool: str
    generation: int
    devices: tuple[Device, ...]


class Slices:
    """The newest generation of every pool."""

    def __init__(self) -> None:
        self.local: dict[str | None, dict[str, tuple[Device, ...]]] = {}
        """By node and then pool. Under None are the devices that several nodes may reach."""
        self._pool_of: dict[str, str] = {}
        self._slices: dict[str, dict[str, _Slice]] = {}

    def put(self, obj: Json, *, present: bool) -> set[str | None]:
        """Store or drop a slice. Returns the keys of `local` that have changed."""
        name, new = obj["metadata"]["name"], _read_slice(obj["spec"]) if present else None
        pools = {self._pool_of.pop(name, ""), new.pool if new else ""} - {""}
        before = {pool: self._by_node(pool) for pool in pools}
        for pool in pools:
            self._slices.setdefault(pool, {}).pop(name, None)
        if new:
            self._slices[new.pool][name], self._pool_of[name] = new, new.pool
        changed: set[str | None] = set()
        for pool, old in before.items():
            now = self._by_node(pool)
            for node in {n for n in old.keys() | now.keys() if old.get(n) != now.get(n)}:
                changed.add(node)
                others = {p: each for p, each in self.local.pop(node, {}).items() if p != pool}
                if others or node in now:
                    self.local[node] = others | ({pool: now[node]} if node in now else {})
            if not self._slices[pool]:
                del self._slices[pool]
        return changed

    def of(self, node: str | None) -> Iterator[Device]:
        for _, devices in sorted(self.local.get(node, {}).items()):
            yield from devices

    def _by_node(self, pool: str) -> dict[str | None, tuple[Device, ...]]:
        slices = [each for _, each in sorted(self._slices.get(pool, {}).items())]
        newest = max((each.generation for each in slices), default=0)
        devices = [d for each in slices if each.generation == newest for d in each.devices]
        if len({device.name for device in devices}) < len(devices):
            return {}  # Kubernetes calls a pool that lists a name twice invalid.
        found: dict[str | None, list[Device]] = {}
        for device in devices:
            found.setdefault(device.node, []).append(device)
        return {node: tuple(each) for node, each in found.items()}


def _read_slice(spec: Json) -> _Slice:
    driver = spec["driver"]
    pool = f"{driver}/{spec['pool']['name']}"

    def qualified(name: str) -> str:
        return name if "/" in name else f"{driver}/{name}"

    def read(device: Json) -> Device:
        where = device if spec.get("perDeviceNodeSelection") else spec
        attributes, sizes = device.get("attributes") or {}, device.get("capacity") or {}
        strange = [field for field, value in device.items() if value and field not in _KNOWN_FIELDS]
        if any(taint.get("effect") != "None" for taint in device.get("taints") or ()):
            strange.append("taints")
        return Device(
            driver=driver,
            pool=pool,
            name=device["name"],
            attributes={
                qualified(name): Attribute(kind, value)
                for name, typed in attributes.items()
                for kind, value in typed.items()
                if isinstance(value, str | int)
            },
            capacity={
                qualified(name): Attribute("quantity", parse_quantity(size["value"]))
                for name, size in sizes.items()
            },
            node=where.get("nodeName") or None,
            reach=read_node_terms(where.get("nodeSelector")),
            unusable=next(iter(strange), None),
        )

    generation = int(spec["pool"].get("generation") or 0)
    return _Slice(pool, generation, tuple(map(read, spec.get("devices") or ())))
