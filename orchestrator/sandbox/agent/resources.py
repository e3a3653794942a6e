"""What a pod asks of its node, counted as a kubelet counts it."""

import math
from collections import Counter
from collections.abc import Mapping

from muster.values.quantity import parse_quantity
from orchestrator.sandbox.agent.objects import Json, is_sidecar


def amounts(quantities: Mapping[str, str] | None) -> Counter[str]:
    """CPU in thousandths, and all else in whole units."""
    return Counter(
        {
            name: math.ceil(parse_quantity(text) * (1000 if name == "cpu" else 1))
            for name, text in (quantities or {}).items()
        }
    )


def pod_requests(spec: Json) -> Counter[str]:
    # The API server has already copied limits to the requests that were left out.
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", []):
        peak |= running + _requests(container)
        if is_sidecar(container):
            running += _requests(container)
    total = peak | sum(map(_requests, spec["containers"]), running)
    for name, amount in _requests(spec).items():
        total[name] = amount
    return Counter(pods=1) + total + amounts(spec.get("overhead"))


def shortage(
    requests: Counter[str], used: Counter[str], allocatable: Counter[str]
) -> tuple[str, str] | None:
    """The reason and message with which a kubelet rejects a pod that does not fit."""
    for name, amount in requests.items():
        if used[name] + amount > allocatable[name]:
            return (
                f"OutOf{name}",
                f"Pod was rejected: Node didn't have enough resource: {name}, "
                f"requested: {amount}, used: {used[name]}, capacity: {allocatable[name]}",
            )
    return None


def _requests(holder: Json) -> Counter[str]:
    return amounts(holder.get("resources", {}).get("requests"))
