"""Jobs outlive their PodGroups."""

import asyncio
import csv
import io
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from muster import JobNotFound, Phase
from muster.models.wire import Forbidden
from orchestrator.doctor import services
from tests.api.jobs import job, reach
from tests.cli.conftest import cluster, no_surroundings  # noqa: F401
from tests.cli.running import muster
from tests.support.waiting import wait_for

READS_JOBS = {
    "apiGroups": ["scheduling.volcano.sh"],
    "resources": ["podgroups"],
    "verbs": ["get", "list"],
}


def expire(kube, client, name):
    wait_for(lambda: not kube.get("PodGroup", name, client.namespace))


@pytest.mark.usefixtures("cluster")
def test_a_job_can_be_read_rerun_and_waited_for_after_its_ttl(client, kube):
    script = "echo rate $RATE; head -c 4000 /dev/zero | tr '\\0' x >$MUSTER_TERMINATION_LOG; "
    sweep = {"parameters": {"RATE": [f"0.{n}" for n in range(18)]}}
    marks = {"labels": {"kind": "trial"}, "annotations": {"lsf.ibm.com/project": "=p"}}
    document = job("a", script + "[ $RATE != 0.7 ]", sweep=sweep, ttlSecondsAfterFinished=0)
    client.submit(document | marks)
    ended, spec = client.wait("a"), client.spec("a")
    assert len(ended.results) == 18 and client.status("a", all_results=False).results_omitted
    assert client.history()
    kube.delete("PodGroup", "a", client.namespace)  # Pages of results would keep it for a while.
    expire(kube, client, "a")
    wait_for(lambda: not kube.list("Pod", client.namespace))
    assert (client.status("a"), client.wait("a"), client.spec("a")) == (ended, ended, spec)
    assert client.logs("a", index=7) == "rate 0.7\n"
    text = muster("status", "a").out
    assert "RATE=0.7" in text and "node-" in text and ended.submitter in text
    (listed,) = muster("history", "--label", "kind=trial", "--since", "1d", "-o", "json").json()
    assert listed["uid"] == ended.uid and listed["nodes"] and listed["timeline"]
    assert muster("history", "--phase", "succeeded", "-o", "json").json() == []
    usage = muster("usage", "--by", "project", "-n", client.namespace, "-o", "csv").out
    (row,) = csv.DictReader(io.StringIO(usage))
    assert (row["project"], row["jobs"]) == ("'=p", "1") and float(row["cpuHours"]) > 0

    client.submit(job("after", dependsOn="exit(a)"))
    muster("rerun", "a", "--failed", "--name", "again")
    assert client.wait("after").phase is Phase.SUCCEEDED
    assert client.wait("again").pods.total == 1
    assert [each.name for each in client.history()][-1] == "a"
    assert "cpu=100m" in muster("jobs").out and "cpu=100m" in muster("history").out


def test_each_run_of_a_name_is_kept_and_a_deleted_one_only_in_history(client, sandbox):
    runs = []
    for text in ("one", "two"):
        client.submit(job("a", f"echo {text}"))
        runs.append(client.wait("a").uid)
    assert [each.uid for each in client.history()] == runs[::-1]
    assert (client.logs("a"), client.logs("a", uid=runs[0])) == ("two\n", "one\n")
    folders = [Path(sandbox.env["MUSTER_STATE_DIR"], "store/jobs", uid) for uid in runs]
    assert all(folder.exists() for folder in folders)
    client.delete("a")
    with pytest.raises(JobNotFound):
        client.status("a")
    assert len(client.history()) == 2 and "removed" in client.logs("a", uid=runs[0])
    wait_for(lambda: not any(folder.exists() for folder in folders))


def test_a_tenant_sees_only_its_own_records(client, user, kube):
    tenant, stranger = user(READS_JOBS), user()
    client.submit(job("a", "echo secret; false", ttlSecondsAfterFinished=0))
    client.submit(job("b") | {"namespace": "default", "ttlSecondsAfterFinished": 0})
    for name in ("a", "default/b"):
        client.wait(name)
    expire(kube, client, "a")
    (own,) = tenant.history(all_namespaces=True)
    assert own.name == "a" and not own.failure.log_tail and not tenant.status("a").failure.log_tail
    assert [row.name for row in tenant.usage("namespace")] == [client.namespace]
    assert stranger.history(all_namespaces=True) == stranger.usage() == []
    for refused in (
        lambda: tenant.history("default"),
        lambda: tenant.usage(namespace="default"),
        lambda: tenant.status("default/b"),
        lambda: tenant.logs("a"),
        lambda: stranger.pods("a"),
    ):
        with pytest.raises(Forbidden):
            refused()
    client.delete("default/b")


@contextmanager
def broken_archive(folder):
    """Neither part takes a write, as on a full disk."""
    store = folder / "store"
    with closing(sqlite3.connect(folder / "archive.db", timeout=60)) as database:
        database.execute("BEGIN IMMEDIATE")
        store.rename(folder / "away")
        store.touch()
        try:
            yield
        finally:
            store.unlink()
            (folder / "away").rename(store)


def test_an_outage_stops_no_job_loses_nothing_and_shows(client, http, kube, sandbox, service):
    def outbox():
        return kube.list("ConfigMap", "muster-system", labels="muster.sh/outbox")

    wait_for(Path(sandbox.env["MUSTER_STATE_DIR"], "store/heartbeat").exists)
    with broken_archive(Path(sandbox.env["MUSTER_STATE_DIR"])):
        client.submit(job("brief", "echo brief", ttlSecondsAfterFinished=0))
        client.submit(job("stopped", "echo stopped; exec sleep 3600"))
        client.submit(job("a", "echo one"))
        first = client.wait("a")
        wait_for(lambda: http.get("/readyz").json()["problems"].keys() == {"database", "store"})
        assert http.get("/readyz").json()["ready"]
        findings = asyncio.run(services.api(service.url, verify=False))
        assert [(each.check, each.status) for each in findings] == [("archive", "failed")] * 2
        wait_for(lambda: "muster_archive_backlog 2.0" in http.get("/metrics").text)
        assert 'muster_dependency_up{dependency="store"} 0.0' in http.get("/metrics").text
        client.submit(job("a", "echo two"))
        client.cancel("stopped")
        assert client.wait("a").phase is Phase.SUCCEEDED and client.logs("a") == "two\n"
        reach(client, "stopped", phase=Phase.CANCELLED)
        assert outbox() and kube.get("PodGroup", "brief", client.namespace)
    wait_for(lambda: len(client.history()) == 4 and not outbox())
    expire(kube, client, "brief")
    assert client.status("a", uid=first.uid) == first
    wait_for(lambda: client.logs("a", uid=first.uid) == "one\n")
    assert (client.logs("brief"), client.logs("stopped")) == ("brief\n", "stopped\n")


@pytest.mark.usefixtures("cluster")
def test_a_scripts_number_and_title_outlast_its_podgroup(client, kube):
    said = muster("sbatch", "--parsable", "-J", "prepare", "--wrap", "echo ready").out
    ended = client.wait(number := said.strip())
    assert client.history()
    kube.delete("PodGroup", ended.name, client.namespace)
    expire(kube, client, ended.name)
    assert client.status(number) == client.status("prepare") == ended
    after = muster("sbatch", "--parsable", f"--dependency=afterok:{number}", "--wrap", "true").out
    assert client.wait(after.strip()).phase is Phase.SUCCEEDED
