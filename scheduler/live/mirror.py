"""Turns stored jobs and their pods into the core's terms. Runs on the core's thread."""

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from muster.models.job import Task
from muster.values.base import Json
from scheduler.adoption.members import slot_of
from scheduler.core import Gang, Scheduler, gang_of
from scheduler.core.model.disruption import PodHealth
from scheduler.core.model.plan import Demand, Slot, Standing
from scheduler.core.model.resources import PodSize
from scheduler.core.policy.reservations import parse_time
from scheduler.kube.client import key_of
from scheduler.live.quarantine import UNRESTRICTED, Restrictions
from scheduler.protocol import Mode
from scheduler.records.pods import JobPod
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

_FIRST_TRUCE, _LONGEST_TRUCE = 600.0, 86400.0


class JobSnapshot(NamedTuple):
    """One job's record and live pods at one moment, safe to hand to the core's thread."""

    key: str
    record: JobRecord | None
    live_pods: list[JobPod]
    restrictions: Restrictions = UNRESTRICTED


class Mirror:
    """Keeps the core's jobs equal to the stored records and their pods."""

    def __init__(self, core: Scheduler, *, quiet: bool = False) -> None:
        """A second mirror of the same objects is `quiet`, so that a fault is logged once."""
        self.core = core
        self._quiet = quiet
        self.records: dict[str, JobRecord] = {}
        """The version of each job that the core decides on."""
        self._stand_ins: dict[str, dict[str, tuple[PodSize | None, Json]]] = {}
        self._strays: dict[str, dict[str, Json]] = {}
        self._stray_of: dict[str, str] = {}
        """By `namespace/name`, the job whose stray pod the core has under that name."""
        self.faults: dict[tuple[str, str], str] = {}
        """What is wrong with each object that the core cannot read, by kind and name."""

    def update(self, objects: Iterable[tuple[Json, bool]], jobs: Iterable[JobSnapshot]) -> None:
        for obj, deleted in objects:
            try:
                self._put(obj, deleted)
            except Exception:
                log.exception("skipped %s %s", obj["kind"], obj["metadata"]["name"])
        for job in jobs:
            try:
                self._update_job(*job)
            except Exception:
                log.exception("cannot schedule job %s, so only its pods are charged", job.key)
                with suppress(Exception):
                    self._update_job(job.key, None, job.live_pods, UNRESTRICTED)

    def _put(self, obj: Json, deleted: bool) -> None:
        metadata = obj["metadata"]
        name = "/".join(filter(None, [metadata.get("namespace"), metadata["name"]]))
        logged = self.faults.pop(key := (obj["kind"], name), None)
        if key[0] == "Pod":
            self._stray_of.pop(name, None)
        if deleted:
            self.core.delete(obj)
        elif fault := self.core.apply(obj):
            self.faults[key] = fault
            if fault != logged and not self._quiet:
                log.warning("ignored this version of %s %s: %s", *key, fault)

    def _update_job(
        self,
        key: str,
        record: JobRecord | None,
        live_pods: list[JobPod],
        restrictions: Restrictions,
    ) -> None:
        strays = [pod for pod in live_pods if pod.place and pod.charged_to_job]
        if record and record.mode is Mode.MUSTER and not record.finished:
            gang = _gang(record, strays)
            standing, strays = _standing(record, gang, strays)
            if record.stranded:  # No workflow would claim room for it, or stop its pods.
                restrictions = restrictions._replace(may_start=False, may_stop=False)
            if restrictions != UNRESTRICTED:
                gang, standing = _restricted(record, gang, standing, live_pods, restrictions)
            self.core.set_job(gang, _without_leavers(standing) if record.adopted else standing)
            self.records[key] = record
        elif self.records.pop(key, None):
            self.core.remove_job(key)
        by_name = {pod.name: pod.raw for pod in strays}
        self._charge_strays(key, by_name)
        self._charge_quotas(key, [p for p in live_pods if p.adopted and p.name not in by_name])

    def _charge_strays(self, key: str, strays: dict[str, Json]) -> None:
        """A pod that no job accounts for still fills its node, like another scheduler's."""
        for name, pod in self._strays.pop(key, {}).items():
            # The name may have passed to another job's pod, or to another scheduler's.
            if name not in strays and self._stray_of.get(key_of(pod)) == key:
                del self._stray_of[key_of(pod)]
                self.core.delete(pod)
        for pod in strays.values():
            self._stray_of[key_of(pod)] = key
            self.core.apply(pod)
        if strays:
            self._strays[key] = strays

    def _charge_quotas(self, key: str, adopted: list[JobPod]) -> None:
        """Kubernetes counts a pod against quotas while it waits too, and so must the core.

        Each has an unbound stand-in for that alone. Its job is charged for its node and queue.
        """
        before, now = self._stand_ins.pop(key, {}), {}
        for pod in adopted:
            known = before.pop(pod.uid, None)
            if known is None or known[0] != pod.size:
                metadata = {"namespace": key.split("/")[0], "name": f"{key}:{pod.uid}"}
                spec = pod.raw["spec"] | {"nodeName": None}
                known = pod.size, pod.raw | {"apiVersion": "v1", "metadata": metadata, "spec": spec}
                self.core.apply(known[1])
            now[pod.uid] = known
        for _, stand_in in before.values():
            self.core.delete(stand_in)
        if now:
            self._stand_ins[key] = now


def occupied_slots(record: JobRecord, live_pods: Iterable[JobPod]) -> set[Slot]:
    """Those that have a pod, bound or about to be."""
    slots = {pod.slot for pod in live_pods if record.owns(pod)}
    return slots.union(map(slot_of, record.adoption.seats))


