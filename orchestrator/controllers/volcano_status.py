"""A job's status in the words of a Volcano Job."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

from muster.models.status import JobStatus, Phase
from muster.values.base import Json
from scheduler.records.pods import JobPod
from scheduler.records.record import JobRecord

FINAL_PHASES = ("Completed", "Failed", "Terminated")

_PHASES = {
    Phase.RUNNING: "Running",
    Phase.STOPPING: "Terminating",
    Phase.SUCCEEDED: "Completed",
    Phase.FAILED: "Failed",
    Phase.CANCELLED: "Terminated",
}
_BY_REASON = {(Phase.HELD, "Aborted"): "Aborted", (Phase.STOPPING, "Completed"): "Completing"}
_CONDITIONS_KEPT = 16


def volcano_status(stored: Json, status: JobStatus, minimum: int, note: str = "") -> Json:
    phase = _BY_REASON.get((status.phase, status.reason)) or _PHASES.get(status.phase, "Pending")
    message = " ".join([status.message, note, *(f"Warning: {w}." for w in status.warnings)])
    pods = status.pods
    pending = 0 if status.phase.final else pods.total - pods.running - pods.succeeded - pods.failed
    fields: Json = {
        "minAvailable": minimum,
        "pending": max(pending, 0),
        "running": pods.running,
        "succeeded": pods.succeeded,
        "failed": pods.failed,
        "retryCount": status.retries,
    }
    if status.started_at and status.finished_at:
        ran = status.finished_at - status.started_at
        fields["runningDuration"] = f"{ran.total_seconds():.0f}s"
    return fields | in_state(stored, phase, status.reason, " ".join(message.split()))


def task_status_count(record: JobRecord, pods: Iterable[JobPod]) -> Json:
    """Each task's pods by phase. TorchX finds a job's roles here."""
    counts: dict[str, Counter[str]] = {task.name: Counter() for task in record.gang.tasks}
    for pod in pods:
        task = pod.raw["metadata"]["labels"].get("muster.sh/task")
        if record.owns(pod) and task in counts:
            counts[task][pod.raw.get("status", {}).get("phase") or "Pending"] += 1
    if not record.finished:  # Its members wait as Volcano's pods would, though they do not exist.
        for task in record.gang.tasks:
            counts[task.name] = counts[task.name] or Counter(Pending=task.replicas)
    return {task: {"phase": dict(phases)} for task, phases in counts.items() if phases.total()}


def in_state(stored: Json, phase: str, reason: str, message: str) -> Json:
    """The `state` and `conditions` that follow the stored ones."""
    before, conditions = stored.get("state") or {}, stored.get("conditions") or []
    since = before.get("lastTransitionTime")
    if before.get("phase") != phase or not since:
        since = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        conditions = [*conditions, {"status": phase, "lastTransitionTime": since}]
    state = {
        "phase": phase,
        "reason": reason,
        "message": message[:4000],
        "lastTransitionTime": since,
    }
    return {"state": state, "conditions": conditions[-_CONDITIONS_KEPT:]}


def replacing(stored: object, wanted: object) -> object:
    """The merge patch that leaves exactly `wanted`."""
    if not (isinstance(stored, dict) and isinstance(wanted, dict)):
        return wanted
    return dict.fromkeys(stored) | {
        key: replacing(stored.get(key), new) for key, new in wanted.items()
    }
