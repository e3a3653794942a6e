"""A record that cannot be read is reported and set aside, and goes on once it is mended."""

import json

import pytest

from muster import JobNotFound, Unavailable
from tests.support.batch import QUEUE, job, task
from tests.support.waiting import wait_for


def annotations(batch, name):
    return batch.kube.get("PodGroup", name, batch.namespace)["metadata"]["annotations"]


def annotate(batch, name, **values):
    """Returns what was there."""
    change = {f"muster.sh/{key.replace('_', '-')}": value for key, value in values.items()}
    before = annotations(batch, name)
    batch.kube.patch("PodGroup", name, {"metadata": {"annotations": change}}, batch.namespace)
    return {key: before.get(f"muster.sh/{key.replace('_', '-')}") for key in values}


def test_spoilt_records_are_set_aside_through_a_restart(
    batch, neighbour, client, service, queue, gate, metric, kube
):
    capped = queue(capability={"cpu": "4"})
    running = {"allocation": "{", "gang": "zlib:??", "status": "[]", "format": None}
    waiting = {"request": '{"submittedAt": NaN}', "mode": "fast", "owner": None, "applied": "x"}
    batch.result(batch.start(job("ended", task("true"))))
    for part in running:
        batch.start(job(part, task(gate.script, cpu="1"), queue=capped))
    for part in running:
        batch.until(part, "Running")
    for part in waiting:
        batch.until(batch.start(job(part, task("true", cpu="1"), queue=capped)), "Queued")
    good = {part: annotate(batch, part, **{part: bad}) for part, bad in (running | waiting).items()}
    annotate(batch, "ended", ttl_seconds="7d")
    service.stop()
    usage = {"version": 1, "time": "inf", "groups": [["default", "a", "nan"]], "backfilled": {}}
    damaged = {"metadata": {"name": "muster-usage"}, "data": {"usage": json.dumps(usage)}}
    kube.apply({"apiVersion": "v1", "kind": "ConfigMap", **damaged}, "muster-system")
    service.start()

    assert neighbour.result(neighbour.start(job("free", task("true"))))["phase"] == "Succeeded"
    neighbour.until(neighbour.start(job("capped", task("true", cpu="1"), queue=capped)), "Queued")
    wait_for(lambda: "capability" in client.status(f"{neighbour.namespace}/capped").message)
    for status in client.jobs():
        told = status.warnings[0] if status.name == "ended" else status.message
        assert f"muster.sh/{status.name.replace('ended', 'ttl-seconds')}: " in told
    assert client.status("status").reason == "RecordUnreadable"
    assert metric('muster_unreadable_objects{kind="PodGroup"}') == 9
    with pytest.raises(Unavailable, match="set aside"):
        client.hold("mode")
    assert all(batch.running(part) for part in running)

    annotate(batch, "ended", ttl_seconds="0")
    for part, values in good.items():
        annotate(batch, part, **values)
    gate.open()
    assert [batch.result(part)["attempts"] for part in good] == [1] * len(good)
    wait_for(lambda: batch.kube.get("PodGroup", "ended", batch.namespace) is None)
    assert metric("muster_unreadable_objects") == metric("muster_leader_duty_failures") == 0


def test_other_objects_are_reported_until_they_are_mended(
    batch, kube, queue, cluster_object, metric
):
    def mark_node(gpus):
        kube.patch("Node", "node-0", {"metadata": {"annotations": {"muster.sh/gpus": gpus}}})

    odd_queue = queue(affinity="anywhere")
    kube.patch(QUEUE, queue(), {"status": {"allocated": 5}}, subresource="status")
    window = cluster_object("muster.sh/v1alpha1", "Reservation", spec={"nodes": "node-1"})
    mark_node("many")
    try:
        for kind in ("Queue", "Reservation", "Node"):
            wait_for(lambda kind=kind: metric(f'muster_unreadable_objects{{kind="{kind}"}}') == 1)
        assert batch.result(batch.start(job("wide", task("true", replicas=3, cpu="3"))))
    finally:
        mark_node(None)
    kube.patch(QUEUE, odd_queue, {"spec": {"affinity": None}})
    kube.patch("Reservation", window, {"spec": {"nodes": ["elsewhere"]}})
    assert batch.result(batch.start(job("mended", task("true"), queue=odd_queue)))
    wait_for(lambda: metric("muster_unreadable_objects") == 0)
    assert metric("muster_leader_duty_failures") == 0


def test_a_record_that_is_past_mending_can_be_deleted(batch, client, kube):
    batch.until(batch.start(job("lost")), "Running")
    annotate(batch, "lost", owner="?", status="?")
    wait_for(
        lambda: "RecordUnreadable" in [e["reason"] for e in kube.list("Event", batch.namespace)]
    )
    client.delete("lost")
    with pytest.raises(JobNotFound):
        client.status("lost")
    wait_for(lambda: not batch.pods("lost"))


def test_a_job_that_is_set_aside_can_be_cancelled(batch, client):
    batch.until(batch.start(job("spoilt")), "Running")
    annotate(batch, "spoilt", allocation="{")
    assert client.cancel("spoilt").phase == "Cancelled"
    assert batch.result("spoilt")["phase"] == client.status("spoilt").phase == "Cancelled"
    wait_for(lambda: not batch.pods("spoilt"))


def test_a_job_that_is_set_aside_keeps_its_run_limit(batch):
    batch.until(batch.start(job("long", task(replicas=2), runLimit="8s", maxRetry=2)), "Running")
    good = annotate(batch, "long", applied="x")
    wait_for(lambda: not batch.running("long"))
    annotate(batch, "long", **good)
    status = batch.failure("long")
    assert (status["reason"], status["attempts"]) == ("RunLimitExceeded", 1)


def test_an_elastic_job_that_is_shrunk_again_loses_one_pod(batch, neighbour):
    batch.start(job("elastic", task(replicas=12, cpu="1"), minAvailable=1))
    wait_for(lambda: len(batch.running("elastic")) == 12)
    neighbour.until(neighbour.start(job("first", task(cpu="1"), priority=9)), "Running")
    wait_for(lambda: len(batch.pods("elastic")) == 11)
    # As if the first shrink had been an hour ago.
    allocation = batch.stored("elastic", "allocation")
    stale = allocation | {"drainingSince": allocation["startedAt"] - 3600}
    annotate(batch, "elastic", allocation=json.dumps(stale))
    neighbour.until(neighbour.start(job("second", task(cpu="1"), priority=9)), "Running")
    wait_for(lambda: not batch.stored("elastic", "allocation").get("draining"))
    assert len(batch.running("elastic")) == 10
    assert not [pod for pod in batch.pods("elastic") if "-r1" in pod]
