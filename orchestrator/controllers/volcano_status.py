"""A job's status in the words of a Volcano Job."""

from datetime import UTC, datetime

from muster.models.status import JobStatus, Phase
from muster.values.base import Json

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
