"""Integer amounts of resources, and Kubernetes' arithmetic for what a pod requests."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from muster.values.base import Json
from muster.values.quantity import parse_quantity

Amounts = dict[str, int]
"""By resource name. `cpu` and `muster.sh/gpu` are in thousandths, the rest in whole units."""

GPU = "muster.sh/gpu"
GPU_MEMORY = "muster.sh/gpu-memory"
PLUGIN_GPU = "nvidia.com/gpu"

_MILLI = {"cpu", "limits.cpu", GPU}
_BINARY = (("Ei", 60), ("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10))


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
    if resource in _MILLI:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and any(word in resource for word in ("memory", "storage", "hugepages")):
        for suffix, bits in _BINARY:
            if amount % (1 << bits) == 0:
                return f"{amount >> bits}{suffix}"
    return str(amount)


def format_amounts(amounts: Mapping[str, float]) -> dict[str, str]:
    return {name: format_amount(name, int(amounts[name])) for name in sorted(amounts)}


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
    statuses = (pod.get("status") or {}).get("containerStatuses") or ()
    # During an in-place resize a container holds the larger of its old and new sizes.
    held = {status.get("name"): status.get("allocatedResources") for status in statuses}

    def requests_of(container: Json) -> Amounts:
        resources = container.get("resources") or {}
        own = parse_amounts(resources.get("limits")) | parse_amounts(resources.get("requests"))
        return _larger(own, parse_amounts(held.get(container.get("name"))))

    amounts = _over_lifetime(
        [requests_of(container) for container in spec.get("containers") or ()],
        [(requests_of(init), _is_sidecar(init)) for init in spec.get("initContainers") or ()],
    )
    whole = spec.get("resources") or {}
    amounts = parse_amounts(whole.get("limits")) | amounts | parse_amounts(whole.get("requests"))
    amounts = total([amounts, parse_amounts(spec.get("overhead"))])
    return {name: amount for name, amount in amounts.items() if amount} | {"pods": 1}


def pod_limits(pod: Json) -> Amounts:
    """The pod's limits as a ResourceQuota counts them, named `limits.<resource>`."""
    spec = pod.get("spec") or {}

    def limits_of(holder: Json) -> Amounts:
        return parse_amounts((holder.get("resources") or {}).get("limits"))

    amounts = _over_lifetime(
        [limits_of(container) for container in spec.get("containers") or ()],
        [(limits_of(init), _is_sidecar(init)) for init in spec.get("initContainers") or ()],
    ) | limits_of(spec)
    overhead = parse_amounts(spec.get("overhead"))
    return {
        f"limits.{name}": amounts[name] + overhead.get(name, 0)
        for name in ("cpu", "memory", "ephemeral-storage")
        if amounts.get(name)
    }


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
