"""Builds a job's PodGroup, in the form that Volcano's own CRD takes."""

from collections import Counter

import orjson

from activities.payloads import QueueInput
from activities.podgroups.specs import spec_annotation
from activities.rendering.companions import build_claims
from activities.validation.validator import ValidatedJob, gang_topology
from muster.models.job import Job
from muster.models.status import JobStatus
from muster.values.base import Json
from scheduler.compression import pack
from scheduler.core import format_amount, pod_requests
from scheduler.protocol import Mode
from scheduler.records import record
from scheduler.records.origin import Receipts
from scheduler.records.pods import JOB_LABEL


def group_spec(gang: Job) -> Json:
    """`minResources` counts each task's own minimum, then fills up in the tasks' order."""
    minima = {task.name: gang.task_minimum(task) for task in gang.tasks}
    missing = max(gang.minimum - sum(minima.values()), 0)
    total: Counter[str] = Counter()
    for task in gang.tasks:
        extra = min(missing, task.replicas - minima[task.name])
        missing -= extra
        for resource, amount in pod_requests(task.template).items():
            total[resource] += amount * (minima[task.name] + extra)
    spec = {
        "queue": gang.queue or "default",
        "minMember": gang.minimum,
        "minTaskMember": {task: minimum for task, minimum in minima.items() if minimum},
        "minResources": {name: format_amount(name, amount) for name, amount in total.items()},
    }
    if gang.priority_class_name:
        spec["priorityClassName"] = gang.priority_class_name
    return spec


def new_pod_group(
    queued: QueueInput,
    validated: ValidatedJob,
    status: JobStatus,
    mode: Mode,
    spec_hash: str,
    ttl: int,
    receipts: Receipts,
) -> Json:
    job, spec = validated.job, group_spec(validated.gang)
    if mode is Mode.VOLCANO and (topology := gang_topology(job)):
        spec["networkTopology"] = topology
    summary = {part: spec[part] for part in ("minMember", "minResources")}
    annotations = {
        record.FORMAT: record.FORMAT_VERSION,
        record.OWNER: pack(queued.owner),
        record.SPEC_HASH: spec_hash,
        record.JOB_SPEC: spec_annotation(job),
        record.MODE: mode.value,
        record.TTL: str(ttl),
        record.SUBMITTER: status.submitter,
        "volcano.sh/task-spec": orjson.dumps(summary).decode(),
        **record.Edit(request=queued.request, status=status, gang=validated.gang).annotations(),
    }
    if receipts.items:
        annotations[record.RECEIPTS] = pack(receipts)
    if job.ttl_seconds_after_finished is not None and (claims := build_claims(job)):
        annotations[record.EXPIRING_CLAIMS] = ",".join(c["metadata"]["name"] for c in claims)
    metadata = {
        "name": job.name,
        "namespace": job.namespace,
        "labels": {**(job.labels or {}), JOB_LABEL: job.name},
        "annotations": annotations,
        "finalizers": [record.FINALIZER],
    }
    return {"metadata": metadata, "spec": spec}
