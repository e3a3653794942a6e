"""Writes a snapshot as simulator input whose second 0 is now. Only listed fields are copied."""

import math
from collections.abc import Iterable

import orjson

from muster.models.job import Job
from muster.values.base import Json
from muster.values.duration import format_duration
from scheduler.core import Standing
from scheduler.core.cache.foreign_pods import is_stand_in
from scheduler.core.model.pod_shape import reduce_template
from scheduler.core.model.resources import STATUS_LISTS
from scheduler.core.policy import exclusions
from scheduler.core.policy.reservations import parse_time
from scheduler.core.snapshot import Snapshot
from scheduler.records.record import JobRecord
from scheduler.settings import CoreSettings
from scheduler.simulator.head_start import ANNOTATION, HeadStart
from scheduler.simulator.workload import SETTINGS, USAGE, config_map

_ANNOTATION_PREFIXES = (
    "muster.sh/",
    "volcano.sh/",
    "volume.kubernetes.io/selected-node",
    "storageclass.kubernetes.io/is-default-class",
)
_WHOLE_SPEC = ("spec",)
_VOLUME = ("accessModes", "storageClassName", "volumeMode")
_FIELDS = {
    "Node": ("spec.taints", "spec.unschedulable", "status.allocatable", "status.capacity"),
    "Namespace": (),
    "Queue": ("spec", "status.state"),
    "PriorityClass": ("value", "globalDefault", "preemptionPolicy"),
    "StorageClass": ("provisioner", "volumeBindingMode", "allowedTopologies"),
    "PersistentVolume": (
        *(f"spec.{name}" for name in (*_VOLUME, "capacity", "nodeAffinity", "claimRef")),
        "spec.csi.driver",
        "status.phase",
    ),
    "PersistentVolumeClaim": (
        *(f"spec.{name}" for name in (*_VOLUME, "resources", "selector", "volumeName")),
        "status.phase",
    ),
    "CSIDriver": ("spec.storageCapacity",),
    "CSIStorageCapacity": ("storageClassName", "nodeTopology", "capacity", "maximumVolumeSize"),
    # Not their `config`, which is the driver's business and may be private.
    "DeviceClass": ("spec.selectors",),
    "ResourceClaimTemplate": ("spec.spec.devices.requests", "spec.spec.devices.constraints"),
    "ResourceClaim": (
        "metadata.finalizers",
        "metadata.ownerReferences",
        "spec.devices.requests",
        "spec.devices.constraints",
        "status.allocation.devices.results",
        "status.allocation.nodeSelector",
        "status.reservedFor",
    ),
    "Pod": (
        "spec.priorityClassName",
        "spec.activeDeadlineSeconds",
        "status.phase",
        "status.resize",
    ),
    "PodDisruptionBudget": ("spec", "status.expectedPods"),
}
_CONDITIONS = {
    "Node": ("Ready",),
    "Pod": ("Ready", "PodResizePending"),
    "PodDisruptionBudget": ("DisruptionAllowed",),
}


def simulator_input(
    snapshot: Snapshot, records: Iterable[JobRecord], settings: CoreSettings | None = None
) -> Json:
    """A `List` of the cluster's objects, the settings, then the unfinished jobs, oldest first."""
    objects = filter(None, (_object(obj, snapshot.now) for obj in snapshot.objects()))
    items = sorted(objects, key=lambda obj: (obj["kind"], *map(str, obj["metadata"].values())))
    if settings:
        items.append(config_map(SETTINGS, settings=settings.model_dump_json(exclude_none=True)))
    learnt = {}
    if snapshot.usage.get("groups") or snapshot.usage.get("backfilled"):
        learnt["usage"] = orjson.dumps(snapshot.usage | {"time": 0}).decode()
    if snapshot.workload_mix.counts:
        learnt["gpuMix"] = snapshot.workload_mix.to_text()
    if learnt:
        items.append(config_map(USAGE, **learnt))
    for record in sorted(records, key=lambda each: (each.request.submitted_at, each.key)):
        if record.key in snapshot.jobs and not record.deleting:
            items += filter(None, [_job(record, snapshot.jobs[record.key][1], snapshot.now)])
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _object(obj: Json, now: float) -> Json | None:
    kind, source = obj["kind"], obj["metadata"]
    if kind == exclusions.KIND:  # No pod fails in a simulation.
        return None
    # The simulator charges quotas for an adopted gang as it does for any job.
    if kind == "Pod" and ("deletionTimestamp" in source or is_stand_in(obj)):
        return None
    annotations = {
        key: value
        for key, value in (source.get("annotations") or {}).items()
        if key.startswith(_ANNOTATION_PREFIXES)
    }
    metadata = {key: source.get(key) for key in ("namespace", "name", "labels")}
    metadata = {
        key: value for key, value in (metadata | {"annotations": annotations}).items() if value
    }
    copy: Json = {"apiVersion": obj["apiVersion"], "kind": kind, "metadata": metadata}
    if kind == "Pod":
        copy["spec"] = reduce_template(obj)["spec"]
        if obj["spec"].get("resourceClaims"):  # Its claims name it so.
            _copy(obj, copy, ["metadata", "uid"])
    for path in _FIELDS.get(kind, _WHOLE_SPEC):
        _copy(obj, copy, path.split("."))
    if lists := _status_lists(kind, obj.get("status") or {}):
        copy["status"] = copy.get("status", {}) | lists
    if kind == "Node" and "deletionTimestamp" in source:
        copy.setdefault("spec", {})["unschedulable"] = True
    elif kind == "Reservation":
        spec = obj["spec"]
        start = parse_time(spec["start"]) if "start" in spec else 0.0
        copy["spec"] = spec | {"start": start - now}
        if "end" in spec:
            copy["spec"]["end"] = parse_time(spec["end"]) - now
    return copy


