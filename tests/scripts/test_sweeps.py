"""Cancelling a sweep's elements, resuming it, and the jobs that wait for it."""

import pytest

from muster import Client, Phase
from tests.cli.running import muster
from tests.support.batch import job, task
from tests.support.waiting import wait_for


@pytest.fixture
def client(cluster, namespace):
    with Client(namespace=namespace) as client:
        yield client


def test_a_cancelled_sweep_is_resumed_and_its_dependents_go_on(client, tmp_path):
    script = f"""
        echo $MUSTER_INDEX >>{tmp_path}/runs
        [ $MUSTER_INDEX = 0 ] || [ -e {tmp_path}/fixed ] || exec sleep 600
    """
    client.submit(job("scan", task(script), sweep={"count": 5, "maxParallel": 1}))
    client.submit(job("after", task("true"), dependsOn="done(scan)"))
    client.submit(job("report", task("true"), dependsOn="exit(scan)"))

    def runs():
        return (tmp_path / "runs").read_text().split()

    wait_for(lambda: (tmp_path / "runs").exists() and runs() == ["0", "1"], timeout=120)
    assert "has no element 9" in muster("cancel", "scan[9]", code=1).err
    assert "not a sweep" in muster("cancel", "after_1", code=1).err
    muster("cancel", "scan[1-2]")
    wait_for(lambda: runs() == ["0", "1", "3"], timeout=120)
    assert client.status("scan").failed_indexes == "1-2"
    muster("cancel", "scan")
    assert client.wait("report", timeout=120).phase is Phase.SUCCEEDED
    wait_for(lambda: "rerun --failed" in client.status("after").message)

    (tmp_path / "fixed").touch()
    muster("rerun", "scan", "--failed", "--wait")
    assert runs()[3:] == ["1", "2", "3", "4"]
    assert client.wait("after", timeout=120).phase is Phase.SUCCEEDED


def test_dependents_give_up_once_the_sweep_is_gone(client):
    client.submit(job("scan", task("true"), sweep={"count": 2}, hold=True))
    client.submit(job("after", task("true"), dependsOn="done(scan)"))
    muster("cancel", "scan", "--index", "0-1")
    ended = client.wait("scan", timeout=120)
    assert (ended.phase, ended.attempts, ended.failed_indexes) == (Phase.FAILED, 0, "0-1")
    wait_for(lambda: "rerun --failed" in client.status("after").message)
    client.delete("scan")
    assert client.wait("after", timeout=120).reason == "DependencyNeverMet"
