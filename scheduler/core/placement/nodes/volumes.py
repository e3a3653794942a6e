"""Which nodes a pod's claims let it use."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from muster.values.base import Json
from scheduler.core.model import storage
from scheduler.core.model.node import LARGEST, Node
from scheduler.core.model.objection import Objection, has, is_
from scheduler.core.model.storage import ClaimUse, PersistentVolume, StorageClass, VolumeClaim

_MOST_RESOLVED = 4096


@dataclass(frozen=True)
class Unbound:
    """A claim that waits for its first pod, and the ways in which it could be served."""

    title: str
    claim: VolumeClaim
    storage_class: StorageClass
    volumes: tuple[PersistentVolume, ...]
    per_pod: bool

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
                anchor = next((each for each in labels if each.operator == "In"), None)
                for key in [(anchor.key, v) for v in anchor.values] if anchor else [None]:
                    index[key].append(volume)
        return index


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
        return has(f"no volume for {lacking}") if lacking else None

    def most(self, node: Node) -> int:
        """How many pods the volumes within the node's reach can serve."""
        return 0 if self.objection(node) else self._supply(node).pods

    def _supply(self, node: Node) -> "_Supply":
        taken: set[str] = set()
        pods = LARGEST
        for each in self.unbound:
            if each.claim.node not in (None, node.name):
                return _Supply(0, each.title)
            free = [volume for volume in each.near(node) if volume.name not in taken]
            if free:
                taken.add(free[0].name)
            if not each.storage_class.provisions_on(node):
                if not free:
                    return _Supply(0, each.title)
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
    """The cluster's volumes, claims and storage classes."""

    KINDS = ("PersistentVolume", "PersistentVolumeClaim", "StorageClass")

    def __init__(self) -> None:
        self._volumes: dict[str, PersistentVolume] = {}
        self._claims: dict[str, VolumeClaim] = {}
        self._classes: dict[str, StorageClass] = {}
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
        return True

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
                unbound.append(Unbound(title, claim, kind, self._serving(key, claim), not key))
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