def _copy(source: Json, target: Json, path: list[str]) -> None:
    head, *rest = path
    if (value := source.get(head)) is None:
        return
    if not rest:
        target[head] = value
        return
    inner = target.get(head, {})
    _copy(value, inner, rest)
    if inner:
        target[head] = inner


def _status_lists(kind: str, status: Json) -> Json:
    """The conditions that scheduling reads, and the sizes that a pod's containers have now."""
    conditions = [
        _picked(each, "type", "status", "reason")
        for each in status.get("conditions") or ()
        if each["type"] in _CONDITIONS.get(kind, ())
    ]
    sizes = {
        part: [_picked(each, "name", "resources", "allocatedResources") for each in status[part]]
        for part in STATUS_LISTS
        if status.get(part)
    }
    return sizes | ({"conditions": conditions} if conditions else {})


def _picked(source: Json, *keys: str) -> Json:
    return {key: source[key] for key in keys if key in source}


def _job(record: JobRecord, standing: Standing, now: float) -> Json | None:
    """The stored gang holds only what scheduling reads: no commands, variables or images."""
    if record.allocation.stopping and record.status.reason not in ("Preempted", "Reclaimed"):
        return None
    job = _what_is_left(record.gang, standing)
    for task in job.tasks:
        for group in ("initContainers", "containers"):
            for container in task.template["spec"].get(group, ()):
                container["image"] = "none"
    ran = now - standing.started_at if standing.members and standing.started_at else 0.0
    head_start = HeadStart.of(standing, now)
    job.annotations = (job.annotations or {}) | {
        ANNOTATION: head_start.model_dump_json(exclude_defaults=True),
        "muster.sh/sim-user": record.submitter,
    }
    # It is taken to run as long as it said: its estimate, unless it has outrun that, or its limit.
    limit = math.inf if job.run_limit is None else job.run_limit
    estimate = job.running_estimate
    runtime = min(estimate, limit) if estimate is not None and estimate >= ran else limit
    if runtime < math.inf:
        job.annotations["muster.sh/sim-runtime"] = format_duration(runtime)
    job.hold = (
        not (record.request.eligible or record.allocation.stopping or standing.members) or None
    )
    job.peers = False
    return job.to_json()


def _what_is_left(gang: Job, standing: Standing) -> Job:
    """A job some of whose pods have finished needs fewer."""
    job = gang.model_copy(deep=True)
    if standing.demand is None:
        return job
    for task in job.tasks:
        demand = standing.demand.get(task.name)
        running = sum(slot.task == task.name for slot in standing.members)
        task.replicas = max(running, len(demand.slots) if demand else 0)
        task.min_available = min(task.replicas, demand.minimum if demand else 0)
        if task.topology and (part := task.topology.partition) and task.replicas % part.size:
            task.topology.partition = None
    job.tasks = [task for task in job.tasks if task.replicas] or gang.model_copy(deep=True).tasks
    floor = sum(task.min_available or 0 for task in job.tasks)
    job.min_available = min(job.size, max(1, floor, standing.minimum or job.minimum))
    return job
