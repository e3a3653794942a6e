"""Crashes of the service and outages of what it stands on."""

from tests.support.batch import job, task
from tests.support.waiting import wait_for


def uids(batch, name):
    return {pod["metadata"]["uid"] for pod in batch.pods(name).values()}


def test_kill_9_loses_no_job_restarts_none_and_leaks_no_quota(
    batch, service, queue, gate, tmp_path
):
    capped = queue(capability={"cpu": "4"})
    early = tmp_path / "early"
    batch.start(job("runs", task(gate.script, 2, "1"), queue=capped))
    batch.start(
        job("ends", task(f"until [ -e {early} ]; do sleep 0.05; done", 2, "1"), queue=capped)
    )
    batch.until("runs", "Running"), batch.until("ends", "Running")
    batch.start(job("waits", task("true", 2, "1"), queue=capped))
    batch.start(job("depends", task("true"), dependsOn="ends"))
    batch.start(job("terminated", task(cpu="64")))
    batch.until("waits", "Queued"), batch.until("depends", "Held")
    batch.until("terminated", "Queued")
    before = uids(batch, "runs")

    service.kill()
    early.touch()
    batch.start(job("arrives", task("true")))
    batch.call("terminated", "terminate")
    wait_for(lambda: not batch.running("ends"))
    service.start()

    for name in ("ends", "waits", "depends", "arrives"):
        assert batch.result(name)["attempts"] == 1
    batch.until("terminated", "Cancelled")
    gate.open()
    assert batch.result("runs")["attempts"] == 1 and uids(batch, "runs") == before
    batch.start(job("whole-queue", task("true", 4, "1"), queue=capped))
    batch.result("whole-queue")


def test_an_outage_is_never_read_as_lost_pods_or_workflows(batch, sandbox, service, gate):
    batch.start(job("runs", task(gate.script, 3, "4")))
    batch.until("runs", "Running")
    batch.start(job("waits", task("true", cpu="1")))
    batch.until("waits", "Queued")
    before = uids(batch, "runs")
    for component in ("kube-apiserver", "temporal"):
        sandbox.stop_component(component, kill=True)
        try:
            wait_for(lambda: not service.ready())
            if component == "kube-apiserver":
                batch.call("runs", "signal", "wake")
        finally:
            sandbox.start_component(component)
        wait_for(service.ready)
    gate.open()
    assert batch.result("runs")["attempts"] == 1 and uids(batch, "runs") == before
    assert batch.result("waits")["attempts"] == 1
