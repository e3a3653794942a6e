"""What every activity works with, and the rules that they all obey."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.archive.archive import Archive
from activities.own_starts import OwnStarts
from activities.payloads import JOB_ENDED, OUT_OF_STEP, SUPERSEDED, UNKNOWN_SERIAL, Report, Ticket
from activities.permits import Permits
from activities.rendering.workspace import FileAgent
from muster.errors import JobNotFound
from muster.models.status import JobStatus
from scheduler.kube.client import KubeClient
from scheduler.kube.lease import Election
from scheduler.live.node_health import NodeHealthStore
from scheduler.live.store import Change, JobStore
from scheduler.live.view import ClusterView
from scheduler.protocol import ABANDONED, Mode
from scheduler.records.record import Edit, JobRecord
from scheduler.tenancy.policy import Tenancy


@dataclass(frozen=True)
class Context:
    """One replica's clients, cached view and settings, which all activities share."""

    kube: KubeClient
    temporal: Client
    view: ClusterView
    store: JobStore
    election: Election
    mode: Mode
    """For jobs queued from now on."""
    system_namespace: str
    default_ttl: int
    search_attributes: bool
    notify_url: str | None
    tenancy: Tenancy
    archive: Archive
    node_health: NodeHealthStore
    file_agent: FileAgent
    own_starts: OwnStarts = field(default_factory=OwnStarts)
    permits: Permits = field(default_factory=Permits)

    async def read(self, ticket: Ticket) -> JobRecord:
        """Return the live record of a job that has not ended."""
        record = await self.store.read(ticket.key)
        return checked(ticket, record if record and record.uid == ticket.uid else None)

    async def update(self, ticket: Ticket, change: Change) -> JobRecord:
        try:
            return await self.store.update(
                ticket.key, ticket.uid, lambda record: change(checked(ticket, record))
            )
        except JobNotFound:
            return checked(ticket, None)


def checked(ticket: Ticket, record: JobRecord | None) -> JobRecord:
    """No step acts on a record that its workflow does not know as it is."""
    if ticket.serial is not None and not (record and (record.finished or in_step(ticket, record))):
        raise _out_of_step()
    return unfinished(record)


def in_step(ticket: Ticket, record: JobRecord) -> bool:
    stored = record.request
    if ticket.serial is None:
        return True
    if ticket.serial == UNKNOWN_SERIAL or record.status.reason == ABANDONED:
        return False
    just_written = (stored.serial, stored.revision) == (ticket.serial + 1, ticket.writing)
    return stored.serial in (0, ticket.serial) or just_written


def _out_of_step() -> ApplicationError:
    return expected(OUT_OF_STEP, "the job's record is not as its workflow left it")


def unfinished(record: JobRecord | None) -> JobRecord:
    if record and not record.finished:
        return record
    raise job_ended(record.status if record else None)


def job_ended(status: JobStatus | None) -> ApplicationError:
    return expected(JOB_ENDED, "the job has ended", *([status] if status else []))


def reported(record: JobRecord, report: Report) -> Edit:
    """The edit that stores a workflow's report, unless the workflow has moved on since."""
    if report.request.revision < record.request.revision:
        raise superseded(report.ticket)
    request = report.request
    if request.round < record.request.round:  # It is running a step again after a crash.
        request = record.request
    edit = Edit(request=request, status=report.status, checkpoint=report.checkpoint)
    if report.result_pages != record.results:
        edit.results = report.result_pages
    edit.stranded = "" if record.stranded else None
    return edit


def expected(kind: str, message: str, *details: object) -> ApplicationError:
    """An error that Temporal is not to retry, nor to log as a fault."""
    benign = ApplicationErrorCategory.BENIGN
    return ApplicationError(message, *details, type=kind, non_retryable=True, category=benign)


def superseded(ticket: Ticket) -> ApplicationError:
    """The error for a report that is older than the one on the record.

    Either this worker is late, or a worker that died got further than the history shows.
    """
    message = "the workflow has since written a newer report"
    if activity.in_activity() and activity.info().is_local:
        return expected(SUPERSEDED, message)
    return not_yet(message) if ticket.serial is None else _out_of_step()


def not_yet(message: str) -> ApplicationError:
    """An error that makes Temporal run the activity again shortly."""
    early = activity.in_activity() and activity.info().attempt < 10
    return ApplicationError(
        message,
        type="NotYet",
        category=ApplicationErrorCategory.BENIGN,
        next_retry_delay=timedelta(seconds=0.5) if early else None,
    )


@asynccontextmanager
async def heartbeating() -> AsyncIterator[None]:
    """Lets Temporal notice a dead worker, and lets the activity notice a closed workflow."""

    async def beat() -> None:
        while activity.in_activity() and not activity.info().is_local:
            await asyncio.sleep(1)
            activity.heartbeat()

    task = asyncio.create_task(beat())
    try:
        yield
    finally:
        task.cancel()
