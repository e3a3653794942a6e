"""Records an archive in today's schema, unless that has a fixture. Its jobs are real ones."""

from contextlib import closing

from activities.archive import history
from activities.archive.database import Database
from activities.archive.files import artifacts
from activities.archive.files.pieces import PieceStore
from activities.archive.log_writer import LogWriter
from activities.archive.store import FileStore
from activities.archive.usage import charge_pods
from muster.files.listing import FILE, FileEntry, digest_of, encode
from muster.models.job import Job
from muster.models.status import ResultPage
from orchestrator.backend.archiving import listed
from scheduler.compression import pack
from scheduler.records.record import JobRecord, is_job
from tests.api.jobs import job
from tests.archive.builders import account, buffer, stamped, use
from tests.upgrade.archive import load, recorded, save
from tests.upgrade.stored_archives import ARCHIVES, dump, read_archive

LINES = [(1, b"1%\r2%\r\n"), (1, b"\xff\n"), *((n, b"%d\n" % n) for n in range(2, 400))]


def finished_records():
    objects = (each["object"] for each in load(recorded("objects")[-1]))
    records = (JobRecord(obj) for obj in objects if obj["kind"] == "PodGroup" and is_job(obj))
    wanted = ("failed", "preempted", "retry", "sweep")
    return {each.name: each for each in records if each.finished and each.name in wanted}.values()


async def store_run(database, store, record):
    name, status = record.name, listed(record, record.status)
    paying = account(record.namespace, group="research", project=name)
    spec = Job.model_validate(job(name, "true # " + "x" * 9000 * (name == "sweep")))
    results = ResultPage(items=status.results, total=len(status.results))
    documents = {history.SPEC: pack(spec), history.results_page(0): pack(results)}
    state = "Preempted" if name == "preempted" else "Succeeded"
    pod = use(name, 30, 150, state, memory=2.0, gpu=0.5)
    await database.write(charge_pods, [(record.uid, paying, pod)])
    entry = history.ArchiveEntry(
        id=record.uid, status=status, account=paying, labels={"kind": name}, documents=documents
    )
    await database.write(history.add_entries, [entry])
    writer, log = LogWriter(database, store), buffer(name, cap=1000, job=record.uid)
    await writer.add(log, stamped([*LINES, (400, b"no end")]))
    writer.end(log, complete=True)
    await writer.flush([log])
    owner, content = artifacts.ArtifactOwner(record.uid, "main", 0), name.encode()
    kept = artifacts.Artifacts(database, PieceStore(database, store, 10_000), 10_000)
    await database.write(artifacts.begin, owner, "pod", namespace_uid="a", writing=1)
    await kept.add_pieces(owner, "pod", [content])
    listing = encode([FileEntry("out/name", FILE, len(content), 0, (digest_of(content),))])
    await kept.add_listing(owner, "pod", listing, True, "")


async def test_record(tmp_path, tmp_path_factory):
    with closing(Database(f"sqlite:///{tmp_path}/archive.db")) as database:
        for record in finished_records():
            await store_run(database, FileStore(str(tmp_path / "store")), record)
    revision, stored = dump(tmp_path)
    stored["reading"] = await read_archive(stored, tmp_path_factory.mktemp("copy"))
    if not (ARCHIVES / f"{revision}.json.xz").exists():
        save(ARCHIVES, revision, stored)
