"""Cancel, terminate, hold, identity, TTL and bad input on the real stack."""

from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import WorkflowUpdateFailedError
from temporalio.exceptions import CancelledError

from tests.placement.builders import apart, term
from tests.support.batch import FOREVER, job, story, task
from tests.support.waiting import wait_for

IGNORES_SIGTERM = "trap '' TERM; touch {ready}; while :; do sleep 0.1; done"


@pytest.mark.parametrize("ending", ["cancel", "terminate", "delete"])
def test_ending_a_job_in_any_phase_leaves_no_pods_and_frees_the_quota(
    batch, queue, ending, tmp_path
):
    capped = queue(capability={"cpu": "3"})
    never_starts = {"initContainers": [task()["template"]["spec"]["containers"][0] | {"name": "i"}]}
    stubborn = IGNORES_SIGTERM.format(ready=tmp_path / "ready")
    batch.start(job("running", task(FOREVER, 2, "500m"), queue=capped))
    batch.start(job("admitted", task(cpu="1", spec=never_starts), queue=capped))
    batch.start(job("stopping", task(stubborn, cpu="1", grace=3), queue=capped))
    batch.start(job("held", queue=capped, hold=True))
    batch.start(job("queued", task(cpu="64"), queue=capped))
    for name in ("running", "admitted", "held", "queued"):
        batch.until(name, name.title())
    wait_for((tmp_path / "ready").exists)
    batch.until("stopping", "Running")
    batch.call("stopping", "signal", "requeue")
    batch.until("stopping", "Stopping")

    names = list(reversed(batch.handles))
    for name in names:
        if ending == "delete":
            batch.kube.delete("PodGroup", name, batch.namespace)
        else:
            batch.call(name, ending)
    for name in names:
        if ending == "delete":
            assert batch.result(name)["phase"] == "Cancelled"
        else:
            batch.until(name, "Cancelled")
        if ending == "cancel":
            assert isinstance(batch.error(name), CancelledError) and batch.pods(name) == {}
        wait_for(lambda name=name: batch.pods(name) == {})
    batch.start(job("whole-queue", task("true", 3, "1"), queue=capped))
    batch.result("whole-queue")


def test_a_workflow_that_times_out_is_cleared_and_its_name_can_be_used_again(batch):
    batch.start(job("slow"), execution_timeout=timedelta(seconds=3))
    batch.until("slow", "Cancelled", reason="Abandoned")
    batch.start(job("slow", task("true")))
    assert batch.result("slow")["phase"] == "Succeeded"


def test_a_job_started_again_right_after_a_terminate_never_overlaps_the_old_one(batch, tmp_path):
    script = f"""
        mkdir {tmp_path}/alive || exit 99
        trap 'sleep 1; rmdir {tmp_path}/alive' EXIT; trap 'exit 0' TERM
        mkdir {tmp_path}/first || exit 0
        sleep 3600 & wait
    """
    batch.start(job("again", task(script, grace=30)))
    wait_for((tmp_path / "first").exists)
    batch.call("again", "terminate")
    batch.start(job("again", task(script, grace=30)))
    assert batch.result("again")["phase"] == "Succeeded"


def test_an_active_job_started_twice_runs_once(batch, gate, tmp_path):
    once = job("once", task(f"echo ran >> {tmp_path}/runs; {gate.script}"))
    workflows = [batch.start(once), batch.start(once, "twin"), batch.start(once, "quitter")]
    owner = batch.until("once", "Running")["workflowId"].split("/")[1]
    workflows.remove(owner)
    batch.call(workflows[1], "cancel")
    assert isinstance(batch.error(workflows[1]), CancelledError)
    batch.start(job("once", task("false")), "different")
    assert batch.error("different").type == "JobConflict"
    gate.open()
    assert batch.result(owner) == batch.result(workflows[0])
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_hold_stops_a_running_job_until_it_is_released(batch):
    batch.start(job("paused", task(f"[ $MUSTER_ATTEMPT = 2 ] || {FOREVER}"), hold=True))
    batch.until("paused", "Held")
    assert batch.call("paused", "execute_update", "release")["phase"] != "Held"
    batch.until("paused", "Running")
    batch.call("paused", "signal", "hold")
    batch.until("paused", "Held")
    assert batch.pods("paused") == {}
    batch.call("paused", "signal", "release")
    status = batch.result("paused")
    assert (status["attempts"], status["retries"]) == (2, 0)


def test_a_job_waits_for_its_begin_time(batch):
    begin = datetime.now(UTC) + timedelta(seconds=3)
    batch.start(job("later", task("true"), beginTime=begin.isoformat()))
    status = batch.result("later")
    assert datetime.fromisoformat(status["startedAt"]) >= begin


