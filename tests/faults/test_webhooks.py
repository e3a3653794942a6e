"""An admission webhook that is dead in one namespace holds up that namespace alone."""

import httpx
import pytest

from tests.support.batch import job, task
from tests.support.waiting import wait_for
from tests.support.webhooks import dead_webhook

FAILED = "failed calling webhook"


def whole_cluster(name, script="exec sleep 3600", **fields):
    return job(name, task(script, replicas=3, cpu="3"), **fields)


def says(client, name, text):
    return wait_for(lambda: text in (status := client.status(name)).message and status)


@pytest.mark.parametrize("hangs_for", [None, pytest.param(4, marks=pytest.mark.long)])
def test_jobs_that_cannot_be_granted_room_keep_none(batch, neighbour, client, kube, hangs_for):
    with dead_webhook(kube, batch.namespace, ["podgroups"], ["UPDATE"], hangs_for):
        names = [batch.start(whole_cluster(f"first-{n}", "true")) for n in range(4)]
        wait_for(lambda: len(kube.list("PodGroup", batch.namespace)) == 4)
        assert neighbour.result(neighbour.start(whole_cluster("later", "true")))
        for name in names:
            assert says(client, name, FAILED).reason == "WriteRefused"
        assert FAILED in client.why(names[0]).message
        assert kube.list("Pod", batch.namespace) == []
    assert [batch.result(name)["attempts"] for name in names] == [1] * 4


def test_a_job_whose_end_cannot_be_stored_keeps_no_room(
    batch, neighbour, client, kube, gate, metric
):
    batch.until(batch.start(whole_cluster("done", gate.script)), "Running")
    with dead_webhook(kube, batch.namespace, ["podgroups"], ["UPDATE"]):
        gate.open()
        neighbour.until(neighbour.start(whole_cluster("next")), "Running")
        says(client, "done", FAILED)
        assert metric(f'muster_refused_jobs{{tenant="{batch.namespace}"') == 1
        lease = lambda: kube.get("Lease", "muster-scheduler", "muster-system")["metadata"]  # noqa: E731
        wait_for(lambda: f"{batch.namespace}/done" in lease()["annotations"]["muster.sh/bulletin"])
    assert batch.result("done")["attempts"] == 1
    assert neighbour.status("next")["attempts"] == 1


@pytest.mark.parametrize("resource", ["pods", pytest.param("pods/binding", marks=pytest.mark.long)])
def test_nobody_is_evicted_for_pods_that_cannot_start(batch, neighbour, client, kube, resource):
    neighbour.until(neighbour.start(whole_cluster("victim")), "Running")
    batch.until(batch.start(whole_cluster("urgent", priority=100, hold=True)), "Held")
    with dead_webhook(kube, batch.namespace, [resource], ["CREATE"]):
        batch.call("urgent", "signal", "release")
        says(client, "urgent", FAILED)
        assert neighbour.stored("victim", "allocation").get("draining") is None
        assert neighbour.status("victim").get("preemptions", 0) == 0
    batch.until("urgent", "Running", attempts=1)


@pytest.mark.parametrize(("resource", "operation"), [("pods", "DELETE"), ("podgroups", "UPDATE")])
def test_a_job_that_cannot_be_stopped_is_not_the_victim(
    batch, neighbour, kube, resource, operation
):
    batch.until(batch.start(job("cheapest", task(cpu="4"), priority=1)), "Running")
    neighbour.until(neighbour.start(job("other", task(replicas=2, cpu="4"), priority=2)), "Running")
    with dead_webhook(kube, batch.namespace, [resource], [operation]):
        neighbour.until(neighbour.start(job("urgent", task(cpu="4"), priority=9)), "Running")
    assert batch.stored("cheapest", "allocation").get("draining") is None
    assert len(batch.running("cheapest")) == 1


