"""Repairs the states of Muster's ResourceClaims that Kubernetes does not."""

import asyncio
import logging
from collections import defaultdict

from activities.context import Context
from activities.pods.stop import delete_pods
from muster.errors import Unavailable
from muster.values.base import Json
from scheduler.adoption.members import seat_id, slot_of
from scheduler.core.model import claims
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.live.view import Observer
from scheduler.records.pods import JobPod
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0


class ClaimJanitor(Observer):
    """The leader's loop that gives devices back.

    Another controller's pod outlives a start that failed, and so would its allocation. And
    kube-scheduler may store its choice of a device after Muster has bound a pod to it.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._view = context, context.view
        self._changed = True

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            if self._changed:
                self._changed = False
                await self._tidy()

    def object_changed(self, obj: Json, deleted: bool) -> None:
        self._changed |= obj["kind"] == kinds.RESOURCE_CLAIM.name

    async def _tidy(self) -> None:
        holders: dict[tuple[str, str], list[Json]] = defaultdict(list)
        stored = list(self._view.objects[kinds.RESOURCE_CLAIM].values())
        for claim in stored:
            for _, pool, device in claims.allocated_devices(claim):
                holders[pool, device].append(claim)
        for claim in stored:
            if claims.ALLOCATED_FOR not in claim["metadata"].get("annotations", ()):
                continue
            rivals = (holders[pool, device] for _, pool, device in claims.allocated_devices(claim))
            doubled = any(not all(map(claims.allocated_by_muster, each)) for each in rivals)
            try:
                if claims.allocated_by_muster(claim):
                    await self._tidy_claim(claim, doubled)
                else:
                    await self._unmark(claim)
            except (ApiError, Unavailable) as error:
                log.debug("cannot tidy claim %s yet: %s", claim["metadata"]["name"], error)
                self._changed |= not isinstance(error, ApiError) or error.transient

    async def _unmark(self, claim: Json) -> None:
        """A freed claim may be allocated by kube-scheduler next, and must not pass for Muster's."""
        metadata = claim["metadata"]
        of_a_pod = any(owner["kind"] == "Pod" for owner in metadata.get("ownerReferences", ()))
        if of_a_pod or "allocation" in (claim.get("status") or {}):
            return
        change = {
            "resourceVersion": metadata["resourceVersion"],
            "annotations": {claims.ALLOCATED_FOR: None},
        }
        await self._context.kube.patch(
            kinds.RESOURCE_CLAIM, metadata["namespace"], metadata["name"], {"metadata": change}
        )

    async def _tidy_claim(self, claim: Json, doubled: bool) -> None:
        pods = self._pods_of(claim)
        if doubled and (bound := [p for p in pods if p.place and not p.deleting]):
            log.warning(
                "another scheduler gave away a device of job %s, which yields", bound[0].job
            )
            await delete_pods(self._context.kube, bound)
        waiting = [pod for pod in pods if not pod.place and (pod.adopted or doubled)]
        self._changed |= bool(waiting)  # Losing its seat, or being bound, changes no claim.
        for pod in waiting:
            withdrawn = pod.adopted and not _is_granted(claim, pod, self._view.jobs.get(pod.job))
            if withdrawn and await self._is_idle(claim, pod):
                await self._release(claim, pod)
                return

    def _pods_of(self, claim: Json) -> list[JobPod]:
        found = []
        for consumer in claims.consumers_of(claim):
            job = self._view.job_of_pod(f"{claim['metadata']['namespace']}/{consumer['name']}")
            pod = self._view.live_pods_of(job).get(consumer["name"]) if job else None
            if pod and pod.uid == consumer["uid"] and pod.charged_to_job:
                found.append(pod)
        return found

    async def _is_idle(self, claim: Json, pod: JobPod) -> bool:
        """The view may lag, so ask again. A later seat marks the claim, which voids `_release`."""
        if _is_granted(claim, pod, await self._context.store.read(pod.job)):
            return False
        stored = await self._context.kube.get(kinds.POD, pod.job.partition("/")[0], pod.name)
        return stored is not None and not stored["spec"].get("nodeName")

    async def _release(self, claim: Json, pod: JobPod) -> None:
        metadata = claim["metadata"]
        others = [each for each in claims.consumers_of(claim) if each["uid"] != pod.uid]
        freed = dict.fromkeys(("reservedFor", "allocation", "devices"))
        change = {
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "status": {"reservedFor": others} if others else freed,
        }
        await self._context.kube.patch(
            kinds.RESOURCE_CLAIM, metadata["namespace"], metadata["name"], change, "status"
        )


def _is_granted(claim: Json, pod: JobPod, record: JobRecord | None) -> bool:
    """Whether the pod has a seat, and the claim's devices go with it."""
    if record is None:
        return False
    seats = (seat for seat, uid in record.adoption.seats.items() if uid == seat_id(pod.uid))
    slots = record.allocation.draining | record.allocation.active
    places = filter(None, (slots.get(slot_of(seat)) for seat in seats))
    has = set(claims.allocated_devices(claim))
    return any(has <= {(u.request, u.pool, u.device) for u in at.devices} for at in places)
