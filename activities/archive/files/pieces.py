"""Content by its SHA-256, within a scope. A digest means nothing outside the scope that has it."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select

from activities.archive.database import Database, in_batches
from activities.archive.health import ArchiveUnavailable
from activities.archive.store import FileStore
from activities.archive.tables import packs, pieces
from muster.errors import JobNotFound
from muster.files.listing import BATCH_BYTES, FileEntry, decode, digest_of, in_units
from muster.models.wire import TooLarge
from scheduler.concurrency import map_concurrently

_SMALL_BYTES = 256 << 10
"""The smaller pieces of one request share an object. It stays until all of them have gone."""
_WRITE_SECONDS = 3600
_PACKS_AT_ONCE = 500


class PackSpan(NamedTuple):
    """Where some bytes are in the store."""

    pack: str
    start: int
    size: int


class PieceStore:
    """A row for an object comes before the object, and goes after it, so none is left unnamed."""

    def __init__(self, database: Database, store: FileStore, namespace_size: int) -> None:
        self._database = database
        self._store = store
        self._namespace_size = namespace_size

    async def check_room(self, namespace_uid: str) -> None:
        """Raises TooLarge once the namespace is full. The batches on their way may go over."""
        stored = await self._database.read(_stored, packs.c.namespace_uid == namespace_uid)
        if stored >= self._namespace_size:
            raise TooLarge(
                f"the namespace's files have used up its {in_units(self._namespace_size)} "
                "(MUSTER_MAX_NAMESPACE_FILES_SIZE); `muster delete` frees a job's artifacts"
            )

    async def add(
        self,
        scope: str,
        namespace_uid: str,
        contents: Sequence[bytes | memoryview],
        most: int | None = None,
    ) -> None:
        """`most` limits the bytes in the scope."""
        new = await asyncio.to_thread(lambda: {digest_of(each): each for each in contents})
        for known in await self._database.read(locate, scope, list(new)):
            del new[known]
        small = [digest for digest, data in new.items() if len(data) < _SMALL_BYTES]
        groups = [small, *([digest] for digest in new.keys() - small)]
        packed = {f"{scope}/{uuid.uuid4().hex}": group for group in groups if group}
        sizes = {path: sum(len(new[digest]) for digest in group) for path, group in packed.items()}
        if not packed:
            return
        await self.check_room(namespace_uid)
        await self._database.write(_reserve, scope, namespace_uid, sizes, most)
        spans = {}
        for path, group in packed.items():
            await self._store.put(path, b"".join(new[digest] for digest in group))
            start = 0
            for digest in group:
                spans[digest] = PackSpan(path, start, len(new[digest]))
                start += len(new[digest])
        await self._database.write(_index, scope, spans)

    async def read(self, scope: str, digests: Sequence[str]) -> AsyncIterator[bytes]:
        """The pieces in a row. It raises what it can before the first is read."""
        found = await self._database.read(locate, scope, digests)
        if found.keys() != {*digests}:
            raise JobNotFound("the files have just been replaced, or have expired")
        if sum(found[digest].size for digest in digests) > BATCH_BYTES:
            raise TooLarge(f"ask for at most {in_units(BATCH_BYTES)} at a time")
        spans: list[PackSpan] = []
        for span in map(found.__getitem__, digests):
            last = spans[-1] if spans else None
            if last and (last.pack, last.start + last.size) == (span.pack, span.start):
                spans[-1] = last._replace(size=last.size + span.size)
            else:
                spans.append(span)
        return self._contents(spans)

    async def listing(self, scope: str, digest: str) -> list[FileEntry]:
        data = b"".join([part async for part in await self.read(scope, [digest])])
        return await asyncio.to_thread(decode, data)

    async def collect(self, scope: str | None = None) -> None:
        """Delete the objects that hold no piece."""
        while paths := await self._database.read(_unused, scope):
            await map_concurrently(self._store.delete, paths, 8)
            await self._database.write(_forget, paths)

    async def _contents(self, spans: list[PackSpan]) -> AsyncIterator[bytes]:
        for pack, start, size in spans:
            if (data := await self._store.read(pack, start, start + size)) is None:
                raise ArchiveUnavailable(f"the archive's store has lost {pack}")
            yield data


def digests_in(entries: Collection[FileEntry]) -> set[str]:
    return {piece for entry in entries for piece in entry.pieces}


def locate(connection: Connection, scope: str, digests: Sequence[str]) -> dict[str, PackSpan]:
    query = select(pieces).where(pieces.c.scope == scope)
    return {
        row.digest: PackSpan(row.pack, row.start, row.size)
        for batch in in_batches(digests)
        for row in connection.execute(query.where(pieces.c.digest.in_(batch)))
    }


def touch(connection: Connection, scope: str, digests: Collection[str]) -> dict[str, PackSpan]:
    """Restart the retention of those that are there, and return them."""
    now = time.time()
    for batch in in_batches(list(digests)):
        theirs = pieces.c.scope == scope, pieces.c.digest.in_(batch)
        connection.execute(pieces.update().where(*theirs).values(used=now))
    return locate(connection, scope, list(digests))


def keep_only(connection: Connection, scope: str, wanted: Collection[str]) -> None:
    stored = connection.scalars(select(pieces.c.digest).where(pieces.c.scope == scope))
    for batch in in_batches([digest for digest in stored if digest not in wanted]):
        connection.execute(
            pieces.delete().where(pieces.c.scope == scope, pieces.c.digest.in_(batch))
        )


def _stored(connection: Connection, which: ColumnElement[bool]) -> int:
    return connection.scalar(select(func.sum(packs.c.size)).where(which)) or 0


def _reserve(
    connection: Connection,
    scope: str,
    namespace_uid: str,
    sizes: Mapping[str, int],
    most: int | None,
) -> None:
    if most and _stored(connection, packs.c.scope == scope) + sum(sizes.values()) > most:
        raise TooLarge(f"the {in_units(most)} for these files in the archive are used up")
    until = time.time() + _WRITE_SECONDS
    row = {"scope": scope, "namespace_uid": namespace_uid, "writing_until": until}
    connection.execute(packs.insert(), [row | {"path": p, "size": n} for p, n in sizes.items()])


def _index(connection: Connection, scope: str, spans: Mapping[str, PackSpan]) -> None:
    known, now = locate(connection, scope, list(spans)), time.time()
    rows = [
        {"scope": scope, "digest": digest, "used": now, "upload": False, **span._asdict()}
        for digest, span in spans.items()
        if digest not in known
    ]
    if rows:
        connection.execute(pieces.insert(), rows)
    paths = {span.pack for span in spans.values()}
    connection.execute(packs.update().where(packs.c.path.in_(paths)).values(writing_until=0))


def _unused(connection: Connection, scope: str | None) -> Sequence[str]:
    query = select(packs.c.path).where(
        packs.c.writing_until < time.time(),
        ~exists().where(pieces.c.pack == packs.c.path),
        *([packs.c.scope == scope] if scope else []),
    )
    return connection.scalars(query.limit(_PACKS_AT_ONCE)).all()


def _forget(connection: Connection, paths: Sequence[str]) -> None:
    connection.execute(packs.delete().where(packs.c.path.in_(paths)))
