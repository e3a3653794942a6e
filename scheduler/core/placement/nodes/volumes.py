"""Which nodes a pod's claims let it use."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from muster.values.base import Json
from scheduler.core.model import storage
from scheduler.core.model.node import LARGEST, Node
from scheduler.core.model.objection import Objection, has, is_
from scheduler.core.model.selectors import Selector, matches
from scheduler.core.model.storage import (
    ClaimUse,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
    VolumeClaim,
)

_MOST_RESOLVED = 4096


@dataclass(frozen=True)
class Unbound:
    """A claim that waits for its first pod, and the ways in which it could be served."""

    title: str
    claim: VolumeClaim
    storage_class: StorageClass
    volumes: tuple[PersistentVolume, ...]
    per_pod: bool
    roomy: frozenset[Selector] | None = None
    """The nodes for which there is room to provision it. None if its driver does not say."""

    def has_room_on(self, node: Node) -> bool:
        keys = (None, *node.labels.items())
        candidates = (nodes for key in keys for nodes in self._roomy_by_label.get(key, ()))
        return self.roomy is None or any(matches(nodes, node.labels) for nodes in candidates)

    def near(self, node: Node) -> list[PersistentVolume]:
        """The volumes that the node could use, smallest first."""
        found = {v for key in (None, *node.labels.items()) for v in self._by_label.get(key, ())}
        return sorted(volume for volume in found if volume.reaches(node))

    @cached_property
    def _by_label(self) -> dict[tuple[str, str] | None, list[PersistentVolume]]:
        """Local volumes are as many as nodes, so each node must not try them all."""
        index: dict[tuple[str, str] | None, list[PersistentVolume]] = defaultdict(list)
        for volume in self.volumes:
            for labels in [term.labels for term in volume.affinity or ()] or [()]:
                for key in _anchors(labels):
                    index[key].append(volume)
        return index

    @cached_property
    def _roomy_by_label(self) -> dict[tuple[str, str] | None, list[Selector]]:
        index: dict[tuple[str, str] | None, list[Selector]] = defaultdict(list)
        for nodes in self.roomy or ():
            for key in _anchors(nodes):
                index[key].append(nodes)
        return index


def _anchors(selector: Selector) -> list[tuple[str, str] | None]:
    """Labels of which a matching node must have one, or None if there are no such."""
    anchor = next((each for each in selector if each.operator == "In"), None)
    return [(anchor.key, value) for value in anchor.values] if anchor else [None]


@dataclass(frozen=True)
class Mounts:
    """A pod's claims as they stand now."""

    fault: str | None = None
    """Why no node will do."""
    bound: tuple[PersistentVolume, ...] = ()
    unbound: tuple[Unbound, ...] = ()
    single: tuple[str, ...] = ()
    """Claims that only one pod may use."""

    def objection(self, node: Node) -> Objection | None:
        if self.fault:
            return is_(f"of no use while {self.fault}")
        for volume in self.bound:
            if not (volume.reaches(node) and volume.in_zone_of(node)):
                return is_(f"out of reach of volume {volume.name}")
        lacking = self._supply(node).lacking
        return has(lacking) if lacking else None

    def most(self, node: Node) -> int:
        """How many pods the volumes within the node's reach can serve."""
        return 0 if self.objection(node) else self._supply(node).pods

    def _supply(self, node: Node) -> "_Supply":
        taken: set[str] = set()
        pods = LARGEST
        for each in self.unbound:
            if each.claim.node not in (None, node.name):
                return _Supply(0, f"no volume for {each.title}")
            free = [volume for volume in each.near(node) if volume.name not in taken]
            if free:
                taken.add(free[0].name)
            provisions = each.storage_class.provisions_on(node)
            if not (provisions and each.has_room_on(node)):
                if not free:
                    lack = "too little storage capacity" if provisions else "no volume"
                    return _Supply(0, f"{lack} for {each.title}")
                if each.per_pod:
                    rivals = sum(
                        other.per_pod and other.volumes == each.volumes for other in self.unbound
                    )
                    pods = min(pods, max(1, len(each.near(node)) // rivals))
        return _Supply(pods, None)

    @cached_property
    def _hash(self) -> int:
        return hash((self.fault, self.bound, self.unbound))

    def __hash__(self) -> int:
        return self._hash


class _Supply(NamedTuple):
    pods: int
    lacking: str | None


class Storage:
    """The cluster's volumes, claims and storage classes, and what its CSI drivers report."""

    KINDS = (
        "PersistentVolume",
        "PersistentVolumeClaim",
        "StorageClass",
        "CSIDriver",
        "CSINode",
        "CSIStorageCapacity",
    )

    def __init__(self) -> None:
        self._volumes: dict[str, PersistentVolume] = {}
        self._claims: dict[str, VolumeClaim] = {}
        self._classes: dict[str, StorageClass] = {}
        self._capacities: dict[str, StorageCapacity] = {}
        self._tracks_capacity: dict[str, bool] = {}
        self.limits: dict[str, dict[str, int]] = {}
        """By node and driver, how many volumes can be attached."""
        self._drivers: dict[ClaimUse, str | None] = {}
        self._resolved: dict[tuple[ClaimUse, ...], Mounts] = {}

    def put(self, obj: Json, *, present: bool) -> bool:
        """Store or drop an object. Returns whether that changed anything."""
        key = obj["metadata"]["name"]
        store: dict[str, Any]
        read: Callable[[Json], object]
        match obj["kind"]:
            case "PersistentVolume":
                store, read = self._volumes, storage.read_volume
            case "StorageClass":
                store, read = self._classes, storage.read_storage_class
            case "CSIDriver":
                store, read = self._tracks_capacity, storage.tracks_capacity
            case "CSINode":
                store, read = self.limits, storage.read_volume_limits
            case "CSIStorageCapacity":
                key = f"{obj['metadata'].get('namespace') or 'default'}/{key}"
                store, read = self._capacities, storage.read_storage_capacity
            case _:
                key = f"{obj['metadata'].get('namespace') or 'default'}/{key}"
                store, read = self._claims, storage.read_claim
        value: Any = read(obj) if present else None
        if store.get(key) == value:
            return False
        if value is None:
            del store[key]
        else:
            store[key] = value
        self._resolved.clear()
        self._drivers.clear()
        return True

    def attachable(
        self, uses: tuple[ClaimUse, ...], node: str, mounted: Mapping[ClaimUse, int]
    ) -> int:
        """How many more such pods the node's volume limits allow, beside the `mounted` claims."""
        pods = LARGEST
        for driver, limit in self.limits.get(node, {}).items():
            own = [use for use in uses if self._driver(use) == driver]
            each = sum(use.key is None for use in own)
            if not own:
                continue
            present = {u.key for u in mounted if u.key and self._driver(u) == driver}
            new = {use.key for use in own if use.key} - present
            if each or new:
                others = sum(
                    n for u, n in mounted.items() if not u.key and self._driver(u) == driver
                )
                left = limit - len(present) - others - len(new)
                pods = min(pods, left // each if each else LARGEST * (left >= 0))
        return max(0, pods)

    def _driver(self, use: ClaimUse) -> str | None:
        if use not in self._drivers:
            claim, driver = self._claims.get(use.key or "", use.template), None
            if claim and claim.volume in self._volumes:
                driver = self._volumes[claim.volume].driver
            elif claim:
                name = self._default_class() if claim.storage_class is None else claim.storage_class
                driver = self._classes[name].provisioner if name in self._classes else None
            self._drivers[use] = driver
        return self._drivers[use]

    def _roomy(self, claim: VolumeClaim, kind: StorageClass) -> frozenset[Selector] | None:
        if not self._tracks_capacity.get(kind.provisioner or ""):
            return None
        return frozenset(
            each.nodes
            for each in self._capacities.values()
            if each.storage_class == claim.storage_class and each.size >= max(1, claim.size)
        )

    def mounts(self, uses: tuple[ClaimUse, ...]) -> Mounts:
        if uses not in self._resolved:
            if len(self._resolved) >= _MOST_RESOLVED:
                self._resolved.clear()
            self._resolved[uses] = self._resolve(uses)
        return self._resolved[uses]

    def _resolve(self, uses: Iterable[ClaimUse]) -> Mounts:
        bound, unbound, single = [], [], []
        for key, template in uses:
            title = f"claim {key}" if key else "an ephemeral claim"
            claim = self._claims.get(key or "", template)
            if claim is None or claim.deleting:
                return Mounts(f"{title} {'is being deleted' if claim else 'does not exist'}")
            if key and "ReadWriteOncePod" in claim.modes:
                single.append(key)
            if claim.volume:
                if claim.volume not in self._volumes:
                    return Mounts(f"volume {claim.volume} does not exist")
                bound.append(self._volumes[claim.volume])
                continue
            if claim.storage_class is None:
                claim = claim._replace(storage_class=self._default_class())
            kind = self._classes.get(claim.storage_class or "")
            if kind and kind.waits:
                volumes, roomy = self._serving(key, claim), self._roomy(claim, kind)
                unbound.append(Unbound(title, claim, kind, volumes, not key, roomy))
            elif key in self._claims:
                return Mounts(f"{title} is not bound")
        unbound.sort(key=lambda each: each.claim.size)
        return Mounts(None, tuple(bound), tuple(unbound), tuple(single))

    def _serving(self, key: str | None, claim: VolumeClaim) -> tuple[PersistentVolume, ...]:
        fitting = [] if claim.node else [v for v in self._volumes.values() if v.serves(claim)]
        promised = [volume for volume in fitting if key and volume.promised_to == key]
        return tuple(sorted(promised or (v for v in fitting if v.promised_to is None)))

    def _default_class(self) -> str | None:
        marked = [(c.default_since, name) for name, c in self._classes.items() if c.default_since]
        return max(marked)[1] if marked else None
