"""Dynamic resource claims, as values: what a pod asks for, and what Muster cannot allocate."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import orjson

from muster.values.base import Json
from scheduler.core.model.plan import DeviceUse
from scheduler.core.model.quotas import CLAIMS, DEVICES
from scheduler.core.model.resources import DEVICE_CLASS, Amounts, total, with_any_gpu

ASSIGNED_DEVICES = "muster.sh/assigned-devices"
"""On a pod, so that its devices stay charged for as long as it lives."""
ALLOCATED_FOR = "muster.sh/allocated-for"
"""On a ResourceClaim that Muster has allocated: `<job>/<start of the grant>`."""
FINALIZER = "resource.kubernetes.io/delete-protection"
"""With it, Kubernetes frees a claim's devices once its last pod has ended."""
MOST_CONSUMERS = 256
"""Pods for which Kubernetes lets one claim be reserved."""
_MOST_DEVICES = 32
"""That the status of one claim can list."""

_REQUEST_FIELDS = {"name", "deviceClassName", "selectors", "count", "allocationMode"}


class ClaimRef(NamedTuple):
    """An entry of a pod's `resourceClaims`."""

    name: str
    key: str
    """The `namespace/name` of the claim or of the template."""
    shared: bool
    """It names a claim, which all its pods share, and not a template."""

    @property
    def holder(self) -> str:
        """As `DeviceUse.claim`."""
        return self.key if self.shared else self.name

    @property
    def title(self) -> str:
        return f"ResourceClaim{'' if self.shared else 'Template'} {self.key}"


class Alternative(NamedTuple):
    """One way to meet a request: so many devices of a class."""

    name: str
    """`request`, or `request/subrequest` under `firstAvailable`."""
    device_class: str
    amount: int
    selectors: tuple[str, ...]
    also: tuple[str, ...] = ()
    """The other classes that select some of this class's devices, and would count them too."""


class MatchAttribute(NamedTuple):
    """The devices of these requests, or with none of all, must agree on an attribute."""

    attribute: str
    requests: tuple[str, ...]

    def covers(self, alternative: Alternative) -> bool:
        return applies_to(self.requests, alternative.name)


class ClaimSpec(NamedTuple):
    """A claim's requests, each with its alternatives in order of preference."""

    requests: tuple[tuple[Alternative, ...], ...] = ()
    constraints: tuple[MatchAttribute, ...] = ()
    unsupported: str | None = None
    """The first field that Muster cannot honour."""

    @property
    def quota_use(self) -> Amounts:
        return _quota_use([(a.device_class, a.amount) for a in each] for each in self.requests)


@dataclass(frozen=True)
class DeviceNeed:
    """A pod's claims. The cache fills in what they ask for, from the objects that they name."""

    refs: tuple[ClaimRef, ...]
    specs: tuple[ClaimSpec, ...] = ()
    """One for each of `refs`, with the classes' selectors added."""
    fault: str | None = None
    """Why no node will do."""
    remote: bool = False
    """It may get devices that several nodes reach."""

    @cached_property
    def shared(self) -> bool:
        """Whether a pod on one node can change what a pod on another gets."""
        return self.remote or any(ref.shared for ref in self.refs)

    @cached_property
    def least(self) -> Amounts:
        """What each pod takes of its own node, whichever alternatives it gets."""
        amounts = Counter[str]()
        for ref, request in () if self.remote else self._requests():
            if not ref.shared and len({each.device_class for each in request}) == 1:
                amounts[resource_of(request[0].device_class)] += min(a.amount for a in request)
        return dict(amounts)

    @cached_property
    def most(self) -> Amounts:
        """The most that one pod could take of each class."""
        amounts = Counter[str]()
        for _, request in self._requests():
            largest = Counter[str]()
            for each in request:
                classes = map(resource_of, (each.device_class, *each.also))
                largest |= Counter(dict.fromkeys(classes, each.amount))
            amounts += largest
        return dict(amounts)

    @cached_property
    def quota_use(self) -> Amounts:
        """What each pod adds to a ResourceQuota. A shared claim was counted when it was made."""
        pairs = zip(self.refs, self.specs, strict=False)
        return total(spec.quota_use for ref, spec in pairs if not ref.shared)

    @cached_property
    def uncertain(self) -> frozenset[str]:
        """The resources of which only a pod's place tells how much it takes."""
        least, most = with_any_gpu(self.least), with_any_gpu(self.most)
        return frozenset(name for name in most if most[name] != least.get(name))

    @cached_property
    def has_alternatives(self) -> bool:
        return any(len(request) > 1 for _, request in self._requests())

    def _requests(self) -> Iterator[tuple[ClaimRef, tuple[Alternative, ...]]]:
        for ref, spec in zip(self.refs, self.specs, strict=False):
            yield from ((ref, request) for request in spec.requests)

    @cached_property
    def _hash(self) -> int:
        return hash((self.refs, self.specs))

    def __hash__(self) -> int:
        return self._hash


def resource_of(device_class: str) -> str:
    return DEVICE_CLASS + device_class


def applies_to(names: Iterable[str], request: str) -> bool:
    """Whether a list of requests, as constraints and configurations have, covers this one."""
    listed = set(names)
    return not listed or request in listed or request.partition("/")[0] in listed


