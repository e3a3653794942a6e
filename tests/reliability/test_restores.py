"""Temporal or etcd loses its data, or goes back to a backup. This follows the runbook."""

import json
import time
from contextlib import contextmanager
from functools import partial

import httpx
import pytest
from temporalio.client import WorkflowExecutionStatus as Closed

from muster import Client
from orchestrator.sandbox import Sandbox
from tests.reliability.stories import tell
from tests.reliability.watcher import FOREVER
from tests.support import backups
from tests.support.batch import job, task
from tests.support.service import set_up
from tests.support.waiting import wait_for


class Scene:
    """Watched jobs that run until they are released, and a user of the API."""

    def __init__(self, rig, batch):
        self.rig, self.batch, self.stories = rig, batch, {}
        self.url = rig.replicas[rig.restore()[0]].url
        self.client = Client(self.url, rig.sandbox.token, namespace=batch.namespace)

    def start(self, name, phase="Running", kind="plain", ttl=3600, **fields):
        story = tell(kind, name, self.rig.watcher, **{"seconds": FOREVER, **fields})
        story.job["ttlSecondsAfterFinished"] = ttl
        self.stories[name] = story
        story.start(self.batch)
        self.batch.handles[name] = self.batch.temporal.client.get_workflow_handle(
            f"{self.batch.namespace}/{name}"
        )
        self.batch.until(name, phase)

    def finish(self, name, attempts=1):
        self.rig.watcher.release(name)
        status = self.batch.result(name)
        assert (status["phase"], status["attempts"]) == ("Succeeded", attempts), status
        assert self.batch.status(name)["phase"] == "Succeeded"
        return status

    def runs_of(self, name):
        return sorted(p.place for p in self.rig.watcher.processes if p.job == name)

    def stranded(self):
        replicas = self.rig.replicas.values()
        texts = (httpx.get(f"{each.url}/metrics", trust_env=False).text for each in replicas)
        lines = (line for text in texts for line in text.splitlines())
        return [float(line.split()[1]) for line in lines if line.startswith("muster_stranded_j")]


@pytest.fixture
def scene(rig, batch):
    playing = Scene(rig, batch)
    with playing.client:
        yield playing


def release_one(watcher, job):
    """Lets one element of a sweep end, and waits for the next."""
    before = len([p for p in watcher.processes if p.job == job])
    watcher.release_one(job)
    wait_for(lambda: len([p for p in watcher.processes if p.job == job]) > before)


def test_jobs_go_on_from_their_records_when_temporal_is_restored(rig, batch, scene):
    for name in ("steady", "ends", "cancelled", "requeues", "deleted"):
        scene.start(f"t{name}")
    scene.start("tsweep", kind="sweep", size=4), scene.start("texpires", ttl=0)
    for name in ("treleased", "tchanged"):
        scene.start(name, "Held", hold=True)
    backup = backups.back_up_temporal(rig.sandbox)
    with backups.outdating(rig):
        scene.finish("tends")
        rig.watcher.release("texpires")
        wait_for(lambda: not batch.kube.get("PodGroup", "texpires", batch.namespace))
        scene.client.cancel("tcancelled"), scene.client.delete("tdeleted")
        scene.client.requeue("trequeues"), scene.client.release("treleased")
        scene.client.modify("tchanged", priority=7)
        release_one(rig.watcher, "tsweep"), release_one(rig.watcher, "tsweep")
        scene.start("tnewer")
        batch.until("trequeues", "Running", attempts=2), batch.until("treleased", "Running")
        batch.until("tcancelled", "Cancelled")
    backups.restore_temporal(rig.sandbox, backup)

    assert batch.result("tends")["phase"] == batch.result("texpires")["phase"] == "Succeeded"
    assert batch.result("tcancelled")["phase"] == batch.result("tdeleted")["phase"] == "Cancelled"
    assert not batch.kube.get("PodGroup", "tdeleted", batch.namespace)
    assert scene.client.submit(scene.stories["tcancelled"].job).phase != "Cancelled"
    scene.client.cancel("tsteady")
    batch.until("tsteady", "Cancelled")
    wait_for(lambda: "tnewer" in batch.temporal.open_workflows(batch.namespace))
    scene.client.release("tchanged")
    assert scene.finish("tchanged")["priority"] == 7
    scene.finish("trequeues", attempts=2), scene.finish("treleased"), scene.finish("tnewer")
    results = scene.finish("tsweep")["results"]
    assert [(row["index"], row["exitCode"]) for row in results] == [(i, 0) for i in range(5)]
    assert scene.runs_of("tsweep") == [f"main/{index}" for index in range(5)]
    for name in ("tsteady", "tends", "treleased", "tnewer", "tdeleted"):
        assert scene.runs_of(name) == ["main/0", "main/1"], name


