"""History and usage, on SQLite and, as `long`, on PostgreSQL."""

import asyncio
import csv
import io
import random
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from activities.archive import history, tables
from activities.archive.database import Database, migrate
from activities.archive.health import ArchiveUnavailable
from activities.archive.history import HistoryFilter, add_entries, find_run, list_runs
from activities.archive.shared_gpus import SharedGpus
from activities.archive.store import FileStore
from activities.archive.usage import DAY, HOUR, charge_pods, list_pods, report_usage
from muster import MusterError, Phase
from muster.models.history import UsageKey
from orchestrator.cli.cluster.usage import as_csv
from orchestrator.health import split_archive
from orchestrator.settings import Settings
from scheduler.core.model.plan import DeviceUse
from tests.archive.builders import MIDNIGHT, account, entry, use


async def names(database, limit=100, **filters):
    found, after = [], None
    while True:
        page, after = await database.read(list_runs, HistoryFilter(**filters), after, limit)
        found += [job.name for job in page]
        if not after:
            return found


async def used(database, by="queue", since=0, until=40 * DAY, **options):
    span = MIDNIGHT + since, MIDNIGHT + until
    return await database.read(report_usage, UsageKey(by), *span, **options)


async def test_the_migrations_make_the_schema_and_leave_a_newer_one(database):
    def differences(connection):
        return compare_metadata(MigrationContext.configure(connection), tables.metadata)

    assert await database.read(differences) == []
    await database.write(
        lambda c: c.exec_driver_sql("UPDATE alembic_version SET version_num = 'x'")
    )
    await database.write(migrate)


async def test_a_migrated_database_opens_without_alembic(database, monkeypatch):
    await database.probe()
    monkeypatch.setitem(sys.modules, "alembic", None)
    await database.write(migrate)
    await database.write(
        lambda c: c.exec_driver_sql("UPDATE alembic_version SET version_num = '0001'")
    )
    with pytest.raises(ImportError):
        await database.write(migrate)


async def test_replicas_that_start_together_migrate_once(kind, request, tmp_path):
    url = f"sqlite:///{tmp_path}/db" if kind == "files" else request.getfixturevalue("postgres")()
    replicas = [Database(url) for _ in range(3)]
    await asyncio.gather(*(each.write(add_entries, [entry("a")]) for each in replicas))
    assert [row.jobs for row in await used(replicas[0])] == [1]


async def test_history_is_filtered_and_paged_newest_first(database, monkeypatch):
    entries = [
        entry("train-1", 1, labels={"team": "x", "tier": "1"}),
        entry("train-2", 2, labels={"team": "x"}, user="bo\0b", phase="Failed"),
        entry("sweep", 2, namespace="other", queue="gpu", labels={"team": "y"}),
        entry("train-3", 4, phase="Cancelled"),
    ]
    await database.write(add_entries, entries)
    monkeypatch.setattr(history, "_SEARCHED_PER_PAGE", 1)
    cases = [
        ({}, ["train-3", "train-2", "sweep", "train-1"]),
        ({"namespace": "other"}, ["sweep"]),
        ({"namespace_uids": ["uid-other"]}, ["sweep"]),
        ({"namespace_uids": []}, []),
        ({"user": "bo\0b"}, ["train-2"]),
        ({"queue": "gpu"}, ["sweep"]),
        ({"phases": [Phase.FAILED, Phase.CANCELLED]}, ["train-3", "train-2"]),
        ({"since": MIDNIGHT + 2, "until": MIDNIGHT + 4}, ["train-2", "sweep"]),
        ({"search": "Team/Train-1"}, ["train-1"]),
        ({"search": "%"}, []),
        ({"labels": ["team=x"]}, ["train-2", "train-1"]),
        ({"labels": ["team", "tier=1"]}, ["train-1"]),
    ]
    for filters, expected in cases:
        assert await names(database, **filters) == expected, filters
        assert await names(database, limit=1, **filters) == expected, filters


async def test_the_work_for_a_page_does_not_grow_with_the_history(tmp_path, monkeypatch):
    rare = {"phases": [Phase.CANCELLED]}
    owners = [{"user": "ada"}, {"queue": "default"}, {"namespace": "team"}]
    owners.append({"namespace_uids": ["uid-team", "uid-other"]})
    filters = [*owners, *(each | rare for each in owners), {"search": "nothing"}]
    filters.append({"namespace_uids": ["uid-other"], "phases": [Phase.SUCCEEDED]})

    def steps(connection, wanted):
        counted = []
        connection.connection.set_progress_handler(lambda: counted.append(1), 1)
        list_runs(connection, HistoryFilter(**wanted), None, 10)
        return len(counted)

    monkeypatch.setattr(history, "_SEARCHED_PER_PAGE", 50)
    database, work = Database(f"sqlite:///{tmp_path}/archive.db"), []
    for size in (100, 1000):
        await database.write(add_entries, [entry(f"j{n}", n) for n in range(size)])
        work.append([await database.read(steps, wanted) for wanted in filters])
    assert [each for each, few, many in zip(filters, *work, strict=True) if many > 2 * few] == []


async def test_a_name_stands_for_its_latest_run_in_this_namespace_until_it_is_deleted(database):
    async def found(uid=None, namespace_uid="uid-team"):
        run = await database.read(find_run, "team", namespace_uid, "a", uid)
        return run and (run.id, run.has_logs)

    await database.write(add_entries, [entry("two", 2, "a"), entry("one", 1, "a")])
    assert (await found(), await found("one")) == (("two", True), ("one", True))
    assert await found(namespace_uid="made-again") is None
    await database.write(add_entries, [entry("two", 2, "a", deleted=True)])
    assert (await found(), await found("one")) == (None, ("one", False))
    assert await names(database) == ["a", "a"]
    await database.write(add_entries, [entry("three", 3, "a")])
    assert await found() == ("three", True)


