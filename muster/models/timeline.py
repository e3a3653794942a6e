"""Changes a job's phase, and keeps its timeline within bounds."""

from datetime import datetime

from muster.models.status import JobStatus, Phase, Transition

_ENTRIES = 24
_ENTRY_LENGTH = 400
_MESSAGE_LENGTH = 1500


def enter(status: JobStatus, time: datetime, phase: Phase, reason: str, message: str) -> None:
    """A new message alone makes no entry in the timeline."""
    changed = (phase, reason) != (status.phase, status.reason)
    status.phase, status.reason, status.message = phase, reason, message[:_MESSAGE_LENGTH]
    if changed:
        note(status, time, reason, message)


def note(status: JobStatus, time: datetime, reason: str, message: str) -> None:
    """Add an entry in the job's current phase."""
    entry = Transition(
        time=time, phase=status.phase, reason=reason, message=message[:_ENTRY_LENGTH]
    )
    status.timeline = [*status.timeline, entry][-_ENTRIES:]
