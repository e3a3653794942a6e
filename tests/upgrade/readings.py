"""What this release makes of stored objects. It is recorded too, for later releases to match."""

import json

from scheduler.core import Config, Scheduler
from scheduler.live.mirror import JobSnapshot, Mirror
from scheduler.records.pods import read_job_pod
from scheduler.records.record import JobRecord, is_job

NODES = [
    {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": f"node-{number}"},
        "spec": {},
        "status": {"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"}},
    }
    for number in range(3)
]


def of_pod_group(pod_group):
    assert is_job(pod_group)
    record = JobRecord(pod_group)
    mirror = Mirror(Scheduler(Config()))
    mirror.update([(node, False) for node in NODES], [JobSnapshot(record.key, record, [])])
    parts = ("owner", "gang", "request", "allocation", "status", "adoption")
    return {
        **{part: getattr(record, part).to_json() for part in parts},
        "mode": record.mode.value,
        "applied": record.applied,
        "expiresAt": record.expires_at,
        "scheduled": record.key in mirror.records,
        "charged": {node.name: node.allocated for node in mirror.core.nodes()},
    }


def of_pod(raw):
    pod = read_job_pod(raw)
    return {
        "job": pod.job,
        "round": pod.round,
        "slot": list(pod.slot),
        "node": pod.place and pod.place.node,
        "fate": pod.fate.value,
    }


def of_usage(config_map):
    usage = json.loads(config_map["data"]["usage"])
    core = Scheduler(Config())
    core.import_usage(usage)
    return {"groups": core.export_usage(usage["time"])["groups"]}


READERS = {"PodGroup": of_pod_group, "Pod": of_pod, "ConfigMap": of_usage}


def reading(obj):
    return READERS[obj["kind"]](obj)


def known_part(now, then):
    """A later release may read more fields than an earlier one did, but no fewer."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known_part(now.get(key), then[key]) for key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now