def test_a_waiting_job_can_be_changed_and_a_running_one_cannot(batch, queue):
    other = queue()
    batch.start(job("big", task(cpu="64")))
    batch.until("big", "Queued")
    for bad, cause in (({"queue": "nowhere"}, "nowhere"), ({"priorty": 1}, "priorty")):
        with pytest.raises(WorkflowUpdateFailedError) as refusal:
            batch.call("big", "execute_update", "modify", bad)
        assert refusal.value.cause.type == "InvalidJob" and cause in refusal.value.cause.message
    change = {"queue": other, "priority": 5, "resources": {"main": {"requests": {"cpu": "2"}}}}
    batch.call("big", "execute_update", "modify", change)
    batch.until("big", "Running", queue=other, priority=5)
    container = batch.pods("big")["big-main-0"]["spec"]["containers"][0]
    assert container["resources"]["requests"]["cpu"] == "2"
    with pytest.raises(WorkflowUpdateFailedError) as refusal:
        batch.call("big", "execute_update", "modify", {"priority": 1})
    assert refusal.value.cause.type == "JobConflict"


def test_a_finished_job_is_removed_after_its_ttl(batch, kube):
    batch.start(job("brief", task("true", 2), ttlSecondsAfterFinished=0))
    assert batch.result("brief")["phase"] == "Succeeded"
    wait_for(lambda: not any(kube.list(k, batch.namespace) for k in ("PodGroup", "Pod", "Service")))


def test_bad_input_fails_at_once_names_its_cause_and_leaves_nothing(batch):
    by_index = {"affinity": apart(term(**{"muster.sh/index": "0"}))}
    huge = task("x" * 600_000)
    cases = {
        "text": ("just text", "mapping"),
        "bytes": (b"\xff\x00", "mapping"),
        "tasks": ({"name": "bad"}, "tasks"),
        "minimum": (job("bad", minAvailable=3), "minAvailable"),
        "queue": (job("bad", queue="nowhere"), "nowhere"),
        "class": (job("bad", priorityClassName="nowhere"), "nowhere"),
        "namespace": (job("bad", namespace="nowhere"), "nowhere"),
        "profile": (job("bad", profile="nowhere"), "nowhere"),
        "account": (job("bad", task(spec={"serviceAccountName": "nobody"})), "nobody"),
        "constraint": (job("bad", task(replicas=2, spec=by_index)), "muster.sh/index"),
        "large": (job("bad", huge), "512"),
    }
    for alias, (document, _) in cases.items():
        batch.start(document, alias)
    client, workflow_id = batch.temporal.client, f"{batch.namespace}/none"
    batch.handles["none"] = batch.temporal.run(
        client.start_workflow("BatchJob", id=workflow_id, task_queue="muster")
    )
    for alias, (_, cause) in (cases | {"none": (None, "one argument")}).items():
        error = batch.error(alias)
        assert (error.type, error.non_retryable) == ("InvalidJob", True), error
        assert cause in error.message
    assert batch.kube.list("PodGroup", batch.namespace) == []


def test_dependencies_hold_a_job_and_never_wait_in_silence(batch, gate):
    batch.start(job("report", task("true"), dependsOn="done(prepare) && exit(check)"))
    batch.start(job("never", dependsOn="done(check)"))
    wait_for(lambda: "prepare has not been submitted" in batch.status("report")["message"])
    batch.start(job("check", task("exit 2"), ttlSecondsAfterFinished=0))
    batch.start(job("prepare", task(gate.script)))
    never = batch.failure("never")
    assert never["reason"] == "DependencyNeverMet" and "check has failed" in never["message"]
    wait_for(lambda: not batch.kube.get("PodGroup", "check", batch.namespace))
    gate.open()
    assert story(batch.result("report"))[0] == ("Held", "Dependency")

    batch.start(job("hen", dependsOn="egg"))
    batch.start(job("egg", dependsOn="hen"))
    assert "DependencyCycle" in {batch.failure(name)["reason"] for name in ("hen", "egg")}


def test_a_job_whose_bind_waits_for_a_gate_still_answers_and_can_be_cancelled(batch):
    batch.start(job("gated", task(spec={"schedulingGates": [{"name": "example.com/never"}]})))
    wait_for(lambda: batch.pods("gated"))
    assert batch.call("gated", "query", "status")["phase"] == "Admitted"
    batch.call("gated", "cancel")
    assert isinstance(batch.error("gated"), CancelledError) and batch.pods("gated") == {}
