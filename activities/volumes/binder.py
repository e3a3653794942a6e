"""Binds WaitForFirstConsumer volume claims, as kube-scheduler does before it binds a pod."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.core.model.node import Node, read_node
from scheduler.core.model.storage import (
    SELECTED_NODE,
    PersistentVolume,
    VolumeClaim,
    read_claim,
    read_storage_class,
    read_volume,
)
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError

BIND_PATIENCE_SECONDS = 600.0
"""How long a gang keeps its nodes while it waits to be bound: kube-scheduler's default."""


class VolumeError(Exception):
    """The pods cannot have their volumes on these nodes."""

    def __init__(self, message: str, nodes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.nodes = list(nodes)


def claims_of(pod: Json) -> Iterator[str]:
    for volume in pod["spec"].get("volumes") or ():
        if source := volume.get("persistentVolumeClaim"):
            yield source["claimName"]
    yield from _ephemeral_claims(pod)


def _ephemeral_claims(pod: Json) -> Iterator[str]:
    for volume in pod["spec"].get("volumes") or ():
        if volume.get("ephemeral"):
            yield f"{pod['metadata']['name']}-{volume['name']}"


def not_bound(claim: str, seconds: float) -> str:
    return f"Claim {claim} was not bound within {seconds:.0f} seconds."


class VolumeBinder:
    """Gets the volume claims of some pods bound, for the nodes that the pods are to run on.

    Safe to run again, and beside other binders: every write is a compare-and-swap.
    """

    def __init__(
        self, kube: KubeClient, namespace: str, placed: Iterable[tuple[Json, Json]]
    ) -> None:
        """Takes pods, each with its Node."""
        self._kube, self._namespace = kube, namespace
        users: dict[str, dict[str, Json]] = defaultdict(dict)
        self._owners: dict[str, str] = {}
        """The UID of each ephemeral claim's pod."""
        for pod, node in placed:
            self._owners |= dict.fromkeys(_ephemeral_claims(pod), pod["metadata"]["uid"])
            for claim in claims_of(pod):
                users[claim][node["metadata"]["name"]] = node
        self._pending = {
            claim: list(map(read_node, nodes.values())) for claim, nodes in users.items()
        }
        self._selected: set[str] = set()
        self._volumes: dict[str, Json] | None = None

    async def advance(self) -> str | None:
        """Do what can be done now. Returns a claim that is not bound yet, if there is one."""
        names, self._volumes = list(self._pending), None
        found = await map_concurrently(
            lambda name: self._kube.get(kinds.VOLUME_CLAIM, self._namespace, name), names
        )
        # Smallest first, as the core assumed.
        for obj in sorted(filter(None, found), key=lambda each: read_claim(each).size):
            try:
                await self._advance(obj)
            except ApiError as error:
                if error.code != 409:
                    raise
        return next(iter(self._pending), None)

    async def _advance(self, obj: Json) -> None:
        name, claim = obj["metadata"]["name"], read_claim(obj)
        owners = {owner["uid"] for owner in obj["metadata"].get("ownerReferences") or ()}
        if name in self._owners and self._owners[name] not in owners:
            return  # It is of an earlier pod of that name, and will be made anew.
        nodes = self._pending[name]
        if claim.volume:
            if (obj.get("status") or {}).get("phase") == "Bound":
                await self._check_reach(name, claim.volume, nodes)
                del self._pending[name]
            return
        if claim.node:
            return
        if name in self._selected:  # A provisioner takes the annotation off to ask for another.
            node = nodes[0].name
            raise VolumeError(f"Claim {name} could not be provisioned on node {node}.", [node])
        stored = claim.storage_class and await self._kube.get(
            kinds.STORAGE_CLASS, None, claim.storage_class
        )
        if not stored or not (storage_class := read_storage_class(stored)).waits:
            return
        if await self._promise_volume(obj, claim, nodes):
            return
        if not storage_class.provisions_on(nodes[0]):
            node = nodes[0].name
            raise VolumeError(f"Node {node} has no volume left for claim {name}.", [node])
        metadata = {"resourceVersion": obj["metadata"]["resourceVersion"]}
        change = {"metadata": metadata | {"annotations": {SELECTED_NODE: nodes[0].name}}}
        await self._kube.patch(kinds.VOLUME_CLAIM, self._namespace, name, change)
        self._selected.add(name)

    async def _promise_volume(self, obj: Json, claim: VolumeClaim, nodes: Sequence[Node]) -> bool:
        """Point the smallest volume that serves at the claim. Kubernetes completes the binding."""
        if self._volumes is None:
            listed, _ = await self._kube.list(kinds.VOLUME)
            self._volumes = {each["metadata"]["name"]: each for each in listed}
        metadata = obj["metadata"]
        volumes = [read_volume(each) for each in self._volumes.values()]
        serving = [volume for volume in volumes if volume.serves(claim)]
        if any(each.promised_to == f"{self._namespace}/{metadata['name']}" for each in serving):
            return True
        free = [each for each in serving if each.promised_to is None and each.reaches(nodes[0])]
        if not free:
            return False

        def rank(volume: PersistentVolume) -> tuple[int, PersistentVolume]:
            return sum(not volume.reaches(node) for node in nodes), volume

        chosen = self._volumes.pop(min(free, key=rank).name)["metadata"]
        owner = {field: metadata[field] for field in ("namespace", "name", "uid")}
        change = {
            "metadata": {
                "resourceVersion": chosen["resourceVersion"],
                "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"},
            },
            "spec": {"claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **owner}},
        }
        await self._kube.patch(kinds.VOLUME, None, chosen["name"], change)
        return True

    async def _check_reach(self, claim: str, name: str, nodes: Sequence[Node]) -> None:
        if (stored := await self._kube.get(kinds.VOLUME, None, name)) is None:
            raise VolumeError(f"Volume {name} of claim {claim} does not exist.")
        volume = read_volume(stored)
        if far := [n.name for n in nodes if not (volume.reaches(n) and volume.in_zone_of(n))]:
            raise VolumeError(f"Volume {name} of claim {claim} is out of reach of {far[0]}.", far)
