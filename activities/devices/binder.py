"""Allocates and reserves a gang's ResourceClaims before any of its pods is bound.

Kubernetes does not stop two claims from naming one device. So this writes only devices that no
other claim has, and then looks again: if kube-scheduler took one meanwhile, Muster gives way.
It looks only once the choices that kube-scheduler can be seen to be making have been stored.
Nothing needs undoing after a failure or a crash, since a claim is freed when its pod goes.
"""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from activities.context import Context
from activities.devices.allocation import allocation_for, nodes_reaching, only_node
from activities.devices.rivals import undecided_claims
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.core.model import claims
from scheduler.core.model.claims import ALLOCATED_FOR, FINALIZER, ClaimRef
from scheduler.core.model.plan import DeviceUse, Place
from scheduler.kube import kinds
from scheduler.kube.client import key_of, version_of
from scheduler.kube.errors import ApiError

DEVICE_PATIENCE_SECONDS = 60.0
"""For Kubernetes to create claims from their templates, and to free those of ended pods."""
_SETTLE_SECONDS = 0.25
"""For a choice that kube-scheduler made before it saw Muster's writes to be stored."""
_CATCH_UP_SECONDS = 2.0
_RIVAL_SECONDS = 20.0
"""The longest that another scheduler's undecided pods delay a start."""


class DeviceError(Exception):
    """The pods cannot have the devices that were chosen for them."""


@dataclass(slots=True)
class _Wanted:
    ref: ClaimRef
    uses: list[DeviceUse]
    node: str
    pods: list[Json] = field(default_factory=list)
    """Their metadata."""
    name: str | None = None
    """None until Kubernetes has made it from the template."""
    stored: Json | None = None
    done: bool = False


def has_claims(pod: Json) -> bool:
    return bool(pod["spec"].get("resourceClaims"))


