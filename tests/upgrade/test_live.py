"""Jobs that the first release started, in every state, finish under today's code."""

import io
import subprocess
import tarfile

import pytest

from tests.support.batch import job, task
from tests.support.service import Replica
from tests.support.waiting import wait_for
from tests.upgrade.archive import ROOT
from tests.upgrade.replay import replay

FIRST_RELEASE = "930e12e"

pytestmark = pytest.mark.long


@pytest.fixture
def first_release(sandbox, tmp_path):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {FIRST_RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "first", filter="data")
    return Replica(sandbox, "first", PYTHONPATH=str(tmp_path / "first"), PYTHONSAFEPATH="1")


def test_jobs_in_flight_finish_after_the_upgrade(batch, service, first_release, gate):
    service.stop()
    batch.kube.delete("ConfigMap", "muster-mark", "muster-system")  # That release kept none.
    first_release.start()
    try:
        fails_once = f"{gate.script}; [ $MUSTER_ATTEMPT != 1 ]"
        batch.start(job("gang", task(gate.script, 3, "2")))
        batch.start(job("retried", task(fails_once, 2), maxRetry=1))
        batch.start(job("cancelled", task()))
        batch.start(job("sweep", task(gate.script), sweep={"count": 45, "maxParallel": 20}))
        for name, pods in {"gang": 3, "retried": 2, "cancelled": 1, "sweep": 20}.items():
            wait_for(lambda name=name, pods=pods: len(batch.running(name)) == pods)
        batch.until(batch.start(job("waiting", task("true", 3, "3"))), "Queued")
        batch.until(batch.start(job("held", task("true"), hold=True)), "Held")
        batch.until(batch.start(job("after", task("true"), dependsOn="done(gang)")), "Held")
        assert "submitter" not in batch.status("gang"), "today's code has started it"
    finally:
        first_release.kill()
        service.start()
    wait_for(lambda: batch.stored("sweep", "gang").get("annotations"))
    batch.call("cancelled", "cancel")
    batch.call("held", "signal", "release")
    gate.open()
    assert batch.until("cancelled", "Cancelled")
    ended = {name: batch.result(name) for name in batch.handles.keys() - {"cancelled"}}
    assert {status["phase"] for status in ended.values()} == {"Succeeded"}
    again = {name: status["timeline"] for name, status in ended.items() if status["attempts"] > 1}
    assert again.keys() == {"retried"}, str(again)
    assert ended["sweep"]["pods"]["succeeded"] == len(ended["sweep"]["results"]) == 45
    batch.temporal.run(replay(*map(batch.history, ended)))
