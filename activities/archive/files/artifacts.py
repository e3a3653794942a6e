"""What pods have kept: for each index of each task, the files of its latest save."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, or_, select

from activities.archive.database import Database, in_batches
from activities.archive.files.pieces import PieceStore, digests_in, keep_only, locate
from activities.archive.files.uploads import checked_listing
from activities.archive.tables import artifacts, jobs, pieces
from muster.errors import JobConflict
from muster.files.listing import BATCH_BYTES, digest_of


class ArtifactOwner(NamedTuple):
    """One index of one task of one run. Its pods, one after another, write the same files."""

    job: str
    task: str
    index: int  # type: ignore[assignment]

    @property
    def scope(self) -> str:
        return f"artifacts/{self.job}/{self.task}/{self.index}"


@dataclass(frozen=True)
class ArtifactRow:
    """A row of the table `artifacts`."""

    job: str
    task: str
    index: int
    namespace_uid: str
    resumes: str | None
    pod: str
    writing: int
    listing: str | None
    attempt: int | None
    saved: float
    final: bool
    problem: str

    @property
    def scope(self) -> str:
        return ArtifactOwner(self.job, self.task, self.index).scope


class Artifacts:
    """A save counts only once all of it is stored, so a broken one leaves the one before."""

    def __init__(self, database: Database, store: PieceStore, max_size: int) -> None:
        self._database = database
        self._store = store
        self._max_size = max_size

    async def add_pieces(
        self, owner: ArtifactOwner, pod_uid: str, contents: Sequence[bytes | memoryview]
    ) -> None:
        row = await self._database.read(_row, owner, pod_uid)
        # Room for the latest save, the one before it, and the one on its way.
        most = 3 * (self._max_size + BATCH_BYTES)
        await self._store.add(owner.scope, row.namespace_uid, contents, most)

    async def add_listing(
        self, owner: ArtifactOwner, pod_uid: str, data: bytes, final: bool, problem: str
    ) -> set[str]:
        """Returns the pieces that are missing. With none, these are now the owner's files."""
        wanted = digests_in(await checked_listing(data, self._max_size, "MUSTER_MAX_ARTIFACT_SIZE"))
        row = await self._database.read(_row, owner, pod_uid)
        # Someone may be downloading the save before this one.
        kept = wanted | {listing := digest_of(data)}
        if row.listing:
            kept |= digests_in(await self._store.listing(owner.scope, row.listing)) | {row.listing}
        missing = wanted - (await self._database.read(locate, owner.scope, list(wanted))).keys()
        if missing:
            await self._database.write(_prune, owner, pod_uid, kept)
        else:
            await self.add_pieces(owner, pod_uid, [data])
            values = {"listing": listing, "final": final, "problem": problem, "saved": time.time()}
            kept = wanted | {listing} if final else kept
            await self._database.write(_prune, owner, pod_uid, kept, **values, attempt=row.writing)
        await self._store.collect(owner.scope)
        return missing


def begin(connection: Connection, /, owner: ArtifactOwner, pod_uid: str, **facts: object) -> None:
    """From now on only this pod writes the owner's files."""
    values = {"pod": pod_uid, "final": False, "problem": "", **facts}
    if not connection.execute(artifacts.update().where(*_is(owner)).values(values)).rowcount:
        connection.execute(artifacts.insert(), {**owner._asdict(), "saved": time.time(), **values})


def note_problem(connection: Connection, owner: ArtifactOwner, pod_uid: str, text: str) -> None:
    theirs = *_is(owner), artifacts.c.pod == pod_uid
    connection.execute(artifacts.update().where(*theirs).values(problem=text))


def of_owners(connection: Connection, owners: Sequence[ArtifactOwner]) -> list[ArtifactRow]:
    queries = (select(artifacts).where(*_is(owner)) for owner in owners)
    return [row for query in queries for row in _rows(connection, query)]


def of_job(connection: Connection, job: str) -> Sequence[ArtifactRow]:
    query = select(artifacts).where(artifacts.c.job == job)
    return _rows(connection, query.order_by(artifacts.c.task, artifacts.c.index))


def of_reruns(
    connection: Connection, namespace_uid: str | None, sweep: str, since: float
) -> Sequence[ArtifactRow]:
    """Of the jobs that have resumed a sweep, the latest save last."""
    query = select(artifacts).where(
        artifacts.c.namespace_uid == namespace_uid,
        artifacts.c.resumes == sweep,
        artifacts.c.saved > since,
    )
    return _rows(connection, query.order_by(artifacts.c.saved))


def expiring(connection: Connection, before: float) -> set[str]:
    """The jobs that were deleted or ended before then, and those with old files and no record."""
    query = select(artifacts.c.job).outerjoin(jobs, jobs.c.id == artifacts.c.job)
    unrecorded = jobs.c.id.is_(None) & (artifacts.c.saved < before)
    query = query.where(or_(jobs.c.deleted, jobs.c.finished < before, unrecorded))
    return set(connection.scalars(query.distinct()))


def remove(connection: Connection, job: str) -> None:
    scopes = [row.scope for row in of_job(connection, job)]
    for batch in in_batches(scopes):
        connection.execute(pieces.delete().where(pieces.c.scope.in_(batch)))
    connection.execute(artifacts.delete().where(artifacts.c.job == job))


def _rows(connection: Connection, query: Select[Any]) -> list[ArtifactRow]:
    return [ArtifactRow(**row) for row in connection.execute(query).mappings()]


def _is(owner: ArtifactOwner) -> list[ColumnElement[bool]]:
    return [artifacts.c[name] == value for name, value in owner._asdict().items()]


def _row(connection: Connection, owner: ArtifactOwner, pod_uid: str) -> ArtifactRow:
    rows = of_owners(connection, [owner])
    if not (rows and rows[0].pod == pod_uid):
        raise JobConflict("a later pod has taken this one's place")
    return rows[0]


def _prune(
    connection: Connection,
    /,
    owner: ArtifactOwner,
    pod_uid: str,
    kept: Collection[str],
    **values: object,
) -> None:
    _row(connection, owner, pod_uid)
    keep_only(connection, owner.scope, kept)
    if values:
        connection.execute(artifacts.update().where(*_is(owner)).values(values))
