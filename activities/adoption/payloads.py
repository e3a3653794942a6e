"""What an adopted gang's steps take and return. Histories store them, so fields are only added."""

from activities.payloads import Ticket
from muster.base import Model
from muster.status import JobStatus
from scheduler.protocol import Step


class Turn(Model):
    ticket: Ticket
    pods_version: int = 0


class Progress(Model):
    status: JobStatus
    step: Step | None = None
    """What is due now."""
    again_at: float | None = None
    """When time alone makes another look worth while."""
