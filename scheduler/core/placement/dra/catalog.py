"""The cluster's DeviceClasses, ResourceSlices, claims and claim templates."""

from collections.abc import Container
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from itertools import permutations
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.model import claims
from scheduler.core.model.claims import Alternative, ClaimRef, ClaimSpec, DeviceNeed
from scheduler.core.model.gang import Gang
from scheduler.core.model.node import Node
from scheduler.core.model.node_affinity import NodeTerms, read_node_terms
from scheduler.core.model.plan import DeviceUse
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.model.resources import DEVICE_CLASS, Amounts
from scheduler.core.placement.dra.cost import MOST_STEPS, steps_of
from scheduler.core.placement.dra.node_devices import NodeDevices
from scheduler.core.placement.dra.slices import Slices

_MOST_RESOLVED = 4096
_NO_DEVICES = NodeDevices(())
NEEDS_EXTRA = "needs `pip install muster-scheduler[dra]` where Muster runs"


class AllocatedClaim(NamedTuple):
    """The devices in a claim's status."""

    uses: tuple[DeviceUse, ...]
    reach: NodeTerms | None
    pods: tuple[str, ...]
    by_muster: bool


class DeviceCatalog:
    """What exists, and what others have taken.

    The devices of Muster's jobs are charged with their slots, from the grant until the pod has
    gone, so their claims are not counted a second time.
    """

    KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate")

    def __init__(self, foreign_pods: Container[str]) -> None:
        self.slices = Slices()
        self.classes: dict[str, tuple[str, ...]] = {}
        self.foreign: dict[str, AllocatedClaim] = {}
        """The allocated claims that no job of Muster's accounts for."""
        self.taken: dict[str, dict[str, set[str]]] = {}
        """Their keys, by pool and device."""
        self.version = 0
        """Rises with every change."""
        self.meaning = 0
        """Rises whenever `resolve` may give another answer."""
        self._foreign_pods = foreign_pods
        self._specs: dict[tuple[str, bool], ClaimSpec | None] = {}
        """By key, and whether it is a claim. None for one that is being deleted."""
        self._allocated: dict[str, AllocatedClaim] = {}
        self._claims_of_pod: dict[str, set[str]] = {}
        self._nodes: dict[str | None, tuple[dict[str, str], NodeDevices]] = {}
        self._resolved: dict[PodShape, PodShape] = {}
        self._asked: set[tuple[str, bool]] = set()
        self._overlaps: set[tuple[str, str]] = set()
        """The pairs of classes that have been seen to select one device."""

    def put(self, obj: Json, *, present: bool) -> set[str]:
        """Store or drop an object. Returns the nodes whose `amounts` may have changed."""
        metadata, kind = obj["metadata"], obj["kind"]
        if kind == "ResourceSlice":
            return self._put_slice(obj, present)
        if kind == "DeviceClass":
            selectors = claims.read_selectors(obj.get("spec") or {}) if present else None
            if self.classes.get(metadata["name"]) == selectors:
                return set()
            self.classes.pop(metadata["name"], None)
            self._overlaps.clear()
            self._reinterpret()
            if selectors is not None:
                self.classes[metadata["name"]] = selectors
            return {node for node in self.slices.local if node}
        key = f"{metadata.get('namespace') or 'default'}/{metadata['name']}"
        spec = claims.read_claim_spec(obj) if present else ClaimSpec()
        if shared := kind == "ResourceClaim":
            self._put_allocation(key, _read_allocation(key, obj, spec) if present else None)
        before = self._specs.pop((key, shared), False)
        if present:
            self._specs[key, shared] = None if metadata.get("deletionTimestamp") else spec
        if (key, shared) in self._asked and before != self._specs.get((key, shared), False):
            self._reinterpret()
        return set()

    def note_pod(self, key: str) -> None:
        """A pod has become, or has ceased to be, one that no job accounts for."""
        for claim in self._claims_of_pod.get(key, ()):
            self._classify(claim)

    def resolve(self, gang: Gang) -> Gang:
        """The gang with what its claims ask for now. It may have been resolved before."""
        if not gang.has_claims:
            return gang
        return replace(
            gang, tasks=tuple(t._replace(shape=self._shape(t.shape)) for t in gang.tasks)
        )

    def _shape(self, shape: PodShape) -> PodShape:
        if shape.devices is None:
            return shape
        if shape not in self._resolved:
            if len(self._resolved) >= _MOST_RESOLVED:
                self._resolved.clear()
            need = self._need(shape.devices.refs)
            plain = {name: n for name, n in shape.requests if not name.startswith(DEVICE_CLASS)}
            requests = tuple(sorted((plain | need.least).items()))
            self._resolved[shape] = replace(shape, requests=requests, devices=need)
        return self._resolved[shape]

    def on(self, node: Node) -> NodeDevices:
        slices, known = self.slices, self._nodes.get(node.name)
        remote = None in slices.local
        if known and (not remote or known[0] is node.labels or known[0] == node.labels):
            return known[1]
        if not remote and node.name not in slices.local:
            return _NO_DEVICES
        reached = (device for device in slices.of(None) if device.reaches(node))
        self._nodes[node.name] = node.labels, NodeDevices([*slices.of(node.name), *reached])
        return self._nodes[node.name][1]

    def forget(self, node: str) -> None:
        self._nodes.pop(node, None)

    def members(self, devices: NodeDevices, device_class: str) -> int:
        """The node's own devices that are of the class."""
        if device_class not in self.classes:
            return 0
        return devices.selected(self.classes[device_class])[0] & devices.usable & devices.local

    def amounts(self, node: Node) -> Amounts:
        """How many devices of each class the node has of its own."""
        if node.name not in self.slices.local or not has_cel():
            return {}
        self._note_overlaps(self.on(node))
        counts = {name: self.members(self.on(node), name).bit_count() for name in self.classes}
        return {claims.resource_of(name): count for name, count in counts.items() if count}

    def classes_of(self, use: DeviceUse, node: Node | None) -> set[str]:
        """A device counts in every class that selects it, or a cap could be passed by another."""
        devices = self.on(node) if node and has_cel() else _NO_DEVICES
        bit = devices.bit(use.pool, use.device)
        others = (name for name, each in self.classes.items() if devices.selected(each)[0] & bit)
        return {use.device_class, *others}

    def _note_overlaps(self, devices: NodeDevices) -> None:
        masks = [(name, devices.selected(each)[0]) for name, each in self.classes.items()]
        present = [(name, mask) for name, mask in masks if mask]
        pairs = {(a, b) for (a, one), (b, other) in permutations(present, 2) if one & other}
        if not pairs <= self._overlaps:
            self._overlaps |= pairs
            self._reinterpret()

    def _put_slice(self, obj: Json, present: bool) -> set[str]:
        changed = self.slices.put(obj, present=present)
        self.version += bool(changed)
        for node in changed:
            self._nodes.pop(node, None)
        if None in changed:
            self._nodes.clear()
            self._reinterpret()
        return {node for node in changed if node}

    def _reinterpret(self) -> None:
        self._resolved.clear()
        self._asked.clear()
        self.meaning += 1
        self.version += 1

    def _need(self, refs: tuple[ClaimRef, ...]) -> DeviceNeed:
        if not has_cel():
            return DeviceNeed(refs, fault=f"{refs[0].title} {NEEDS_EXTRA}")
        if None not in self._nodes:
            self._nodes[None] = {}, NodeDevices(self.slices.of(None))
        self._note_overlaps(self._nodes[None][1])
        self._asked.update((ref.key, ref.shared) for ref in refs)
        specs = []
        for ref in refs:
            if (spec := self._specs.get((ref.key, ref.shared))) is None:
                state = "is being deleted" if (ref.key, ref.shared) in self._specs else None
                return DeviceNeed(refs, fault=f"{ref.title} {state or 'does not exist'}")
            if refusal := refusal_of(spec):
                return DeviceNeed(refs, fault=f"{ref.title} {refusal}")
            for each in (each for request in spec.requests for each in request):
                if each.device_class not in self.classes:
                    return DeviceNeed(refs, fault=f"DeviceClass {each.device_class} does not exist")
            specs.append(spec)
        if refusal := _too_costly(specs):
            return DeviceNeed(refs, fault=f"its pod, over all its claims, {refusal}")
        specs = [
            spec._replace(requests=tuple(tuple(map(self._in_class, r)) for r in spec.requests))
            for spec in specs
        ]
        asked = (each for spec in specs for request in spec.requests for each in request)
        remote = any(self._nodes[None][1].selected(each.selectors)[0] for each in asked)
        return DeviceNeed(refs, tuple(specs), None, remote)

    def _in_class(self, asked: Alternative) -> Alternative:
        name = asked.device_class
        also = tuple(sorted(other for one, other in self._overlaps if one == name))
        return asked._replace(selectors=self.classes[name] + asked.selectors, also=also)

    def _put_allocation(self, key: str, new: AllocatedClaim | None) -> None:
        old = self._allocated.pop(key, None)
        for pod in set(old.pods) if old else ():
            self._claims_of_pod[pod].remove(key)
            if not self._claims_of_pod[pod]:
                del self._claims_of_pod[pod]
        if new:
            self._allocated[key] = new
            for pod in new.pods:
                self._claims_of_pod.setdefault(pod, set()).add(key)
        self._classify(key)

    def _classify(self, key: str) -> None:
        new = self._allocated.get(key)
        if new and new.by_muster and not any(pod in self._foreign_pods for pod in new.pods):
            new = None
        if (old := self.foreign.pop(key, None)) != new:
            self.version += 1
        for pool, device in {(use.pool, use.device) for use in old.uses} if old else ():
            holders = self.taken[pool]
            holders[device].remove(key)
            if not holders[device]:
                del holders[device]
            if not holders:
                del self.taken[pool]
        if new:
            self.foreign[key] = new
            for use in new.uses:
                self.taken.setdefault(use.pool, {}).setdefault(use.device, set()).add(key)


