"""Finished runs: storing, finding and expiring them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, exists, select, tuple_

from activities.archive import tables
from activities.archive.database import in_batches
from activities.archive.tables import documents, jobs, labels, pods
from activities.archive.usage import WIDTHS, UsageAccount, UsageSums
from muster.models.history import ListedJob
from muster.models.status import JobStatus, Phase
from muster.values.base import Model
from scheduler.compression import pack, unpack

SPEC = "spec"
_STATUS = "status"
_MOST_NODES = 100
_SEARCHED_PER_PAGE = 50_000
"""No index finds part of a name, so this bounds what one request reads."""

Position = tuple[float, str]


class ArchiveEntry(Model):
    """All that is kept of one finished run, but for its pods and logs."""

    id: str
    status: ListedJob
    account: UsageAccount
    labels: dict[str, str] = Field(default_factory=dict)
    documents: dict[str, str] = Field(default_factory=dict)
    """Its spec and its pages of results, packed."""
    deleted: bool = False
    """Its user has deleted the job, and with it the name's earlier runs."""

    @property
    def finished(self) -> float:
        assert self.status.finished_at
        return self.status.finished_at.timestamp()


class ArchivedRun(NamedTuple):
    """A run as the archive has it."""

    id: str
    status: JobStatus
    has_logs: bool


@dataclass(frozen=True)
class HistoryFilter:
    """Which runs to list. `namespace_uids` are those that the reader may see, if not all."""

    namespace: str | None = None
    namespace_uids: Collection[str] | None = None
    user: str | None = None
    queue: str | None = None
    phases: Sequence[Phase] = ()
    since: float | None = None
    until: float | None = None
    search: str = ""
    labels: Sequence[str] = ()


def results_page(number: int) -> str:
    return f"results/{number}"


def known_jobs(connection: Connection, ids: Sequence[str]) -> set[str]:
    queries = (select(jobs.c.id).where(jobs.c.id.in_(batch)) for batch in in_batches(ids))
    return {found for query in queries for found in connection.scalars(query)}


def add_entries(connection: Connection, entries: Sequence[ArchiveEntry]) -> None:
    """The first entry for a run counts, so that writing it again changes nothing."""
    known = known_jobs(connection, [entry.id for entry in entries])
    new = list({entry.id: entry for entry in entries if entry.id not in known}.values())
    sums = UsageSums()
    for batch in in_batches(new):
        nodes = {entry.id: set(entry.status.nodes or ()) for entry in batch}
        used = select(pods.c.job, pods.c.node).where(pods.c.job.in_(nodes)).distinct()
        for job, node in connection.execute(used):
            nodes[job].add(node)
        texts, marks = [], []
        for entry in batch:
            status = entry.status.model_copy(
                update={"nodes": sorted(nodes[entry.id])[:_MOST_NODES]}
            )
            for name, packed in (entry.documents | {_STATUS: pack(status)}).items():
                texts.append({"job": entry.id, "name": name, "packed": packed})
            for label in (*entry.labels, *map("=".join, entry.labels.items())):
                marks.append({"job": entry.id, "label": label, "finished": entry.finished})
            counts = {"jobs": 1, "wait": _waited(status), "preemptions": status.preemptions}
            sums.count(entry.account, entry.finished, **counts)
        connection.execute(jobs.insert(), [_row(entry) for entry in batch])
        connection.execute(documents.insert(), texts)
        if marks:
            connection.execute(labels.insert(), marks)
    sums.store(connection)
    for entry in entries:
        if entry.deleted:
            mark_deleted(connection, entry.status.namespace, entry.status.name, entry.finished)


def mark_deleted(connection: Connection, namespace: str, name: str, until: float) -> None:
    """The name's runs stay in history and usage. Their logs are to go."""
    runs = jobs.c.namespace == namespace, jobs.c.name == name, jobs.c.finished <= until
    connection.execute(
        jobs.update().where(*runs, ~jobs.c.deleted).values(deleted=True, logs_since=0)
    )


def find_run(
    connection: Connection, namespace: str, namespace_uid: str | None, name: str, uid: str | None
) -> ArchivedRun | None:
    """That run of the name, or else its latest, unless that was deleted."""
    query = select(jobs.c.id, jobs.c.namespace_uid, jobs.c.deleted, jobs.c.logs_since).where(
        jobs.c.namespace == namespace, jobs.c.name == name, *([jobs.c.uid == uid] if uid else [])
    )
    row = connection.execute(query.order_by(jobs.c.finished.desc()).limit(1)).first()
    if not row or namespace_uid not in (None, row.namespace_uid) or (row.deleted and not uid):
        return None
    packed = read_document(connection, row.id, _STATUS)
    if packed is None:
        return None  # It has just expired.
    return ArchivedRun(row.id, JobStatus.model_validate_json(packed), bool(row.logs_since))


def name_meant(connection: Connection, namespace: str, namespace_uid: str | None, word: str) -> str:
    """The latest job of that name, else of that number, else with that title."""
    for column in (jobs.c.name, jobs.c.number, jobs.c.title):
        query = select(jobs).where(jobs.c.namespace == namespace, column == word)
        row = connection.execute(query.order_by(jobs.c.finished.desc()).limit(1)).first()
        if row and namespace_uid in (None, row.namespace_uid):
            return str(row.name)
    return word