@pytest.mark.long
def test_an_empty_temporal_ends_no_job_and_the_right_one_serves_them_again(rig, batch, scene):
    scene.start("wruns"), scene.start("wtaken"), scene.start("wheld", "Held", hold=True)
    right = backups.back_up_temporal(rig.sandbox)
    backups.restore_temporal(rig.sandbox)
    wait_for(lambda: scene.stranded() == [3])
    # Nobody would stop a stranded job's pods, so it is no victim.
    scene.start("wurgent", "Queued", kind="urgent", size=4, cpus=8)
    wait_for(lambda: scene.client.status("wurgent").reason != "Queued")
    scene.client.cancel("wurgent"), batch.until("wurgent", "Cancelled")
    # The same job again takes it up, here in the wrong Temporal.
    scene.client.submit(scene.stories["wtaken"].job)
    wait_for(lambda: scene.stranded() == [2])
    backups.restore_temporal(rig.sandbox, right)

    wait_for(lambda: scene.stranded() == [0])
    scene.client.release("wheld")
    for name in ("wruns", "wtaken", "wheld"):
        scene.finish(name)
        assert scene.runs_of(name) == ["main/0", "main/1"]


@pytest.mark.long
def test_one_command_takes_jobs_up_when_temporals_data_is_gone(rig, batch, scene):
    scene.start("eruns", description="x" * 100), scene.start("eends"), scene.start("egoes")
    scene.start("elarge", description="".join(str(hash((n, 1))) for n in range(2000)))
    scene.start("esweep", kind="sweep", size=3), release_one(rig.watcher, "esweep")
    scene.start("eheld", "Held", hold=True), scene.start("eold")
    scene.start("eafter", "Held", dependsOn="done(eruns)")
    assert batch.kube.list("Secret", batch.namespace), "a large spec is kept beside its record"
    as_in_the_first_release = dict.fromkeys(["muster.sh/job-spec", "muster.sh/checkpoint"])
    change = {"metadata": {"annotations": as_in_the_first_release}}
    wait_for(lambda: batch.status("eold")["pods"]["running"] == 2)
    batch.kube.patch("PodGroup", "eold", change, batch.namespace)
    backups.restore_temporal(rig.sandbox)

    wait_for(lambda: scene.stranded() == [8], explain=rig.log_tail)
    status = scene.client.status("eruns")
    assert (status.phase, status.reason) == ("Running", "Stranded")
    assert "muster recover" in status.message
    found = backups.muster(rig.sandbox, "doctor", "--server", scene.url, "-o", "json")
    assert found.returncode == 1 and "8 stranded" in found.stdout
    rig.watcher.release("eends")
    scene.client.cancel("egoes")
    batch.until("egoes", "Cancelled")
    wait_for(lambda: not batch.running("eends") and not rig.watcher.alive("egoes"))

    recovered = backups.muster(rig.sandbox, "recover", "-o", "json")
    results = {job["name"]: job["result"] for job in json.loads(recovered.stdout)}
    taken = ("eruns", "eends", "elarge", "esweep", "eheld", "eafter")
    assert results == {**dict.fromkeys(taken, "TakenUp"), "eold": "NoSpec"}
    assert recovered.returncode == 1
    scene.client.submit(scene.stories["eold"].job)
    wait_for(lambda: scene.stranded() == [0], explain=rig.log_tail)
    assert batch.status("eheld")["phase"] == batch.status("eafter")["phase"] == "Held"
    scene.client.release("eheld")
    for name in (*taken, "eold"):
        status = scene.finish(name)
        assert len(status["results"]) == scene.stories[name].members
        assert len(scene.runs_of(name)) == scene.stories[name].members, name
    assert backups.muster(rig.sandbox, "recover").returncode == 0


