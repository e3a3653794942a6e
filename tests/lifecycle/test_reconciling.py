"""A workflow and its record part: one is reset or removed, or a setting points elsewhere."""

import pytest

from tests.support import backups
from tests.support.batch import job, task
from tests.support.waiting import wait_for


def uids(batch, name):
    return {pod["metadata"]["uid"] for pod in batch.pods(name).values()}


def test_a_reset_to_any_point_changes_nothing(batch, gate, tmp_path):
    """The job has been held, changed, retried and half done by then."""
    log, failed = tmp_path / "log", tmp_path / "failed"
    script = (
        f"echo $MUSTER_INDEX >> {log}; case $MUSTER_INDEX in "
        f"0) [ -e {failed} ] || {{ touch {failed}; exit 1; }};; 1) ;; *) {gate.script};; esac"
    )
    sweep = {"count": 5, "maxParallel": 2}
    batch.start(job("reset", task(script), sweep=sweep, maxRetry=1, retryBackoff=0, hold=True))
    batch.until("reset", "Held")
    batch.call("reset", "signal", "modify", {"priority": 5})
    batch.call("reset", "signal", "release")
    before = batch.until("reset", pods={"total": 5, "running": 2, "succeeded": 2})
    pods, first_run = uids(batch, "reset"), batch.handles["reset"].result_run_id

    for point in backups.reset_points(batch, "reset"):
        backups.reset(batch, "reset", point, first_run)

        def goes_on():
            status = batch.call("reset", "query", "status")
            assert (status["pods"]["running"], status["pods"]["succeeded"]) == (2, 2), status
            assert status["timeline"] == batch.status("reset")["timeline"]
            return True

        wait_for(goes_on, what=f"the reset to event {point}")
        assert uids(batch, "reset") == pods, point
    gate.open()
    status = batch.result("reset")
    assert (status["attempts"], status["priority"]) == (before["attempts"], 5)
    assert [(row["index"], row["exitCode"]) for row in status["results"]] == [
        (index, 0) for index in range(5)
    ]
    assert sorted(log.read_text().split()) == ["0", "0", "1", "2", "3", "4"]


def test_a_job_whose_podgroup_is_forced_out_ends_and_frees_its_name(batch):
    jobs = [job("waits", task(cpu="64")), job("held", hold=True), job("runs")]
    for document, phase in zip(jobs, ("Queued", "Held", "Running"), strict=True):
        batch.until(batch.start(document), phase)
    for name in ("waits", "held", "runs"):
        batch.kube.patch("PodGroup", name, {"metadata": {"finalizers": None}}, batch.namespace)
        batch.kube.delete("PodGroup", name, batch.namespace)
        status = batch.result(name)
        assert status["phase"] == "Cancelled" and "PodGroup" in status["message"]
    wait_for(lambda: not batch.pods("runs"))
    assert batch.result(batch.start(job("waits", task("true"))))["phase"] == "Succeeded"


@pytest.mark.parametrize("forced", [False, True])
def test_pods_go_although_their_podgroup_orphans_them(batch, forced):
    batch.until(batch.start(job("orphans", task(replicas=2), rerunnable=False)), "Running")
    if forced:
        batch.kube.patch("PodGroup", "orphans", {"metadata": {"finalizers": None}}, batch.namespace)
    path = batch.kube.path("PodGroup", "orphans", batch.namespace)
    batch.kube.request("DELETE", path, json={"propagationPolicy": "Orphan"})
    assert batch.result("orphans")["phase"] == "Cancelled"
    wait_for(lambda: not batch.pods("orphans"))


@pytest.mark.long
def test_a_replica_that_would_strand_or_steal_jobs_does_not_start(batch, sandbox, service, gate):
    batch.until(batch.start(job("runs", task(gate.script))), "Running")
    listen = {"MUSTER_LISTEN": "127.0.0.1:0"}

    moved = backups.muster(sandbox, "serve", MUSTER_TASK_QUEUE="elsewhere", **listen)
    assert moved.returncode != 0 and "Set it back to muster" in moved.stderr
    found = backups.muster(sandbox, "doctor", "--server", service.url, MUSTER_TASK_QUEUE="other")
    assert "Its workflow is on task queue muster" in found.stdout
    second = backups.muster(sandbox, "serve", MUSTER_SYSTEM_NAMESPACE="default", **listen)
    assert second.returncode != 0 and "its own TEMPORAL_NAMESPACE" in second.stderr

    gate.open()
    assert batch.result("runs")["attempts"] == 1


@pytest.mark.parametrize(("signal", "phase"), [("release", "Running"), ("hold", "Held")])
def test_a_signal_in_a_first_task_that_runs_again_is_not_lost(batch, service, signal, phase):
    batch.until(batch.start(job("early", hold=True)), "Held")
    if signal == "hold":
        batch.call("early", "signal", "release")
        batch.until("early", "Running")
    service.stop()
    try:
        batch.call("early", "signal", signal)
        backups.reset(batch, "early", backups.reset_points(batch, "early")[0])
    finally:
        service.start()
    batch.until("early", phase)


def test_a_reset_keeps_a_job_running_that_was_released_from_its_profiles_hold(batch, gate):
    profile = {"apiVersion": "muster.sh/v1alpha1", "kind": "Profile", "metadata": {"name": "held"}}
    batch.kube.create(profile | {"spec": {"defaults": {"hold": True}}}, batch.namespace)
    batch.until(batch.start(job("early", task(gate.script), profile="held")), "Held")
    batch.call("early", "signal", "release")
    batch.until("early", "Running")
    backups.reset(batch, "early", backups.reset_points(batch, "early")[0])
    gate.open()
    status = batch.until("early", "Succeeded")
    assert [each["phase"] for each in status["timeline"]].count("Held") == 1