class DeviceBinder:
    """Safe to run again, and beside other binders: every write is a compare-and-swap."""

    def __init__(
        self,
        context: Context,
        namespace: str,
        grant: str,
        placed: Iterable[tuple[Json, Place]],
        waited: float = 0.0,
    ) -> None:
        """`grant` is the value for `ALLOCATED_FOR`. Earlier binders have `waited` for it."""
        self._patient_until = time.monotonic() + _RIVAL_SECONDS - waited
        self._undecided: set[str] | None = None
        self._kube, self._view = context.kube, context.view
        self._namespace, self._grant = namespace, grant
        wanted: dict[tuple[str, str], _Wanted] = {}
        for pod, place in placed:
            for ref in claims.read_claim_refs(namespace, pod["spec"]):
                uses = [use for use in place.devices if use.claim == ref.holder]
                owner = "" if ref.shared else pod["metadata"]["uid"]
                each = wanted.setdefault((owner, ref.holder), _Wanted(ref, uses, place.node))
                each.pods.append(pod["metadata"])
                each.name = ref.key.partition("/")[2] if ref.shared else None
        self._wanted = list(wanted.values())
        self._written = 0
        """The version of the last write."""

    async def advance(self) -> str | None:
        """Do what can be done now. Returns what is still in the way. Raises `DeviceError`."""
        if not self._wanted:
            return None
        pending = [each for each in self._wanted if not each.done]
        # No claim is written until all can be.
        obstacle = _first(await map_concurrently(self._read, pending)) or self._rival()
        obstacle = obstacle or _first(await map_concurrently(self._write, pending))
        if obstacle:
            return obstacle
        if any(each.uses for each in pending):
            await asyncio.sleep(_SETTLE_SECONDS)
        if not await self._view.watches[kinds.RESOURCE_CLAIM].reach(
            self._written, _CATCH_UP_SECONDS
        ):
            return "this replica's view of ResourceClaims is behind"
        return self._rival() or self._possible_rival()

    def _possible_rival(self) -> str | None:
        """A choice that is begun after the first look is made with Muster's claims in sight."""
        nodes = {each.node for each in self._wanted if each.uses}
        if not nodes or time.monotonic() > self._patient_until:
            return None
        undecided = undecided_claims(self._view, nodes)
        self._undecided = undecided if self._undecided is None else self._undecided & undecided
        return "another scheduler is choosing devices" if self._undecided else None

    async def _read(self, wanted: _Wanted) -> str | None:
        pod, ref = wanted.pods[0], wanted.ref
        if wanted.name is None:
            fresh = await self._kube.get(kinds.POD, self._namespace, pod["name"]) or {}
            made = (fresh.get("status") or {}).get("resourceClaimStatuses") or ()
            wanted.name = next(
                (m.get("resourceClaimName") for m in made if m["name"] == ref.name), None
            )
        claim = wanted.name and await self._kube.get(
            kinds.RESOURCE_CLAIM, self._namespace, wanted.name
        )
        if not claim:
            return f"pod {pod['name']} has no claim from {ref.title}; a quota may forbid it"
        wanted.stored, title = claim, f"ResourceClaim {wanted.name}"
        if claim["metadata"].get("deletionTimestamp"):
            raise DeviceError(f"{title} is being deleted.")
        if unsupported := claims.read_claim_spec(claim).unsupported:
            raise DeviceError(f"{title} has {unsupported}, which Muster does not support.")
        if not ref.shared:
            self._check_origin(claim, wanted)
        if not _is_allocated(claim) or set(claims.allocated_devices(claim)) == _devices(wanted):
            return None
        if claims.allocated_by_muster(claim):
            return f"{title} still has the devices of an earlier pod"
        raise DeviceError(f"{title} was given other devices meanwhile.")

    def _check_origin(self, claim: Json, wanted: _Wanted) -> None:
        """The devices were chosen for the template, so the claim must be this pod's copy of it."""
        pod, owners = wanted.pods[0], claim["metadata"].get("ownerReferences") or ()
        if pod["uid"] not in (owner["uid"] for owner in owners):
            raise DeviceError(f"ResourceClaim {wanted.name} does not belong to pod {pod['name']}.")
        template = self._view.objects[kinds.CLAIM_TEMPLATE].get(wanted.ref.key)
        if template is None or claims.read_claim_spec(template) != claims.read_claim_spec(claim):
            raise DeviceError(f"{wanted.ref.title} has changed since pod {pod['name']} was made.")

    def _rival(self) -> str | None:
        """Muster's own earlier claims are about to be freed. Anyone else's are not."""
        ours = {
            (use.pool, use.device): f"{self._namespace}/{each.name}"
            for each in self._wanted
            for use in each.uses
        }
        lingering = None
        for claim in self._view.objects[kinds.RESOURCE_CLAIM].values():
            for _, pool, device in claims.allocated_devices(claim):
                if (key := ours.get((pool, device))) and key != key_of(claim):
                    if not claims.allocated_by_muster(claim):
                        raise DeviceError(f"Another scheduler took device {pool}/{device} first.")
                    lingering = f"an earlier pod's claim still has device {pool}/{device}"
        return lingering

    async def _write(self, wanted: _Wanted) -> str | None:
        assert wanted.stored
        try:
            claim = await self._reserve(await self._mark(wanted.stored), wanted)
        except ApiError as error:
            if error.code in (404, 409):
                return f"ResourceClaim {wanted.name} keeps changing"
            if error.transient:
                raise
            raise DeviceError(f"Allocating ResourceClaim {wanted.name} failed: {error}") from error
        wanted.done, self._written = True, max(self._written, version_of(claim))
        return None

    async def _mark(self, claim: Json) -> Json:
        """The finalizer comes first, or a crash could leave devices that nothing frees."""
        metadata = claim["metadata"]
        finalizers = list(dict.fromkeys([*metadata.get("finalizers", ()), FINALIZER]))
        mark = metadata.get("annotations", {}).get(ALLOCATED_FOR)
        if _is_allocated(claim) and mark is None:
            return claim  # Another scheduler allocated it, and these pods only join in.
        if (mark, metadata.get("finalizers")) == (self._grant, finalizers):
            return claim
        change = {"finalizers": finalizers, "annotations": {ALLOCATED_FOR: self._grant}}
        return await self._patch(claim, change)

    async def _reserve(self, claim: Json, wanted: _Wanted) -> Json:
        consumers = claims.consumers_of(claim)
        known = {each["uid"] for each in consumers}
        new = [
            {"resource": "pods", "name": pod["name"], "uid": pod["uid"]}
            for pod in wanted.pods
            if pod["uid"] not in known
        ]
        status: Json = {"reservedFor": consumers + new}
        if not _is_allocated(claim):
            status["allocation"] = self._allocation_for(claim, wanted)
        return await self._patch(claim, {}, status) if new else claim

    def _allocation_for(self, claim: Json, wanted: _Wanted) -> Json:
        objects, selector = self._view.objects, only_node(wanted.node) if wanted.uses else None
        if wanted.ref.shared:
            slices = objects[kinds.RESOURCE_SLICE].values()
            selector = nodes_reaching(wanted.uses, slices, wanted.node)
        classes = {key[1:]: each for key, each in objects[kinds.DEVICE_CLASS].items()}
        for name in {use.device_class for use in wanted.uses} - classes.keys():
            raise DeviceError(f"DeviceClass {name} does not exist.")
        return allocation_for(claim, wanted.uses, classes, selector)

    async def _patch(self, claim: Json, metadata: Json, status: Json | None = None) -> Json:
        version = {"resourceVersion": claim["metadata"]["resourceVersion"]}
        change = {"metadata": metadata | version} | ({"status": status} if status else {})
        name, sub = claim["metadata"]["name"], "status" if status else ""
        return await self._kube.patch(kinds.RESOURCE_CLAIM, self._namespace, name, change, sub)


def grant_mark(job: str, since: float | None) -> str:
    return f"{job}/{since}"


def not_allocated(obstacle: str, seconds: float) -> str:
    return f"Its devices were not allocated within {seconds:.0f} seconds: {obstacle}."


def _is_allocated(claim: Json) -> bool:
    return "allocation" in (claim.get("status") or {})


def _devices(wanted: _Wanted) -> set[tuple[str, str, str]]:
    return {(use.request, use.pool, use.device) for use in wanted.uses}


def _first(obstacles: Iterable[str | None]) -> str | None:
    return next(filter(None, obstacles), None)
