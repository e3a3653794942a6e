"""Runs transactions on SQLite or PostgreSQL, off the event loop."""

import asyncio
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import URL, Connection, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from activities.archive import tables
from activities.archive.health import WriteHealth
from muster.errors import MusterError

P = ParamSpec("P")
T = TypeVar("T")

_READ_SECONDS, _WRITE_SECONDS = 10, 20
_POSTGRES = {"connect_timeout": 3, "tcp_user_timeout": 15_000, "keepalives_idle": 10}
# Writers take turns, as in SQLite. One that dies in its turn loses it.
_POSTGRES_WRITE = (
    "SELECT set_config('idle_in_transaction_session_timeout', '15s', true), "
    "pg_advisory_xact_lock(7236842211)"
)
_MOST_PARAMETERS = 500
_MIGRATIONS = Path(__file__).parent / "migrations" / "versions"


class Database:
    """The archive's database. It connects, and migrates the schema, on first use."""

    def __init__(self, url: str | URL) -> None:
        try:
            url = make_url(url)
        except (ArgumentError, ValueError):
            raise MusterError("MUSTER_DATABASE_URL: it is not a URL") from None
        self._file: Path | None = None
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            self._file = Path(str(url.database))
            self._engine = create_engine(url.set(drivername="sqlite"))
            event.listen(self._engine, "connect", _prepare_sqlite)
        elif url.get_backend_name() in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
            try:
                self._engine = create_engine(url, connect_args=_POSTGRES, pool_pre_ping=True)
            except ImportError as error:
                raise MusterError(
                    "MUSTER_DATABASE_URL: PostgreSQL needs `pip install muster-scheduler[postgres]`"
                ) from error
        else:
            raise MusterError("MUSTER_DATABASE_URL: must be sqlite:///FILE or postgresql://...")
        self.health = WriteHealth("database")
        self._readers = ThreadPoolExecutor(4, "archive-read")
        self._writer = ThreadPoolExecutor(1, "archive-write")
        self._migrating = threading.Lock()
        self._migrated = False

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._run(lambda connection: query(connection, *args, **kwargs), writing=False)

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """One transaction, beside which no other writes. After an error it may yet have landed."""
        return await self._run(lambda connection: change(connection, *args, **kwargs), writing=True)

    async def probe(self) -> None:
        await self.write(_beat)

    def close(self) -> None:
        for threads in (self._readers, self._writer):
            threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    async def _run(self, work: Callable[[Connection], T], writing: bool) -> T:
        def on_its_thread() -> T:
            with self._migrating:
                if not self._migrated:
                    self._create()
            return self._transact(work, writing)

        threads = self._writer if writing else self._readers
        try:
            async with asyncio.timeout(_WRITE_SECONDS if writing else _READ_SECONDS):
                result = await asyncio.wrap_future(threads.submit(on_its_thread))
        except (SQLAlchemyError, OSError) as error:
            # The driver's own error leaves out the statement, and so users' data.
            raise self.health.failed(getattr(error, "orig", error), writing=writing) from error
        if writing:
            self.health.succeeded()
        return result

    def _create(self) -> None:
        if self._file:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._file.touch(0o600)
        self._transact(migrate, writing=True)
        self._migrated = True

    def _transact(self, work: Callable[[Connection], T], writing: bool) -> T:
        with self._engine.begin() as connection:
            if writing:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if self._file else _POSTGRES_WRITE)
            return work(connection)


def migrate(connection: Connection) -> None:
    """A newer release's schema is left as it is, so migrations only add."""
    if _is_migrated(connection):
        return
    logging.getLogger("alembic").setLevel(logging.WARNING)
    from alembic import command  # Slow to import.
    from alembic.config import Config
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "activities.archive:migrations")
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if MigrationContext.configure(connection).get_current_revision() in {None, *known}:
        command.upgrade(config, "head")


def _is_migrated(connection: Connection) -> bool:
    """Spares a restart the import of Alembic. A migration's file name starts with its revision."""
    if not inspect(connection).has_table("alembic_version"):
        return False
    newest = max(file.name for file in _MIGRATIONS.glob("[0-9]*.py")).partition("_")[0]
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == newest


def in_batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Few enough for one `IN (...)`."""
    size = _MOST_PARAMETERS
    return (items[start : start + size] for start in range(0, len(items), size))


def _beat(connection: Connection) -> None:
    connection.execute(tables.heartbeat.delete())
    connection.execute(tables.heartbeat.insert(), {"time": time.time()})


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # The driver would begin transactions too late.
    connection.execute("PRAGMA journal_mode=WAL")
