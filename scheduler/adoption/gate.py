"""Decides whether a PodGroup that has no pods yet may move to Inqueue.

This is no scheduling pass. It asks only whether the group's pods could all be created, so it
counts a quota's `status.used` as Kubernetes does, and leaves out quotas that have scopes.
"""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction

from muster.values.base import Json
from muster.values.quantity import parse_quantity
from scheduler.kube import kinds
from scheduler.kube.kinds import Kind
from scheduler.protocol import StopOrder

_Objects = Mapping[Kind, Mapping[str, Json]]


def group_phase(group: Json) -> str:
    return (group.get("status") or {}).get("phase") or "Pending"


def inqueue_obstacle(
    group: Json, queue: str, objects: _Objects, other_groups: Iterable[Json]
) -> StopOrder | None:
    """The capability or quota that the group is too big for. `objects` are by kind and key."""
    namespace, needs = group["metadata"]["namespace"], _needs(group)
    for name, capability in _capabilities(namespace, queue, objects):
        for resource, limit in capability.items():
            if needs.get(resource, 0) > parse_quantity(limit):
                cause = f"queue {name} has a capability of {limit}"
                return _too_big("QueueCapabilityExceeded", group, resource, cause)
    promised = [
        _needs(other)
        for other in other_groups
        if other["metadata"]["namespace"] == namespace and group_phase(other) == "Inqueue"
    ]
    for key, quota in objects[kinds.RESOURCE_QUOTA].items():
        spec = quota.get("spec") or {}
        if not key.startswith(f"{namespace}/") or spec.get("scopes") or spec.get("scopeSelector"):
            continue
        for item, hard in (spec.get("hard") or {}).items():
            used = (quota.get("status", {}).get("used") or {}).get(item, 0)
            resource = _resource(item)
            total = sum(each.get(resource, 0) for each in (needs, *promised))
            if resource in needs and parse_quantity(used) + total > parse_quantity(hard):
                cause = f"ResourceQuota {key} allows {hard}, of which {used} is in use"
                if total > needs[resource]:
                    cause += " and more is promised to PodGroups ahead of it"
                return _too_big("QuotaExceeded", group, resource, cause)
    return None


def _capabilities(namespace: str, queue: str, objects: _Objects) -> Iterator[tuple[str, Json]]:
    """Of the queue and its ancestors. A namespace's own queue of that name has none."""
    if f"{namespace}/{queue}" in objects[kinds.NAMESPACE_QUEUE]:
        return
    met = set()
    while queue not in met and (found := objects[kinds.QUEUE].get(f"/{queue}")):
        met.add(queue)
        spec = found.get("spec") or {}
        yield queue, spec.get("capability") or {}
        queue = spec.get("parent", "")


def _resource(item: str) -> str:
    return item.removeprefix("requests.").removeprefix("count/")


def _asked(group: Json) -> Json:
    spec = group.get("spec") or {}
    amounts = {"pods": spec.get("minMember") or 1} | (spec.get("minResources") or {})
    return {_resource(item): amount for item, amount in amounts.items()}


def _needs(group: Json) -> dict[str, Fraction]:
    return {resource: parse_quantity(amount) for resource, amount in _asked(group).items()}


def _too_big(reason: str, group: Json, resource: str, cause: str) -> StopOrder:
    return StopOrder(
        reason=reason, message=f"It needs {_asked(group)[resource]} {resource}; {cause}."
    )
