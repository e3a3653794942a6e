"""Moves a PodGroup that has no pods yet to Inqueue, which is what its operator waits for."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

from activities.context import Context
from activities.pods.adopted import unchanged
from activities.validation.adopted_spec import AdoptedSpecReader
from muster.values.base import Json
from muster.values.quantity import parse_quantity
from scheduler.adoption.spec import marks
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.live.view import Observer
from scheduler.protocol import StopOrder
from scheduler.records.record import FORMAT

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.2
_RECHECK_SECONDS = 15.0
_RULE_KINDS = ("Queue", "PriorityClass", "ResourceQuota", "Namespace")


class GroupGate(Observer):
    """Inqueue promises no room, only that the pods can be created and then wait as a gang."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._view = context.view
        self._spec_reader = AdoptedSpecReader(context)
        self._changed = asyncio.Event()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            if not self._context.store.volcano_installed:
                groups = self._view.other_groups.items()
                pending = [(g["metadata"]["creationTimestamp"], k) for k, g in groups if _waits(g)]
                for _, key in sorted(pending):
                    await self._try_to_admit(key)
            with suppress(TimeoutError):  # The tenancy policy changes without an event.
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._changed.wait()
            await asyncio.sleep(_GATHER_SECONDS)

    def group_changed(self, key: str) -> None:
        self._changed.set()

    def object_changed(self, obj: Json, deleted: bool) -> None:
        if obj["kind"] in _RULE_KINDS:
            self._changed.set()

    async def _try_to_admit(self, key: str) -> None:
        group, (namespace, name) = self._view.other_groups.get(key), key.split("/")
        if not (group and _waits(group) and self._context.tenancy.manages(namespace)):
            return
        try:
            spec = await self._spec_reader.read(key, group)
            obstacle = spec.refusal or self._beyond_limits(group, spec.job.queue or "default")
            status: Json = {"phase": "Inqueue", "conditions": None}
            if obstacle:
                condition = {"type": "Unschedulable", "status": "True", **obstacle.to_json()}
                status = {"phase": "Pending", "conditions": [condition]}
            if not status.items() <= (group.get("status") or {}).items():
                change = {"metadata": unchanged(group), "status": status}
                stored = await self._context.kube.patch(kinds.POD_GROUP, namespace, name, change)
                self._view.watches[kinds.POD_GROUP].offer(stored)
        except ApiError as error:
            log.debug("cannot admit PodGroup %s yet: %s", key, error)
            if error.transient:
                self._changed.set()
        except Exception:
            log.exception("cannot read PodGroup %s", key)

    def _beyond_limits(self, group: Json, queue: str) -> StopOrder | None:
        namespace, needs = group["metadata"]["namespace"], _needs(group)
        for name, capability in self._capabilities(namespace, queue):
            for resource, limit in capability.items():
                if needs.get(resource, 0) > parse_quantity(limit):
                    cause = f"queue {name} has a capability of {limit}"
                    return _too_big("QueueCapabilityExceeded", group, resource, cause)
        promised = [
            _needs(other)
            for other in self._view.other_groups.values()
            if other["metadata"]["namespace"] == namespace and _phase(other) == "Inqueue"
        ]
        for key, quota in self._view.objects[kinds.RESOURCE_QUOTA].items():
            spec = quota.get("spec") or {}
            if (
                not key.startswith(f"{namespace}/")
                or spec.get("scopes")
                or spec.get("scopeSelector")
            ):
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

    def _capabilities(self, namespace: str, queue: str) -> Iterator[tuple[str, Json]]:
        if f"{namespace}/{queue}" in self._view.objects[kinds.NAMESPACE_QUEUE]:
            return
        met = set()
        while queue not in met and (found := self._view.objects[kinds.QUEUE].get(f"/{queue}")):
            met.add(queue)
            spec = found.get("spec") or {}
            yield queue, spec.get("capability") or {}
            queue = spec.get("parent", "")


def _phase(group: Json) -> str:
    return (group.get("status") or {}).get("phase") or "Pending"


def _waits(group: Json) -> bool:
    return _phase(group) == "Pending" and FORMAT not in marks(group)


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
