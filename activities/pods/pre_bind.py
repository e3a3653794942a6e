"""What created pods wait for before any is bound: their scheduling gates, volumes and devices."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from temporalio import activity

from activities.context import Context
from activities.devices.binder import (
    DEVICE_PATIENCE_SECONDS,
    DeviceBinder,
    DeviceError,
    grant_mark,
    has_claims,
    not_allocated,
)
from activities.payloads import Setback
from activities.volumes.binder import (
    BIND_PATIENCE_SECONDS,
    VolumeBinder,
    VolumeError,
    claims_of,
    not_bound,
)
from muster.values.base import Json
from scheduler.concurrency import map_concurrently
from scheduler.core.model.node import read_node
from scheduler.core.model.node_affinity import read_constraints
from scheduler.core.model.plan import Place
from scheduler.kube import kinds
from scheduler.records.record import JobRecord

_LOCAL_PATIENCE = 30.0
"""A local activity has a minute in all, and its workflow answers nothing meanwhile."""
_LONGEST_PAUSE = 2.0


def needs_pre_bind(pod: Json) -> bool:
    return bool(pod["spec"].get("schedulingGates")) or any(claims_of(pod)) or has_claims(pod)


class PreBind:
    """Waits until a gang's scheduling gates are lifted, and its claims are bound or allocated."""

    def __init__(self, context: Context, record: JobRecord, withdrawn: Callable[[], bool]) -> None:
        self._context, self._namespace, self._withdrawn = context, record.namespace, withdrawn
        self._grant = grant_mark(record.key, record.allocation.started_at)
        unhurried = activity.in_activity() and not activity.info().is_local
        self._patience = BIND_PATIENCE_SECONDS if unhurried else _LOCAL_PATIENCE
        self._deadline = asyncio.get_running_loop().time() + self._patience

    async def obtain(self, placed: Sequence[tuple[Json, Place]]) -> Setback | None:
        known, pods = self._context.view.objects[kinds.NODE], []
        for pod, place in placed:
            if (node := known.get(f"/{place.node}")) is None:
                return Setback(reason="NodeUnsuitable", message=f"Node {place.node} is gone")
            pods.append((pod, node))
        return await self._gates(pods) or await self._volumes(pods) or await self._devices(placed)

    async def _gates(self, pods: Sequence[tuple[Json, Json]]) -> Setback | None:
        gated = [(pod, node) for pod, node in pods if pod["spec"].get("schedulingGates")]
        lifted: list[tuple[Json, Json]] = []

        async def first_gate() -> str | None:
            fresh = await map_concurrently(self._reread, gated)
            gated[:] = [each for each in fresh if each[0]["spec"].get("schedulingGates")]
            lifted.extend(each for each in fresh if not each[0]["spec"].get("schedulingGates"))
            return gated[0][0]["spec"]["schedulingGates"][0]["name"] if gated else None

        if gated and (gate := await self._until_none(first_gate)):
            message = f"Scheduling gate {gate} was not lifted within {self._patience:.0f} seconds."
            return Setback(reason="SchedulingGated", message=message)
        for pod, node in lifted:  # Whoever holds a gate may narrow the pod's choice of nodes.
            if cause := read_constraints(pod["spec"]).objection(read_node(node)):
                name = node["metadata"]["name"]
                return Setback(
                    reason="NodeUnsuitable", message=f"Node {name} {cause}", nodes=[name]
                )
        return None

    async def _reread(self, placed: tuple[Json, Json]) -> tuple[Json, Json]:
        pod, node = placed
        fresh = await self._context.kube.get(kinds.POD, self._namespace, pod["metadata"]["name"])
        return fresh or pod, node

    async def _volumes(self, pods: Sequence[tuple[Json, Json]]) -> Setback | None:
        binder = VolumeBinder(self._context.kube, self._namespace, pods)
        try:
            unbound = await self._until_none(binder.advance)
        except VolumeError as error:
            return Setback(reason="VolumeUnavailable", message=str(error), nodes=error.nodes[:16])
        if not unbound:
            return None
        return Setback(reason="VolumeNotBound", message=not_bound(unbound, self._patience))

    async def _devices(self, placed: Sequence[tuple[Json, Place]]) -> Setback | None:
        binder = DeviceBinder(self._context, self._namespace, self._grant, placed)
        now = asyncio.get_running_loop().time()
        self._deadline = min(self._deadline, now + DEVICE_PATIENCE_SECONDS)
        try:
            if not (obstacle := await self._until_none(binder.advance)):
                return None
            message = not_allocated(obstacle, max(0, self._deadline - now))
        except DeviceError as error:
            message = str(error)
        return Setback(reason="DeviceUnavailable", message=message)

    async def _until_none(self, obstacle: Callable[[], Awaitable[str | None]]) -> str | None:
        pause, clock = 0.05, asyncio.get_running_loop().time
        while (found := await obstacle()) and clock() < self._deadline and not self._withdrawn():
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
        return found
