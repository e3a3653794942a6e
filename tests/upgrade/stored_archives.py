"""Archives on disk, one for each revision of the schema, and what today's code reads in one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from activities.archive import history, usage
from activities.archive.database import Database
from activities.archive.files import artifacts
from activities.archive.files.pieces import PieceStore
from activities.archive.log_chunks import START, logs_of
from activities.archive.log_reader import LogReader, interleave
from activities.archive.store import FileStore
from muster.models.history import UsageKey
from muster.models.job import Job
from muster.models.status import ResultPage

ARCHIVES = Path(__file__).with_name("archive_fixtures")


def dump(folder):
    """The schema's revision, with the database as SQL and the store's objects."""
    with closing(sqlite3.connect(folder / "archive.db")) as database:
        database.execute("BEGIN")
        (revision,) = database.execute("SELECT version_num FROM alembic_version").fetchone()
        sql = "\n".join(database.iterdump())
    store = folder / "store"
    files = (path for path in store.glob("*/**/*") if path.is_file())
    objects = {str(path.relative_to(store)): path.read_bytes().hex() for path in files}
    return revision, {"sql": sql, "objects": objects}


async def read_archive(stored, folder):
    with closing(sqlite3.connect(folder / "archive.db")) as connection:
        connection.executescript(stored["sql"])
    database, store = Database(f"sqlite:///{folder}/archive.db"), FileStore(str(folder / "store"))
    for path, data in stored["objects"].items():
        await store.put(path, bytes.fromhex(data))
    with closing(database):
        listed, _ = await database.read(history.list_runs, history.HistoryFilter(), None, 100)
        sweeps = history.HistoryFilter(labels=["kind=sweep"])
        labelled, _ = await database.read(history.list_runs, sweeps, None, 100)
        sums = {by: await database.read(usage.report_usage, by, 0, 2**33) for by in UsageKey}
        return {
            "runs": {job.name: await _read_run(database, store, job) for job in listed},
            "labelled": [job.name for job in labelled],
            "usage": {by.value: [row.to_json() for row in rows] for by, rows in sums.items()},
        }


async def _read_run(database, store, job):
    run = await database.read(history.find_run, job.namespace, None, job.name, job.uid)
    spec = await database.read(history.read_document, run.id, history.SPEC)
    results = await database.read(history.read_document, run.id, history.results_page(0))
    logs = await database.read(logs_of, run.id)
    readers = [LogReader(database, store, log, START) for log in logs]
    return {
        "listed": job.to_json(),
        "status": run.status.to_json(),
        "spec": Job.model_validate_json(spec).to_json(),
        "results": results and ResultPage.model_validate_json(results).to_json(),
        "pods": (await database.read(usage.list_pods, run.id, (), 0, 100)).to_json(),
        "log": b"".join([text async for _, text in interleave(readers)]).decode(errors="replace"),
        "files": await _read_files(database, PieceStore(database, store, 0), run.id),
    }


async def _read_files(database, pieces, job):
    return {
        entry.path: b"".join([p async for p in await pieces.read(row.scope, entry.pieces)]).hex()
        for row in await database.read(artifacts.of_job, job)
        for entry in await pieces.listing(row.scope, row.listing)
    }