@pytest.mark.long
def test_jobs_go_on_when_etcd_is_restored(rig, batch, scene, tmp_path):
    gate, cleared = tmp_path / "gate", tmp_path / "cleared"
    clear = f"until [ -e {gate} ]; do sleep 0.1; done; touch {cleared}"
    scene.start(
        "khooked", "Held", hold=True, seconds=0.1, postExec={"command": ["sh", "-c", clear]}
    )
    for name in ("ksteady", "kends", "kcancelled", "krequeues"):
        scene.start(name)
    scene.start("ksweep", kind="sweep", size=4), scene.start("kreleased", "Held", hold=True)
    backup = backups.back_up_etcd(rig.sandbox)
    with backups.outdating(rig):
        first = scene.finish("kends")["uid"]
        again = scene.client.submit(scene.stories["kends"].job | {"hold": True})
        scene.client.modify("kends", priority=3)
        scene.client.cancel("kcancelled")
        scene.client.requeue("krequeues"), scene.client.release("kreleased")
        release_one(rig.watcher, "ksweep"), release_one(rig.watcher, "ksweep")
        scene.start("knewer"), scene.start("kwaits", "Held", dependsOn="done(knewer)")
        batch.until("krequeues", "Running", attempts=2), batch.until("kreleased", "Running")
        batch.until("kcancelled", "Cancelled")
        scene.client.release("khooked"), batch.until("khooked", "Running", reason="PostExec")
        wait_for(lambda: batch.status("ksweep")["pods"]["succeeded"] == 2)
        for number in range(300):  # So that the versions that Muster has seen stay in the future.
            filler = {"metadata": {"name": "filler"}, "data": {"n": str(number)}}
            batch.kube.apply({"apiVersion": "v1", "kind": "ConfigMap", **filler}, batch.namespace)
        rig.kill(leader := rig.leader()), rig.start(leader), rig.restore()
        rig.leader()  # By the next renewal, the follower has seen the new term.
        epoch = rig.lease()["leaseTransitions"]
    submitted = batch.status("knewer")["submittedAt"]
    backups.restore_etcd(rig.sandbox, backup, rig.watcher.etcd_restored)
    rig.restore()

    assert rig.lease()["leaseTransitions"] > epoch
    stored = batch.until("kends", "Held", priority=3)
    assert stored["submitter"] == again.submitter and not stored.get("warnings")
    assert scene.client.status("kends", uid=first).phase == "Succeeded"
    scene.client.cancel("kends"), batch.until("kcancelled", "Cancelled")
    assert scene.finish("knewer", attempts=2)["submittedAt"] == submitted
    scene.finish("kwaits"), scene.finish("ksteady"), scene.finish("kreleased")
    scene.finish("krequeues", attempts=2)
    assert scene.runs_of("ksteady") == ["main/0", "main/1"]
    gate.touch()
    hooked = scene.finish("khooked")
    assert cleared.exists() and "startedAt" in hooked and len(hooked["results"]) == 2
    assert scene.runs_of("khooked") == ["main/0", "main/1"]
    rig.watcher.release("ksweep")
    assert batch.result("ksweep")["pods"]["succeeded"] == 5
    finished = [p.place for p in rig.watcher.processes if p.job == "ksweep" and p.done]
    assert {"main/0", "main/1", "main/2", "main/3", "main/4"} == set(finished)
    assert scene.runs_of("ksweep").count("main/0") == 1
    scene.start("kwhole", size=4, cpus=8), scene.finish("kwhole")  # Nothing is still charged.


@pytest.mark.long
def test_a_stop_that_etcd_has_forgotten_is_no_success(rig, batch, scene, tmp_path):
    gate, began = tmp_path / "gate", tmp_path / "began"
    script = f"""
        [ -e {gate} ] && exit 0
        trap 'until [ -e {gate} ]; do sleep 0.1; done; exit 0' TERM
        echo >> {began}
        while sleep 0.1; do :; done
    """
    obedient = task(script, grace=120)
    for name in ("requeued", "cancelled"):
        batch.start(job(name, obedient))
    batch.start(job("swept", obedient, sweep={"count": 1}))
    wait_for(lambda: began.exists() and began.read_text() == "\n" * 3)
    for name in ("requeued", "cancelled", "swept"):
        batch.until(name, "Running")
    backup = backups.back_up_etcd(rig.sandbox)
    with backups.outdating(rig):
        scene.client.requeue("requeued"), scene.client.requeue("swept")
        batch.call("cancelled", "signal", "cancel")
        pods = partial(rig.kube.list, "Pod", batch.namespace)
        wait_for(lambda: all("deletionTimestamp" in pod["metadata"] for pod in pods()))
    backups.restore_etcd(rig.sandbox, backup, gate.touch)
    rig.restore()
    assert [batch.result(name)["attempts"] for name in ("requeued", "swept")] == [2, 2]
    assert batch.result("cancelled")["phase"] == "Cancelled"