def read_document(connection: Connection, job: str, name: str) -> str | bytes | None:
    query = select(documents.c.packed).where(documents.c.job == job, documents.c.name == name)
    return (packed := connection.scalar(query)) and unpack(packed)


def list_runs(
    connection: Connection, wanted: HistoryFilter, after: Position | None, limit: int
) -> tuple[list[ListedJob], Position | None]:
    """The latest to end first, with the position that the next page follows."""
    finished, key = jobs.c.finished, jobs.c.id
    query = select(finished, key)
    if wanted.labels:  # The first label's index then gives the order.
        first = labels.alias()
        finished, key = first.c.finished, first.c.job
        query = select(finished, key).join(jobs, jobs.c.id == key)
        query = query.where(first.c.label == wanted.labels[0])
    query = query.where(*_conditions(wanted)).order_by(finished.desc(), key.desc())
    if wanted.since is not None:
        query = query.where(finished >= wanted.since)
    # Always with a bound, or SQLite may choose an index that does not give the order.
    query = query.where(finished < (math.inf if wanted.until is None else wanted.until))
    if after:
        query = query.where(tuple_(finished, key) < after)
    last = None
    if wanted.search:
        if last := connection.execute(query.offset(_SEARCHED_PER_PAGE).limit(1)).first():
            query = query.where(tuple_(finished, key) >= tuple(last))
        full_name = jobs.c.namespace + "/" + jobs.c.name
        query = query.where(full_name.contains(wanted.search.lower(), autoescape=True))
    rows = connection.execute(query.limit(limit + 1)).all()
    if len(rows) > limit:
        rows, last = rows[:limit], rows[limit - 1]
    ids = [job for _, job in rows]
    statuses = select(documents).where(documents.c.job.in_(ids), documents.c.name == _STATUS)
    packed = {row.job: row.packed for row in connection.execute(statuses)}
    items = [ListedJob.model_validate_json(unpack(packed[job])) for job in ids if job in packed]
    return items, (last[0], last[1]) if last else None


def with_expired_logs(connection: Connection, before: float, limit: int) -> Sequence[str]:
    expired = select(jobs.c.id).where(jobs.c.logs_since < before)
    return connection.scalars(expired.limit(limit)).all()


def expired_runs(connection: Connection, before: float, limit: int) -> list[str]:
    """With jobs that left pods here but no record, as when a finalizer was forced off."""
    old = select(jobs.c.id).where(jobs.c.finished < before).order_by(jobs.c.finished)
    unrecorded = select(pods.c.job).where(
        pods.c.charged_until < before, ~exists().where(jobs.c.id == pods.c.job)
    )
    queries = old.limit(limit), unrecorded.distinct().limit(limit)
    return [job for query in queries for job in connection.scalars(query)]


def remove_logs(connection: Connection, ids: Sequence[str]) -> None:
    logs, chunks = tables.logs, tables.log_chunks
    theirs = select(logs.c.id).where(logs.c.job.in_(ids))
    connection.execute(chunks.delete().where(chunks.c.log.in_(theirs)))
    connection.execute(logs.delete().where(logs.c.job.in_(ids)))
    connection.execute(jobs.update().where(jobs.c.id.in_(ids)).values(logs_since=None))


def remove_runs(connection: Connection, ids: Sequence[str], before: float) -> None:
    remove_logs(connection, ids)
    for column in (documents.c.job, labels.c.job, pods.c.job, jobs.c.id):
        connection.execute(column.table.delete().where(column.in_(ids)))
    usage = tables.usage
    for width in WIDTHS:
        connection.execute(
            usage.delete().where(usage.c.width == width, usage.c.start < before - width)
        )


def _conditions(wanted: HistoryFilter) -> list[ColumnElement[bool]]:
    equal = {"namespace": wanted.namespace, "submitter": wanted.user, "queue": wanted.queue}
    conditions = [jobs.c[name] == value for name, value in equal.items() if value is not None]
    if wanted.namespace_uids is not None:
        conditions.append(jobs.c.namespace_uid.in_(wanted.namespace_uids))
    if wanted.phases:
        conditions.append(jobs.c.phase.in_([phase.value for phase in wanted.phases]))
    for label in wanted.labels[1:]:
        conditions.append(exists().where(labels.c.job == jobs.c.id, labels.c.label == label))
    return conditions


def _row(entry: ArchiveEntry) -> dict[str, object]:
    status, account = entry.status, entry.account
    return {
        "id": entry.id,
        "namespace": status.namespace,
        "namespace_uid": account.namespace_uid,
        "name": status.name,
        "uid": status.uid or "",
        "number": status.number and str(status.number),
        "title": status.title,
        "submitter": account.user,
        "queue": account.queue,
        "phase": status.phase.value,
        "finished": entry.finished,
        "deleted": False,
        "logs_since": entry.finished,
    }


def _waited(status: JobStatus) -> float:
    """Its time in the queue. Of a timeline that has lost its start, the first wait is added."""
    steps = status.timeline
    waits = [end.time - at.time for at, end in pairwise(steps) if at.phase is Phase.QUEUED]
    if steps and status.submitted_at and status.started_at and status.started_at < steps[0].time:
        waits.append(status.started_at - status.submitted_at)
    return sum(wait.total_seconds() for wait in waits)
