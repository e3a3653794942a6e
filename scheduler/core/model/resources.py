"""Integer amounts of resources, and Kubernetes' arithmetic for what a pod requests."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from muster.values.base import Json
from muster.values.quantity import parse_quantity

Amounts = dict[str, int]
"""By resource name. `cpu` and `muster.sh/gpu` are in thousandths, the rest in whole units."""

GPU = "muster.sh/gpu"
GPU_MEMORY = "muster.sh/gpu-memory"
PLUGIN_GPU = "nvidia.com/gpu"
DEVICE_CLASS = "deviceclass/"
"""Before a DeviceClass's name, it counts the devices that claims take. Volcano names them so."""
CLAIMED_GPU = f"{DEVICE_CLASS}gpu.nvidia.com"
ANY_GPU = "any gpu"
"""In accounts and limits only: those three kinds of GPU together, in thousandths."""
JOBS = "running jobs"
"""In accounts and limits only: a count of jobs."""
STATUS_LISTS = ("containerStatuses", "initContainerStatuses")

_MILLI = {"cpu", "limits.cpu", GPU}
_BINARY = (("Ei", 60), ("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10))


class PodSize(NamedTuple):
    """The amounts of a pod that a resize in place can change."""

    cpu: int = 0
    memory: int = 0
    cpu_limit: int = 0
    memory_limit: int = 0


@lru_cache(maxsize=4096)
def parse_amount(resource: str, quantity: str | float) -> int:
    """Round up, as Kubernetes does."""
    value = parse_quantity(quantity)
    if value < 0:
        raise ValueError(f"{resource} is negative: {quantity}")
    return math.ceil(value * 1000 if resource in _MILLI else value)


def parse_amounts(quantities: Json | None) -> Amounts:
    return {name: parse_amount(name, value) for name, value in (quantities or {}).items()}


def format_amount(resource: str, amount: int) -> str:
    """The amount as a Kubernetes quantity, exactly."""
    if resource in _MILLI or resource == ANY_GPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and any(word in resource for word in ("memory", "storage", "hugepages")):
        for suffix, bits in _BINARY:
            if amount % (1 << bits) == 0:
                return f"{amount >> bits}{suffix}"
    return str(amount)


def resource_name(resource: str) -> str:
    """The name by which users know the resource."""
    return PLUGIN_GPU if resource == ANY_GPU else resource


def format_amounts(amounts: Mapping[str, float]) -> dict[str, str]:
    names = sorted(amounts.keys() - ({PLUGIN_GPU} if ANY_GPU in amounts else set()))
    return {resource_name(name): format_amount(name, int(amounts[name])) for name in names}


def with_any_gpu(amounts: Amounts) -> Amounts:
    """The amounts as accounts keep them."""
    if GPU not in amounts and PLUGIN_GPU not in amounts and CLAIMED_GPU not in amounts:
        return amounts
    whole = amounts.get(PLUGIN_GPU, 0) + amounts.get(CLAIMED_GPU, 0)
    return amounts | {ANY_GPU: amounts.get(GPU, 0) + 1000 * whole}


def as_limit(amounts: Amounts) -> Amounts:
    """A limit on the device plugin's GPUs covers the other kinds too, unless it lists one."""
    if PLUGIN_GPU not in amounts or GPU in amounts or CLAIMED_GPU in amounts:
        return amounts
    others = {name: amount for name, amount in amounts.items() if name != PLUGIN_GPU}
    return others | {ANY_GPU: 1000 * amounts[PLUGIN_GPU]}


def parse_limit(quantities: Json | None) -> Amounts:
    """A queue's share or cap, which may be a part of a GPU."""
    limit = as_limit(parse_amounts(quantities))
    if quantities and ANY_GPU in limit:
        limit[ANY_GPU] = parse_amount(GPU, quantities[PLUGIN_GPU])
    return limit


def counted_as(resources: Iterable[str]) -> set[str]:
    """The names under which shares count these resources."""
    names = {name.removeprefix("limits.") for name in resources}
    if names & {GPU, GPU_MEMORY}:
        names |= {GPU, GPU_MEMORY, ANY_GPU}
    return names | {ANY_GPU} if PLUGIN_GPU in names or CLAIMED_GPU in names else names


def plus(base: Mapping[str, int], other: Mapping[str, int], times: int = 1) -> Amounts:
    """`base + times * other`, as a new mapping without zeros."""
    result = dict(base)
    for name, amount in other.items():
        if value := result.get(name, 0) + amount * times:
            result[name] = value
        else:
            result.pop(name, None)
    return result


def total(parts: Iterable[Mapping[str, int]]) -> Amounts:
    result: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = result.get(name, 0) + amount
    return result


def pod_requests(pod: Json) -> Amounts:
    """What a pod or pod template holds on its node, its one `pods` slot included."""
    spec = pod.get("spec") or {}
    amounts = _of_containers(pod, "requests")
    whole = spec.get("resources") or {}
    amounts = parse_amounts(whole.get("limits")) | amounts | parse_amounts(whole.get("requests"))
    amounts = total([amounts, parse_amounts(spec.get("overhead"))])
    return {name: amount for name, amount in amounts.items() if amount} | {"pods": 1}


def pod_limits(pod: Json) -> Amounts:
    """The pod's limits as a ResourceQuota counts them, named `limits.<resource>`."""
    spec = pod.get("spec") or {}
    whole = parse_amounts((spec.get("resources") or {}).get("limits"))
    amounts = _of_containers(pod, "limits") | whole
    overhead = parse_amounts(spec.get("overhead"))
    return {
        f"limits.{name}": amounts[name] + overhead.get(name, 0)
        for name in ("cpu", "memory", "ephemeral-storage")
        if amounts.get(name)
    }


def pod_size(pod: Json) -> PodSize:
    return size_in(pod_requests(pod) | pod_limits(pod))


def size_in(amounts: Mapping[str, int]) -> PodSize:
    names = "cpu", "memory", "limits.cpu", "limits.memory"
    return PodSize(*(amounts.get(name, 0) for name in names))


def _of_containers(pod: Json, kind: str) -> Amounts:
    """The `requests` or `limits` of the pod's containers, as kube-scheduler counts them.

    During a resize a container holds the larger of its old and new sizes. If the node could never
    give the new one, it holds the old.
    """
    spec, status = pod.get("spec") or {}, pod.get("status") or {}
    statuses = {each.get("name"): each for part in STATUS_LISTS for each in status.get(part) or ()}
    infeasible = bool(statuses) and _resize_is_infeasible(status)

    def size(container: Json) -> Amounts:
        resources = container.get("resources") or {}
        # A request that is left out is its limit.
        wanted = parse_amounts(resources.get("limits")) | parse_amounts(resources.get(kind))
        if (now := statuses.get(container.get("name"))) is None:
            return wanted
        held = parse_amounts((now.get("resources") or {}).get(kind))
        if kind == "requests":
            held = _larger(held, parse_amounts(now.get("allocatedResources")))
        return wanted | held if infeasible else _larger(wanted, held)

    return _over_lifetime(
        [size(container) for container in spec.get("containers") or ()],
        [(size(init), _is_sidecar(init)) for init in spec.get("initContainers") or ()],
    )


def _resize_is_infeasible(status: Json) -> bool:
    """Before Kubernetes 1.33, `resize` says so."""
    return status.get("resize") == "Infeasible" or any(
        (each.get("type"), each.get("reason")) == ("PodResizePending", "Infeasible")
        for each in status.get("conditions") or ()
    )


def _is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def _over_lifetime(containers: list[Amounts], inits: list[tuple[Amounts, bool]]) -> Amounts:
    """The peak: an init container runs beside the sidecars that started before it."""
    sidecars: Amounts = {}
    peak: Amounts = {}
    for amounts, is_sidecar in inits:
        if is_sidecar:
            sidecars = total([sidecars, amounts])
        else:
            peak = _larger(peak, total([sidecars, amounts]))
    return _larger(peak, total([sidecars, *containers]))


def _larger(first: Amounts, second: Amounts) -> Amounts:
    return first | {name: max(amount, first.get(name, 0)) for name, amount in second.items()}