def _gang(record: JobRecord, bound: list[JobPod]) -> Gang:
    """If the stored one is lost, the pods say what to charge the job's queue."""
    if not record.fault or record.gang.tasks:
        return record.core_gang
    templates = {pod.slot.task: pod.raw for pod in bound if pod.slot.task}
    tasks = [Task(name=name, template=template) for name, template in templates.items()]
    queue = (record.raw.get("spec") or {}).get("queue")
    return gang_of(record.gang.model_copy(update={"tasks": tasks, "queue": queue}))


def _restricted(
    record: JobRecord, gang: Gang, standing: Standing, pods: list[JobPod], allowed: Restrictions
) -> tuple[Gang, Standing]:
    """The core must not count on a write that Muster cannot make."""
    members, leaving = dict(standing.members), dict(standing.leaving)
    if allowed.frozen and record.direct_start.closed:  # Otherwise any slot may yet get a pod.
        occupied = occupied_slots(record, pods)
        members = {slot: place for slot, place in members.items() if slot in occupied}
        leaving = {slot: place for slot, place in leaving.items() if slot in occupied}
    if not allowed.may_stop:
        terms = gang.preemption.model_copy(update={"preemptable": False})
        gang = replace(gang, preemption=terms)
    if allowed.frozen or allowed.stuck:
        for slot in leaving.keys() - {pod.slot for pod in pods if pod.deleting}:
            members[slot] = leaving.pop(slot)
    if allowed.only_slow:
        members |= standing.hold
    since = standing.leaving_since
    if pending := allowed.pending:
        leaving, since = leaving | pending.draining, pending.draining_since or since
        members |= pending.hold | pending.offered
        members = {slot: place for slot, place in members.items() if slot not in leaving}
    if not allowed.may_start:
        standing = replace(standing, eligible=False, hold={}, hold_since=None)
    return gang, replace(standing, members=members, leaving=leaving, leaving_since=since)


def _evicts_from(record: JobRecord) -> float:
    """A job that did not start on the room that was cleared for it must not clear more."""
    setbacks, evicted_at = record.request.setbacks, record.allocation.evicted_at
    if not (setbacks and evicted_at):
        return 0.0
    return evicted_at + min(_FIRST_TRUCE * 2.0 ** min(setbacks - 1, 10), _LONGEST_TRUCE)


def _standing(record: JobRecord, gang: Gang, bound: list[JobPod]) -> tuple[Standing, list[JobPod]]:
    """Return the job's standing, and the pods that it does not cover."""
    request, allocation = record.request, record.allocation
    members, leaving = allocation.members, dict(allocation.draining)
    sizes, strays = {task.name: task.size for task in gang.tasks} if bound else {}, []
    filled: dict[Slot, PodHealth] = {}
    resized: dict[Slot, PodSize] = {}
    for pod in bound:
        assert pod.place and pod.size
        granted = members.get(pod.slot) or leaving.get(pod.slot)
        covered = record.owns(pod) and pod.slot.task in sizes and pod.slot not in filled
        if not covered or (granted and granted.node != pod.place.node):
            strays.append(pod)
            continue
        filled[pod.slot] = pod.health
        if pod.size != (usual := sizes[pod.slot.task]):
            # Muster's own slot keeps its task's size at least, as the next pod in it needs that.
            size = pod.size if record.adopted else PodSize(*map(max, pod.size, usual))
            if size != usual:
                resized[pod.slot] = size
        if not granted:
            leaving[pod.slot] = pod.place
    demand = {
        task: Demand(frozenset(wanted.slots), wanted.minimum)
        for task, wanted in (request.demand or {}).items()
    }
    standing = Standing(
        submitted_at=request.submitted_at,
        eligible=request.eligible and not allocation.stopping and not record.deleting,
        demand=demand or None,
        minimum=request.minimum,
        members=members,
        leaving=leaving,
        leaving_since=_leaving_since(record, bound) if leaving else None,
        hold=allocation.hold,
        hold_since=allocation.hold_since,
        started_at=allocation.started_at,
        avoid=tuple(request.avoid),
        preemptions=request.preemptions,
        preempted_seconds=request.preempted_seconds,
        checkpointed_at=allocation.checkpointed_at,
        pods_exist=record.adopted,
        resized=resized,
        expected=record.adoption.expected or {},
        pods=filled,
        evicts_from=_evicts_from(record),
        scale_up=record.scale_up,
    )
    return standing, strays


def _leaving_since(record: JobRecord, bound: list[JobPod]) -> float | None:
    """When the job's pods were last told to stop, by anyone.

    If that was long ago, the core takes them to be stuck.
    """
    deleted = (pod.raw["metadata"] for pod in bound if pod.deleting)
    times = [
        parse_time(each["deletionTimestamp"]) - each.get("deletionGracePeriodSeconds", 0)
        for each in deleted
    ]
    if record.allocation.draining_since is not None:
        times.append(record.allocation.draining_since)
    return max(times, default=None)


def _without_leavers(standing: Standing) -> Standing:
    """Raise an adopted gang's minimum by the number of its slots that are leaving.

    The core counts those towards the minimum, but their owner has replaced the pods already.
    """
    if not standing.leaving or len(standing.members) >= (standing.minimum or 0):
        return standing
    leaving = Counter(slot.task for slot in standing.leaving)
    demand = {
        task: Demand(wanted.slots, wanted.minimum and wanted.minimum + leaving[task])
        for task, wanted in (standing.demand or {}).items()
    }
    return replace(standing, demand=demand, minimum=(standing.minimum or 0) + leaving.total())