@pytest.mark.long
def test_a_forgotten_round_breaks_no_time_limit_and_counts_as_no_work(rig, batch, scene, tmp_path):
    gate, crash, runs = (tmp_path / name for name in ("gate", "crash", "runs"))
    await_gate = f"until [ -e {gate} ]; do sleep 0.1; done"
    first = f"[ -e {crash} ] || exit 0; echo begun >> {runs}; {await_gate}; echo done >> {runs}"
    second = f"[ -e {crash} ] && exit 0; until [ -e {crash} ]; do sleep 0.1; done; exit 1"
    restart = [{"event": "PodFailed", "action": "RestartJob"}]
    tasks = task(first, name="first"), task(second, name="second")
    batch.start(job("set", *tasks, independentPods=True, policies=restart, maxRetry=1))
    batch.start(job("limited", task(await_gate), runLimit=(limit := 40)))
    batch.until("limited", "Running")
    batch.start(job("pending", task(await_gate), pendingLimit=limit, hold=True))
    batch.until("pending", "Held")
    limit_passes = time.time() + limit
    wait_for(lambda: scene.client.status("set").pods.succeeded == 1)
    backup = backups.back_up_etcd(rig.sandbox)
    with backups.outdating(rig):
        scene.client.hold("limited"), scene.client.release("pending"), crash.touch()
        batch.until("pending", "Running")
        wait_for(lambda: runs.exists() and scene.client.status("set").pods.succeeded == 1, 120)
        wait_for(lambda: time.time() > limit_passes, limit)
    backups.restore_etcd(rig.sandbox, backup)
    rig.restore()
    wait_for(lambda: runs.read_text() == "begun\n" * 2, 120)
    batch.until("limited", "Held")
    gate.touch(), scene.client.release("limited")
    assert {batch.result(name)["phase"] for name in ("set", "limited", "pending")} == {"Succeeded"}
    assert "done" in runs.read_text()


@pytest.mark.long
def test_a_job_goes_on_when_temporal_forgets_that_it_was_stored_again(rig, batch, scene):
    scene.start("bolder", "Held", hold=True)
    etcd = backups.back_up_etcd(rig.sandbox)
    with backups.outdating(rig):
        scene.start("bnewer")
    temporal = backups.back_up_temporal(rig.sandbox)
    backups.restore_etcd(rig.sandbox, etcd, rig.watcher.etcd_restored)
    rig.restore()
    with backups.outdating(rig):
        uid = batch.until("bnewer", "Running", attempts=2)["uid"]
    backups.restore_temporal(rig.sandbox, temporal)
    assert scene.finish("bnewer", attempts=2)["uid"] == uid


@contextmanager
def another_cluster(directory, temporal_host):
    without = ("temporal", "kube-scheduler", "agent")
    with Sandbox(directory, nodes=1, without=without) as other:
        other.temporal_host = temporal_host
        set_up(other)
        yield other


@pytest.mark.long
def test_a_second_cluster_is_refused_the_same_task_queue(rig, batch, scene, tmp_path):
    scene.start("first")
    with another_cluster(tmp_path, rig.sandbox.temporal_host) as other:
        for name in rig.replicas:
            rig.stop(name)
        refused = backups.muster(other, "serve", MUSTER_LISTEN="127.0.0.1:0")
        assert refused.returncode != 0 and "its own TEMPORAL_NAMESPACE" in refused.stderr
        assert "another installation" in backups.muster(other, "recover").stderr
    rig.restore()
    scene.finish("first")
    assert batch.call("first", "describe").status is Closed.COMPLETED