def test_a_new_job_says_what_keeps_it_from_being_stored(batch, service, kube):
    def volcano_state():
        return kube.get("Job.batch.volcano.sh", "by-kubectl", batch.namespace)["status"]["state"]

    with dead_webhook(kube, batch.namespace, ["pods"], ["CREATE"]):
        reply = httpx.post(
            f"{service.url}/api/v1/jobs",
            json=job("by-http", namespace=batch.namespace),
            headers={"Authorization": f"Bearer {service.token}"},
            trust_env=False,
            timeout=90,
        )
        assert reply.status_code == 503 and FAILED in reply.text
        manifest = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}
        manifest |= {"metadata": {"name": "by-kubectl"}, "spec": {"tasks": [task("true")]}}
        kube.create(manifest, batch.namespace)
        wait_for(lambda: FAILED in volcano_state()["message"])
        for name in ("by-temporal", "given-up"):
            batch.start(job(name, task("true")))
        wait_for(lambda: FAILED in batch.call("given-up", "query", "status")["message"])
        batch.call("given-up", "signal", "cancel")
        assert batch.result("given-up")["phase"] == "Cancelled"
        wait_for(lambda: FAILED in batch.call("by-temporal", "query", "status")["message"])
    assert batch.result("by-temporal")["phase"] == "Succeeded"
    wait_for(lambda: volcano_state()["phase"] == "Completed")


def test_adopted_pods_say_why_they_have_no_record(batch, kube):
    pod = task(spec={"schedulerName": "muster"})["template"] | {"metadata": {"name": "lone"}}
    with dead_webhook(kube, batch.namespace, ["podgroups"], ["CREATE"]):
        kube.create({"apiVersion": "v1", "kind": "Pod", **pod}, batch.namespace)
        marks = lambda: kube.get("Pod", "lone", batch.namespace)["metadata"]["annotations"]  # noqa: E731
        wait_for(lambda: FAILED in marks()["muster.sh/pending-reason"])
    wait_for(lambda: kube.get("Pod", "lone", batch.namespace)["spec"]["nodeName"])


@pytest.mark.long
def test_events_that_cannot_be_stored_hold_up_nobody_elses(batch, neighbour, kube):
    with dead_webhook(kube, batch.namespace, ["events"], ["CREATE"]):
        batch.result(batch.start(job("untold", task("true"))))
        neighbour.result(neighbour.start(job("told", task("true"))))
        wait_for(
            lambda: "Completed" in [e["reason"] for e in kube.list("Event", neighbour.namespace)]
        )


@pytest.mark.long
def test_steps_that_hang_leave_the_worker_to_others(batch, neighbour, kube, metric):
    failures = 'muster_activity_duration_seconds_count{activity="queue",outcome="%s"}'
    before = metric(failures % "refused")
    with dead_webhook(kube, batch.namespace, ["pods"], ["CREATE"], hangs_for=30):
        for number in range(100):
            batch.start(job(f"stuck-{number}", task("true")))
        neighbour.result(neighbour.start(job("quick", task("true"))))
        assert metric(failures % "refused") == before, "it waited for the webhook to time out"


def test_a_gang_whose_service_is_over_quota_evicts_once(batch, neighbour, client, kube):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    kube.create(quota | {"spec": {"hard": {"services": "0"}}}, batch.namespace)
    wait_for(lambda: kube.get("ResourceQuota", "none", batch.namespace)["status"]["used"])
    neighbour.until(neighbour.start(whole_cluster("victim")), "Running")
    batch.start(whole_cluster("urgent", priority=100))
    assert "services" in says(client, "urgent", "exceeded quota").message

    def rehearsals():
        markers = [e.marker_recorded_event_attributes for e in batch.history("urgent").events]
        return sum(b"rehearse_start" in marker.SerializeToString() for marker in markers)

    wait_for(lambda: rehearsals() >= 2)
    neighbour.until("victim", "Running", preemptions=1)
    assert batch.status("urgent")["attempts"] == 1
    kube.patch("ResourceQuota", "none", {"spec": {"hard": {"services": "1"}}}, batch.namespace)
    batch.until("urgent", "Running", attempts=2)
    # Its own Service now fills the quota, which must not stop its next attempt.
    client.requeue("urgent")
    batch.until("urgent", "Running", attempts=3)
