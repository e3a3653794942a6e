"""Folders that users have sent. Those of one namespace share their content, and no others do."""

import asyncio
from collections.abc import Collection, Sequence

from cachetools import TTLCache
from sqlalchemy import Connection, select

from activities.archive.database import Database
from activities.archive.files.pieces import PieceStore, digests_in, touch
from activities.archive.tables import pieces
from muster.errors import InvalidJob, JobNotFound
from muster.files.listing import FileEntry, decode, digest_of, in_units, total_size
from muster.models.wire import TooLarge

_PREFIX = "uploads/"


def upload_scope(namespace_uid: str | None) -> str:
    """By UID, since a namespace's name can pass to another tenant."""
    return f"{_PREFIX}{namespace_uid}"


async def checked_listing(data: bytes, limit: int, setting: str) -> list[FileEntry]:
    entries = await asyncio.to_thread(decode, data)
    if (size := total_size(entries)) > limit:
        raise TooLarge(f"the files have {in_units(size)}, and {setting} is {in_units(limit)}")
    return entries


class Uploads:
    """Each use of an upload restarts the retention of all its content."""

    def __init__(self, database: Database, store: PieceStore, max_size: int) -> None:
        self._database = database
        self._store = store
        self.max_size = max_size
        self._recent: TTLCache[tuple[str, str], set[str]] = TTLCache(
            200_000, 30, getsizeof=lambda digests: min(len(digests), 200_000)
        )

    async def add_pieces(self, scope: str, contents: Sequence[bytes | memoryview]) -> None:
        await self._store.add(scope, scope.removeprefix(_PREFIX), contents)

    async def add_listing(self, scope: str, data: bytes) -> set[str]:
        """Returns the pieces that are missing. With none, the upload is stored."""
        wanted = digests_in(await checked_listing(data, self.max_size, "MUSTER_MAX_UPLOAD_SIZE"))
        if missing := wanted - (await self._database.write(touch, scope, wanted)).keys():
            return missing
        await self.add_pieces(scope, [data])
        return await self._database.write(_use, scope, digest_of(data), wanted)

    async def use(self, scope: str, listing: str) -> set[str]:
        """The digests of all that is in it. Raises InvalidJob if the scope has no such upload."""
        return self._recent.get((scope, listing)) or await self.renew(scope, listing)

    async def renew(self, scope: str, listing: str) -> set[str]:
        try:
            wanted = digests_in(await self._store.listing(scope, listing))
            whole = not await self._database.write(_use, scope, listing, wanted)
        except (JobNotFound, InvalidJob):
            whole = False
        if not whole:
            raise InvalidJob(
                "upload: the namespace has no such upload, or it has expired; use --upload again"
            )
        digests = self._recent[scope, listing] = wanted | {listing}
        return digests


def expiring(connection: Connection, before: float) -> set[tuple[str, str]]:
    """The scope and listing of each upload whose time is up."""
    query = select(pieces.c.scope, pieces.c.digest).where(pieces.c.upload, pieces.c.used < before)
    return {(row.scope, row.digest) for row in connection.execute(query)}


def expire(connection: Connection, before: float) -> None:
    connection.execute(
        pieces.delete().where(pieces.c.used < before, pieces.c.scope.startswith(_PREFIX))
    )


def _use(connection: Connection, scope: str, listing: str, wanted: Collection[str]) -> set[str]:
    """The listing is touched first, so that no piece of it expires before it does."""
    touch(connection, scope, [listing])
    itself = pieces.c.scope == scope, pieces.c.digest == listing
    connection.execute(pieces.update().where(*itself).values(upload=True))
    return {*wanted} - touch(connection, scope, wanted).keys()
