"""Logs outlive their pods."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from muster import Phase
from muster.models.wire import BadRequest
from tests.api.jobs import job, reach, shell, until_exists
from tests.cli.conftest import cluster, no_surroundings  # noqa: F401
from tests.cli.running import muster
from tests.support.batch import task
from tests.support.endings import check_endings_around_a_crash, check_every_ending, until_stopped
from tests.support.waiting import wait_for


def test_the_last_line_is_kept_however_the_pod_ends(batch, service):
    check_every_ending(batch, service, task)


@pytest.mark.long
def test_the_last_line_is_kept_though_the_replica_is_killed(batch, service, tmp_path):
    def waiting(script, **options):
        return task(f'WAIT="{until_exists(tmp_path / "$MUSTER_JOB")}"; {script}', **options)

    check_endings_around_a_crash(batch, service, waiting, lambda name: (tmp_path / name).touch())


def test_a_preempted_attempt_keeps_its_log_and_counts_as_lost(client, kube):
    pinned = {"nodeSelector": {"kubernetes.io/hostname": "node-0"}}
    victim = pinned | {"terminationGracePeriodSeconds": 60}
    client.submit(job("low", until_stopped("sleep 1; echo saved"), cpu="3", pod=victim))
    wait_for(lambda: client.logs("low") == "first\n")
    client.submit(job("urgent", cpu="3", pod=pinned, priority=10))
    assert client.wait("low").preemptions == 1
    assert client.logs("low", attempt=1) == "first\nsaved\n"
    assert client.logs("low") == "[low-w-0] first\n[low-w-0] saved\n"
    first, second = client.pods("low")
    assert (first.state, second.state, first.node) == ("Preempted", "Succeeded", "node-0")
    (row,) = client.usage("namespace", namespace=client.namespace)
    held = (first.finished_at - first.started_at).total_seconds()
    assert row.lost_cpu_hours == pytest.approx(3 * held / 3600, rel=0.01) and held >= 1
    assert row.preemptions == 1 and row.cpu_hours > row.lost_cpu_hours


@pytest.mark.usefixtures("cluster")
def test_a_gang_is_interleaved_by_time_and_chosen_by_rank(client, tmp_path):
    turn = f"{until_exists(tmp_path / '$n')}; echo $n; sleep 0.2; touch {tmp_path}/$((n + 1))"
    script = f"for n in $MUSTER_RANK $((MUSTER_RANK + 2)); do {turn}; done; "
    script += f"{until_exists(tmp_path / 'fail')}; [ $MUSTER_RANK = 1 ] || exec sleep 3600; exit 1"
    (tmp_path / "0").touch()
    client.submit(job("a", script, replicas=2))
    expected = "[a-w-0] 0\n[a-w-1] 1\n[a-w-0] 2\n[a-w-1] 3\n"
    wait_for((tmp_path / "4").exists)
    assert client.logs("a") == expected
    (tmp_path / "fail").touch()
    reach(client, "a", phase=Phase.FAILED)
    assert muster("logs", "a").out == "".join(client.stream_logs("a")) == expected
    assert muster("logs", "a", "--rank", 0).out == "0\n2\n"
    assert muster("logs", "a", "--task", "w", "--index", 1, "--tail", 1).out == "3\n"
    assert "there is 1" in muster("logs", "a", "--attempt", 2, code=1).err


def test_a_cancelled_sweep_keeps_its_finished_elements_and_each_containers_runs(client, tmp_path):
    again = (
        f"echo run; [ -e {tmp_path}/$MUSTER_INDEX ] || {{ touch {tmp_path}/$MUSTER_INDEX; false; }}"
    )
    pod = {"initContainers": [shell("echo init", name="first")], "restartPolicy": "OnFailure"}
    script = f"[ $MUSTER_INDEX = 1 ] && exec sleep 3600; {again}"
    client.submit(job("a", script, pod=pod, sweep={"count": 2}))
    wait_for(lambda: client.status("a").pods.succeeded)
    client.cancel("a")
    client.wait("a")
    assert client.logs("a", index=0) == "init\nrun\nrun\n"
    assert client.logs("a", container="first", index=0) == "init\n"
    with pytest.raises(BadRequest, match="there is 0, 1"):
        client.logs("a", index=2)


def test_a_pod_that_only_claims_an_owner_is_not_archived(client, kube):
    client.submit(job("other", "echo own") | {"namespace": "default"})
    other = client.wait("default/other")
    for name, uid in (("claims-a-job", other.uid), ("claims-a-path", "../outside")):
        spec = {"containers": [shell("echo first; exec sleep 3600")], "nodeName": "node-0"}
        metadata = {"name": name, "namespace": client.namespace}
        kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        log = kube.path("Pod", name, client.namespace, "log")
        wait_for(lambda log=log: kube.http.get(log).text == "first\n")
        owner = {"apiVersion": "example.com/v1", "kind": "PodGroup", "name": "other", "uid": uid}
        marks = {"muster.sh/slot": "w/0", "muster.sh/round": "1"}
        claim = {"metadata": {"ownerReferences": [owner], "annotations": marks}}
        kube.patch("Pod", name, claim, client.namespace)
        kube.delete("Pod", name, client.namespace)
    wait_for(lambda: not kube.list("Pod", client.namespace))
    client.submit(job("a", "echo later", ttlSecondsAfterFinished=0))
    client.wait("a")
    wait_for(lambda: not kube.get("PodGroup", "a", client.namespace))
    assert (client.logs("default/other"), client.logs("a")) == ("own\n", "later\n")
    client.delete("default/other")


def test_a_log_says_so_if_its_pods_were_never_read(client, kube, sandbox):
    client.submit(job("a", "echo one", replicas=2))
    ended = client.wait("a")
    assert client.logs("a").count("one") == 2
    kube.delete("Pod", "a-w-1", client.namespace)
    wait_for(lambda: len(kube.list("Pod", client.namespace)) == 1)
    file = Path(sandbox.env["MUSTER_STATE_DIR"], "archive.db")

    def first_line_without_it():
        with closing(sqlite3.connect(file, timeout=60)) as database, database:
            database.execute("DELETE FROM logs WHERE job = ? AND name = 'a-w-1'", [ended.uid])
        return client.logs("a").partition("\n")[0]

    wait_for(lambda: first_line_without_it().startswith("muster: this log is incomplete: 1 of"))
    assert client.logs("a", index=0) == "one\n"