async def test_a_pod_is_charged_once_and_its_work_is_lost_to_preemption(database):
    size = {"cpu": 2.0, "memory": 4.0, "gpu": 0.5}
    steps = [(HOUR, "Running"), (HOUR, "Running"), (HOUR // 2, "Running"), (3 * HOUR, "Preempted")]
    for until, state in [*steps, (4 * HOUR, "Stopped")]:
        await database.write(charge_pods, [("a", account(), use("p", 0, until, state, **size))])
    await database.write(charge_pods, [("a", account(), use("q", 0, HOUR, "Succeeded", **size))])
    (row,) = await used(database)
    assert (row.cpu_hours, row.memory_gib_hours, row.gpu_hours) == (8, 16, 2)
    assert (row.lost_cpu_hours, row.lost_memory_gib_hours, row.lost_gpu_hours) == (6, 12, 1.5)
    assert [row.cpu_hours for row in await used(database, step=HOUR)] == [4, 2, 2]
    assert await used(database, namespace_uids=["uid-other"]) == []
    page = await database.read(list_pods, "a", (), 0, 1)
    assert ([pod.state for pod in page.items], page.total, page.next) == (["Preempted"], 2, 1)


async def test_a_shared_claims_gpus_are_charged_once_while_any_pod_has_them(database):
    devices = [DeviceUse("team/ours", "gpu", "any", "gpu.nvidia.com/n1", name) for name in "ab"]
    shared = SharedGpus()
    steps = [(pod, 1, "Running") for pod in "pqr"]
    steps += [("p", 2, "Succeeded"), ("q", 3, "Succeeded"), ("r", 4, "Running"), ("r", 5, "Failed")]
    for pod, hours, state in steps:
        noted = shared.charged(use(pod, 0, hours * HOUR, state, gpu=0), devices)
        await database.write(charge_pods, [("a", account(), noted)])
    assert [row.gpu_hours for row in await used(database, step=HOUR)] == [2] * 5


async def test_usage_in_any_span_is_the_sum_of_the_pods_overlaps(database):
    rng = random.Random(1)
    spans = [sorted(rng.uniform(0, 3 * DAY) for _ in "ab") for _ in range(6)]
    uses = [("a", account(), use(f"p{n}", *span, "Failed")) for n, span in enumerate(spans)]
    await database.write(charge_pods, uses)
    for _ in range(30):
        since, until = sorted(rng.randrange(0, 3 * DAY, rng.choice([60, HOUR])) for _ in "ab")
        expected = sum(max(min(end, until) - max(start, since), 0) for start, end in spans)
        rows = await used(database, since=since, until=until)
        assert sum(row.cpu_hours for row in rows) == pytest.approx(expected / HOUR, abs=1e-6)


async def test_what_has_expired_leaves_no_row(database):
    await database.write(charge_pods, [(job, account(), use(job, 0, 5)) for job in ("a", "lost")])
    await database.write(add_entries, [entry("a", 5, labels={"x": "y"}), entry("b", 9 * DAY)])
    before = MIDNIGHT + 5 * DAY
    expired = await database.read(history.expired_runs, before, 10)
    await database.write(history.remove_runs, expired, before)
    assert (expired, await names(database)) == (["a", "lost"], ["b"])
    assert [(row.jobs, row.cpu_hours) for row in await used(database)] == [(1, 0)]
    for table, left in ((tables.pods, 0), (tables.labels, 0), (tables.documents, 1)):
        assert len(await database.read(lambda c, t=table: c.execute(t.select()).all())) == left


async def test_csv_cells_stay_text(database):
    projects = ["=1+1", "+x", "-x", "@x", "\tx", "007", 'a,"b"\nc', "plain"]
    await database.write(add_entries, [entry(f"j{n}", project=p) for n, p in enumerate(projects)])
    header, *rows = csv.reader(io.StringIO(as_csv("project", await used(database, "project"))))
    assert header[:3] == ["project", "jobs", "cpuHours"]
    assert {row[0] for row in rows} == {f"'{p}" for p in projects[:6]} | set(projects[6:])


async def test_a_full_disk_shows_until_a_write_lands(tmp_path):
    def fill(connection, pages):
        connection.exec_driver_sql(f"PRAGMA max_page_count = {pages}")
        add_entries(connection, [entry(f"j{number}") for number in range(300)])

    database = Database(f"sqlite:///{tmp_path}/archive.db")
    with pytest.raises(ArchiveUnavailable, match="disk is full"):
        await database.write(fill, 1)
    assert await names(database) == [] and "disk is full" in database.health.problem
    await database.write(fill, 10**6)
    assert not database.health.problem


@pytest.mark.parametrize("url", ["mysql://host/db", "sqlite://", "secret"])
def test_a_wrong_url_is_refused_without_being_shown(url):
    with pytest.raises(MusterError, match="MUSTER_DATABASE_URL") as refusal:
        Database(url)
    assert "secret" not in str(refusal.value)
    with pytest.raises(MusterError, match="MUSTER_STORE_URL"):
        FileStore("ftp://host/folder")


def test_replicas_on_two_machines_need_an_archive_that_both_reach():
    local, half = Settings(), Settings(database_url="postgresql://db/muster")
    assert split_archive(local, "host-a", "host-a-0badf00d") == {}
    assert split_archive(local, "host-a", None) == {}
    assert list(split_archive(local, "host-a", "host-b-0badf00d")) == ["database", "store"]
    assert list(split_archive(half, "host-a", "host-b-0badf00d")) == ["store"]