@cache
def has_cel() -> bool:
    """Whether the extra is installed. Hardly any DeviceClass is without a selector."""
    return all(map(find_spec, ("cel_expr_python", "semver")))


def _too_costly(specs: list[ClaimSpec]) -> str | None:
    if steps_of(specs) <= MOST_STEPS:
        return None
    return (
        f"has selectors that could take over {MOST_STEPS:,} steps for each device; "
        "use fewer selectors and nested loops, and plain literal patterns"
    )


def refusal_of(spec: ClaimSpec) -> str | None:
    """Why Muster can never allocate such a claim, worded to follow its name."""
    if spec.unsupported:
        return f"has {spec.unsupported}, which Muster does not support"
    if refusal := _too_costly([spec]) if has_cel() else NEEDS_EXTRA:
        return refusal
    for each in (each for request in spec.requests for each in request if each.selectors):
        from scheduler.core.placement.dra.selectors import SelectorError, check

        try:
            for expression in each.selectors:
                check(expression)
        except SelectorError as error:
            return f"has a selector in request {each.name} that Muster cannot evaluate: {error}"
    return None


def _read_allocation(key: str, claim: Json, spec: ClaimSpec) -> AllocatedClaim | None:
    if (allocation := (claim.get("status") or {}).get("allocation")) is None:
        return None
    classes = {each.name: each.device_class for request in spec.requests for each in request}
    namespace = key.partition("/")[0]
    return AllocatedClaim(
        uses=tuple(
            DeviceUse(key, request, classes.get(request, ""), pool, device)
            for request, pool, device in claims.allocated_devices(claim)
        ),
        reach=read_node_terms(allocation.get("nodeSelector")),
        pods=tuple(f"{namespace}/{each['name']}" for each in claims.consumers_of(claim)),
        by_muster=claims.allocated_by_muster(claim),
    )
