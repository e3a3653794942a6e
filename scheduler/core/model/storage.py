"""Volumes, claims and storage classes, as values, and which volume may serve which claim."""

from typing import NamedTuple

from muster.models.job import Job
from muster.values.base import Json
from scheduler.core.model.node import Node
from scheduler.core.model.node_affinity import NodeTerm, NodeTerms, read_node_terms
from scheduler.core.model.resources import parse_amount
from scheduler.core.model.selectors import Requirement, Selector, matches, read_selector

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


class VolumeClaim(NamedTuple):
    """A PersistentVolumeClaim: what it asks for, and the volume that it is bound to."""

    storage_class: str | None
    """None, before the claim exists, stands for the default class."""
    size: int
    modes: frozenset[str]
    block: bool
    selector: Selector
    volume: str | None = None
    node: str | None = None
    """Where it is being provisioned."""
    deleting: bool = False


class ClaimUse(NamedTuple):
    """A pod's use of a claim."""

    key: str | None
    """`namespace/name`. None where each pod gets a claim of its own."""
    template: VolumeClaim | None = None
    """For a claim that is made when the job starts."""


class PersistentVolume(NamedTuple):
    """A PersistentVolume. They sort by size, so that the smallest that serves is taken."""

    size: int
    name: str
    storage_class: str
    modes: frozenset[str]
    block: bool
    labels: tuple[tuple[str, str], ...]
    affinity: NodeTerms | None
    promised_to: str | None
    available: bool
    driver: str | None = None

    def serves(self, claim: VolumeClaim) -> bool:
        return (
            self.available
            and (self.storage_class, self.block) == (claim.storage_class, claim.block)
            and self.size >= claim.size
            and self.modes >= claim.modes
            and matches(claim.selector, dict(self.labels))
        )

    def reaches(self, node: Node) -> bool:
        return self.affinity is None or any(term.matches(node) for term in self.affinity)

    def in_zone_of(self, node: Node) -> bool:
        if _ZONE_LABELS.keys().isdisjoint(node.labels):
            return True
        return all(
            node.labels.get(key, node.labels.get(_ZONE_LABELS[key])) in zones.split("__")
            for key, zones in self.labels
            if key in _ZONE_LABELS
        )


class StorageClass(NamedTuple):
    """When and where a StorageClass provides volumes."""

    waits: bool
    """Its binding mode is `WaitForFirstConsumer`."""
    provisions: bool
    topologies: NodeTerms
    default_since: str | None
    provisioner: str | None = None

    def provisions_on(self, node: Node) -> bool:
        anywhere = not self.topologies
        return self.provisions and (anywhere or any(t.matches(node) for t in self.topologies))


class StorageCapacity(NamedTuple):
    """A CSIStorageCapacity: the largest volume of a class that can be made for some nodes."""

    storage_class: str
    nodes: Selector
    size: int


def read_claim_uses(namespace: str, spec: Json, job: Job | None = None) -> tuple[ClaimUse, ...]:
    shared: dict[str, VolumeClaim | None] = {}
    own = []
    for volume in spec.get("volumes") or ():
        if source := volume.get("persistentVolumeClaim"):
            shared[source["claimName"]] = None
        elif source := volume.get("ephemeral"):
            own.append(ClaimUse(None, read_claim(source["volumeClaimTemplate"])))
    for position, mounted in enumerate(job.volumes or ()) if job else ():
        if job and mounted.volume_claim is not None:
            name = mounted.volume_claim_name or f"{job.name}-pvc-{position}"
            shared[name] = read_claim({"spec": mounted.volume_claim})
        elif mounted.volume_claim_name:
            shared.setdefault(mounted.volume_claim_name, None)
    return (*(ClaimUse(f"{namespace}/{name}", shared[name]) for name in sorted(shared)), *own)


def read_claim(obj: Json) -> VolumeClaim:
    metadata, spec = obj.get("metadata") or {}, obj.get("spec") or {}
    annotations = metadata.get("annotations") or {}
    requests = (spec.get("resources") or {}).get("requests") or {}
    return VolumeClaim(
        storage_class=annotations.get(_OLD_CLASS, spec.get("storageClassName")),
        size=parse_amount("storage", requests.get("storage", 0)),
        modes=frozenset(spec.get("accessModes") or ()),
        block=spec.get("volumeMode") == "Block",
        selector=read_selector(spec.get("selector") or {}),
        volume=spec.get("volumeName") or None,
        node=annotations.get(SELECTED_NODE),
        deleting=bool(metadata.get("deletionTimestamp")),
    )


def read_volume(obj: Json) -> PersistentVolume:
    metadata, spec = obj["metadata"], obj.get("spec") or {}
    owner, phase = spec.get("claimRef"), (obj.get("status") or {}).get("phase", "Available")
    annotations = metadata.get("annotations") or {}
    return PersistentVolume(
        size=parse_amount("storage", (spec.get("capacity") or {}).get("storage", 0)),
        name=metadata["name"],
        storage_class=annotations.get(_OLD_CLASS, spec.get("storageClassName")) or "",
        modes=frozenset(spec.get("accessModes") or ()),
        block=spec.get("volumeMode") == "Block",
        labels=tuple((key, str(value)) for key, value in (metadata.get("labels") or {}).items()),
        affinity=read_node_terms((spec.get("nodeAffinity") or {}).get("required")),
        promised_to=f"{owner.get('namespace')}/{owner.get('name')}" if owner else None,
        available=phase in (("Available", "Bound") if owner else ("Available",))
        and not metadata.get("deletionTimestamp"),
        driver=(spec.get("csi") or {}).get("driver"),
    )


def read_storage_class(obj: Json) -> StorageClass:
    metadata = obj["metadata"]
    default = (metadata.get("annotations") or {}).get("storageclass.kubernetes.io/is-default-class")
    return StorageClass(
        waits=obj.get("volumeBindingMode") == "WaitForFirstConsumer",
        provisions=obj.get("provisioner") not in (None, "", "kubernetes.io/no-provisioner"),
        topologies=tuple(
            NodeTerm(
                tuple(
                    Requirement(item["key"], "In", tuple(item["values"]))
                    for item in term.get("matchLabelExpressions") or ()
                ),
                (),
            )
            for term in obj.get("allowedTopologies") or ()
        ),
        default_since=str(metadata.get("creationTimestamp")) if default == "true" else None,
        provisioner=obj.get("provisioner"),
    )


def read_storage_capacity(obj: Json) -> StorageCapacity:
    topology = obj.get("nodeTopology")
    size = parse_amount("storage", obj.get("maximumVolumeSize") or obj.get("capacity") or 0)
    if topology is None:  # No node reaches it.
        return StorageCapacity(obj["storageClassName"], (), 0)
    return StorageCapacity(obj["storageClassName"], read_selector(topology), size)


def read_volume_limits(csi_node: Json) -> dict[str, int]:
    """By driver, how many of its volumes the node can have attached."""
    drivers = (csi_node.get("spec") or {}).get("drivers") or ()
    limits = {each["name"]: (each.get("allocatable") or {}).get("count") for each in drivers}
    return {name: int(count) for name, count in limits.items() if count is not None}


def tracks_capacity(csi_driver: Json) -> bool:
    return bool((csi_driver.get("spec") or {}).get("storageCapacity"))
