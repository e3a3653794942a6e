"""The `status.allocation` of a ResourceClaim, as kube-scheduler would write it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from muster.values.base import Json
from scheduler.core.model.claims import applies_to
from scheduler.core.model.plan import DeviceUse


def allocation_for(
    claim: Json, uses: Sequence[DeviceUse], classes: Mapping[str, Json], selector: Json | None
) -> Json:
    """`classes` has the DeviceClasses by name. Drivers read their settings from the result."""
    results = []
    for use in uses:
        driver, _, pool = use.pool.partition("/")
        results.append(
            {"request": use.request, "driver": driver, "pool": pool, "device": use.device}
        )
    chosen = {use.request: use.device_class for use in uses}
    config = [
        each | {"source": "FromClass", "requests": [r for r in chosen if chosen[r] == name]}
        for name in dict.fromkeys(chosen.values())
        for each in (classes[name].get("spec") or {}).get("config") or ()
    ]
    config += [
        each | {"source": "FromClaim"}
        for each in (claim["spec"].get("devices") or {}).get("config") or ()
        if not each.get("requests") or any(applies_to(each["requests"], r) for r in chosen)
    ]
    allocation: Json = {"devices": {"results": results, "config": config}}
    return allocation | ({"nodeSelector": selector} if selector else {})


def only_node(node: str) -> Json:
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    return {"nodeSelectorTerms": [{"matchFields": [field]}]}


def nodes_reaching(uses: Sequence[DeviceUse], slices: Iterable[Json], node: str) -> Json | None:
    """A selector of the nodes that reach all the devices, as `node` does. None is every node."""
    term: Json = {}
    for where in _locations(uses, slices):
        if where.get("nodeName"):
            return only_node(node)
        # Kubernetes allows a slice one term only.
        for each in (where.get("nodeSelector") or {}).get("nodeSelectorTerms") or ():
            for part, rules in each.items():
                term[part] = term.get(part, []) + [r for r in rules if r not in term.get(part, ())]
    return {"nodeSelectorTerms": [term]} if term else None


def _locations(uses: Sequence[DeviceUse], slices: Iterable[Json]) -> Iterator[Json]:
    wanted = {(use.pool, use.device) for use in uses}
    for spec in (each["spec"] for each in slices):
        pool = f"{spec['driver']}/{spec['pool']['name']}"
        for device in spec.get("devices") or ():
            if (pool, device["name"]) in wanted:
                yield device if spec.get("perDeviceNodeSelection") else spec