def read_claim_refs(namespace: str, spec: Json) -> tuple[ClaimRef, ...]:
    refs: dict[str, ClaimRef] = {}
    for entry in spec.get("resourceClaims") or ():
        claim, template = entry.get("resourceClaimName"), entry.get("resourceClaimTemplateName")
        if bool(claim) == bool(template):
            raise ValueError(
                f"resourceClaims[{entry['name']}] needs either resourceClaimName "
                "or resourceClaimTemplateName"
            )
        ref = ClaimRef(entry["name"], f"{namespace}/{claim or template}", bool(claim))
        refs.setdefault(ref.holder, ref)
    return tuple(refs.values())


def claim_spec_in(obj: Json) -> Json:
    """Of a ResourceClaim or a ResourceClaimTemplate."""
    spec: Json = obj.get("spec") or {}
    return (spec.get("spec") or {}) if obj["kind"] == "ResourceClaimTemplate" else spec


def read_claim_spec(obj: Json) -> ClaimSpec:
    devices = claim_spec_in(obj).get("devices") or {}
    if unsupported := next(_unsupported(devices), None):
        return ClaimSpec(unsupported=unsupported)
    requests = tuple(
        tuple(
            Alternative(
                name, each["deviceClassName"], int(each.get("count") or 1), read_selectors(each)
            )
            for name, each in _alternatives(request)
        )
        for request in devices.get("requests") or ()
    )
    if not all(request and min(each.amount for each in request) > 0 for request in requests):
        raise ValueError("each request needs `exactly` or `firstAvailable`, with a count from 1")
    if sum(max(each.amount for each in request) for request in requests) > _MOST_DEVICES:
        return ClaimSpec(unsupported=f"a count of over {_MOST_DEVICES} in all")
    constraints = tuple(
        MatchAttribute(each["matchAttribute"], tuple(each.get("requests") or ()))
        for each in devices.get("constraints") or ()
    )
    return ClaimSpec(requests, constraints)


def quota_use_of(claim: Json) -> Amounts:
    """Of any ResourceClaim, also one that Muster would not allocate."""
    return _quota_use(
        [
            (each["deviceClassName"], _MOST_DEVICES if _wants_all(each) else each.get("count") or 1)
            for _, each in _alternatives(request)
        ]
        for request in _requests_of(claim)
    )


def wants_admin_access(obj: Json) -> bool:
    return any(each.get("adminAccess") for r in _requests_of(obj) for _, each in _alternatives(r))


def _requests_of(obj: Json) -> list[Json]:
    return (claim_spec_in(obj).get("devices") or {}).get("requests") or []


def _wants_all(request: Json) -> bool:
    return request.get("allocationMode") == "All"


def _quota_use(requests: Iterable[list[tuple[str, int]]]) -> Amounts:
    """As Kubernetes counts: of each request, the largest alternative of every class."""
    amounts = Counter({CLAIMS: 1})
    for request in requests:
        amounts.update({name + DEVICES: int(amount) for name, amount in sorted(request)})
    return dict(amounts)


def read_selectors(holder: Json) -> tuple[str, ...]:
    return tuple(str(each["cel"]["expression"]) for each in holder.get("selectors") or ())


def allocated_devices(claim: Json) -> list[tuple[str, str, str]]:
    """The request, `driver/pool` and name of each device that the claim keeps from others."""
    allocation = (claim.get("status") or {}).get("allocation") or {}
    return [
        (result["request"], f"{result['driver']}/{result['pool']}", result["device"])
        for result in (allocation.get("devices") or {}).get("results") or ()
        if not result.get("adminAccess")
    ]


def consumers_of(claim: Json) -> list[Json]:
    return list((claim.get("status") or {}).get("reservedFor") or ())


def allocated_by_muster(claim: Json) -> bool:
    """Whether Muster allocated it, and Kubernetes will free it when its pods have ended."""
    metadata, consumers = claim["metadata"], consumers_of(claim)
    return (
        ALLOCATED_FOR in (metadata.get("annotations") or ())
        and FINALIZER in (metadata.get("finalizers") or ())
        and bool(consumers)
        and all(each.get("resource") == "pods" for each in consumers)
    )


def format_uses(uses: Iterable[DeviceUse]) -> str:
    return orjson.dumps([list(use) for use in uses]).decode()


def read_uses(annotations: Json) -> tuple[DeviceUse, ...]:
    """Anyone may annotate a pod, so what cannot be read counts as nothing."""
    try:
        return tuple(map(DeviceUse.of, orjson.loads(annotations[ASSIGNED_DEVICES])))
    except (KeyError, TypeError, ValueError):
        return ()


def _alternatives(request: Json) -> Iterator[tuple[str, Json]]:
    if request.get("exactly"):
        yield request["name"], request["exactly"]
    for each in request.get("firstAvailable") or ():
        yield f"{request['name']}/{each['name']}", each


def _unsupported(devices: Json) -> Iterator[str]:
    """Fields that a later Kubernetes adds are refused too, since they may restrict the choice."""

    def beyond(holder: Json, *known: str) -> list[str]:
        return [field for field, value in holder.items() if value and field not in known]

    yield from beyond(devices, "requests", "constraints", "config")
    for request in devices.get("requests") or ():
        for field in beyond(request, "name", "exactly", "firstAvailable"):
            yield f"{field} directly in request {request['name']}"
        for name, each in _alternatives(request):
            yield from (f"{field} in request {name}" for field in beyond(each, *_REQUEST_FIELDS))
            if (mode := each.get("allocationMode") or "ExactCount") != "ExactCount":
                yield f"allocationMode: {mode} in request {name}"
    for constraint in devices.get("constraints") or ():
        yield from (f"a {f} constraint" for f in beyond(constraint, "requests", "matchAttribute"))
