"""The dry-run and reason routes and their commands, on the real stack."""

import json
import re
from datetime import timedelta

import httpx
import pytest

from muster import Forbidden, JobNotFound, Phase
from muster.models.advice import Verdict
from muster.models.reasons import HIDDEN_JOB
from tests.api.jobs import job, reach, shell
from tests.cli.running import muster
from tests.support.rights import may
from tests.support.waiting import wait_for

DRY_RUN = "/api/v1/scheduling/dryrun"
NODES = ["node-0", "node-1", "node-2"]


def short(cpu, replicas=1, **fields):
    containers = [{"resources": {"requests": {"cpu": cpu}}}]
    return {"replicas": replicas, "template": {"spec": {"containers": containers}}, **fields}


def test_the_proposals_own_example(shared, http, queue):
    proposal = shared("reference/volcano-dry-run-proposal.md").read_text()
    request, *_, failure = map(json.loads, re.findall(r"```json(.*?)```", proposal, re.S))
    queue(request["queue"])
    reply = http.post(DRY_RUN, json=request).json()
    assert (reply["code"], reply["message"], reply["data"]["nodes"]) == (0, "success", [])
    assert list(reply["data"]["bad_nodes"]) == NODES
    missing = http.get("/api/v1/scheduling/reason/ns1/job/job1")
    assert (missing.status_code, missing.json()) == (404, failure)


def test_the_envelope_for_answers_and_for_refusals(service, http, client):
    data = http.post(DRY_RUN, json=short("5")).json()["data"]
    assert data["bad_nodes"] == dict.fromkeys(NODES, "Insufficient with cpu")
    assert (data["schedulable"], data["verdict"]) == (False, "NeverFits")
    for body, cause in [
        (short("1", queue="nope"), "there is no queue 'nope'"),
        (short("much"), "much"),
        (short("1", replicas=-1), "replicas"),
        (short("1", replica=2), "replica"),
        ({"replicas": 1}, "template"),
        ({"template": {"spec": {"containers": [7]}}}, "containers"),
        ([job("a"), job("b")], "one job"),
    ]:
        reply = http.post(DRY_RUN, json=body)
        assert (reply.status_code, reply.json()["code"]) == (422, 1)
        assert cause in reply.json()["message"]
    assert http.get("/api/v1/scheduling/reason/a/cronjob/b").json()["code"] == 1
    assert httpx.post(service.url + DRY_RUN, json=short("1"), trust_env=False).status_code == 401
    with pytest.raises(JobNotFound, match="can not find workload nothing in namespace"):
        client.why("nothing")


def test_a_busy_cluster_is_explained_even_while_temporal_is_down(
    sandbox, service, client, cluster, kube, namespace, tmp_path
):
    first = job("first", "exec sleep 600 # hunter2", replicas=2, cpu="4", runLimit="1h")
    first["tasks"][0]["template"]["spec"]["containers"][0]["env"] = [
        {"name": "K", "value": "hunter2"}
    ]
    promised = client.dry_run(first)
    assert (promised.schedulable, promised.nodes, client.jobs()) == (True, NODES, [])
    client.submit(first)
    started = reach(client, "first", phase=Phase.RUNNING).started_at
    used = sorted(pod["spec"]["nodeName"] for pod in kube.list("Pod", namespace))
    assert used == [pods.node for pods in promised.placement]
    client.submit(job("second", replicas=3, cpu="4", runLimit="10m"))
    client.submit(job("third", dependsOn="done(second)"))
    reach(client, "third", reason="Dependency")

    sandbox.stop_component("temporal", kill=True)
    try:
        second = client.why("second")
        assert (second.verdict, second.position, second.largest_size) == (Verdict.BUSY, 1, 1)
        assert second.bad_nodes == dict.fromkeys(used, "Insufficient with cpu")
        assert timedelta(minutes=58) < second.estimated_start.time - started <= timedelta(hours=1)
        assert client.why("first").placement == promised.placement
        assert client.why("first-w-0", "pod").verdict is Verdict.PLACED
        assert (client.why("third").verdict, client.why("third").reason) == ("Held", "Dependency")

        late = client.dry_run(short("4"))
        assert (late.reason, late.position) == ("BehindReservation", 2)
        assert late.estimated_start.time - second.estimated_start.time == timedelta(minutes=10)
        assert client.dry_run(short("4", runLimit="5m")).schedulable
        assert client.dry_run(short("4", runLimit="5m", hold=True)).verdict is Verdict.HELD
        urgent = client.dry_run(short("4", 3, priority=9))
        assert [(v.job, v.pods) for v in urgent.preempts] == [(f"{namespace}/first", 2)]

        text = muster("why", "second").out
        assert f"2 nodes have insufficient cpu: {', '.join(used)}" in text
        assert "With 1 pod it would fit now." in text and "Estimated start: in " in text
        assert "can never start" in muster("dryrun", "--cpu", "5", "--check", code=1).out
        snapshot = tmp_path / "cluster.yaml"
        snapshot.write_text(muster("snapshot").out)
    finally:
        sandbox.start_component("temporal")
        wait_for(service.ready)
    assert not re.search("hunter2|sleep|busybox", snapshot.read_text())
    events = muster("simulate", snapshot, "-o", "json").json()["events"]
    starts = {event["job"]: event for event in events if event["event"] == "start"}
    assert (starts["first"]["time"], sorted(starts["first"]["pods"].values())) == (0, used)
    assert 3400 < starts["second"]["time"] < 3600 and "third" not in starts


@pytest.mark.long
def test_a_snapshot_is_simulated_with_the_services_settings(cluster, client, service, tmp_path):
    def nodes_used(*options):
        events = muster("simulate", snapshot, added, "-o", "json", *options).json()["events"]
        return len(set(events[0]["pods"].values()))

    snapshot, added = tmp_path / "cluster.yaml", tmp_path / "job.json"
    added.write_text(json.dumps(job("added", replicas=3, cpu="1")))
    with service.reconfigured(MUSTER_SCORE="spread"):
        snapshot.write_text(muster("snapshot").out)
    assert (nodes_used(), nodes_used("--score", "binpack")) == (3, 1)


def test_other_namespaces_jobs_are_not_named(client, user, kube, namespace):
    other = kube.create_namespace(f"{namespace}-other")
    client.submit(job("secret", "exec sleep 600", replicas=3, cpu="4", namespace=other))
    try:
        reach(client, f"{other}/secret", phase=Phase.RUNNING)
        tenant, question = user(may("create", "get")), short("4", priority=9)
        assert [victim.job for victim in tenant.dry_run(question).preempts] == [HIDDEN_JOB]
        assert f"{other}/secret" in client.dry_run(short("4")).estimated_start.message
        for asked in (question, short("4")):
            assert "secret" not in tenant.dry_run(asked).model_dump_json()
        for forbidden in (
            lambda: tenant.why(f"{other}/secret"),
            lambda: tenant.why("web", "deployment"),
            lambda: tenant.dry_run(question | {"namespace": other}),
            tenant.snapshot,
        ):
            with pytest.raises(Forbidden):
                forbidden()
    finally:
        client.delete(f"{other}/secret")
        kube.delete("Namespace", other)


def test_workloads_that_muster_does_not_manage(client, kube, namespace):
    def create(version, kind, name, **spec):
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        kube.create(body, namespace)

    def template(cpu, **spec):
        containers = [shell("exec sleep 600 # hunter2", cpu=cpu)]
        return {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers, **spec}}

    create("v1", "Pod", "huge", **template("9")["spec"])
    create("batch/v1", "Job", "later", suspend=True, template=template("1", restartPolicy="Never"))
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]}
    create("apps/v1", "Deployment", "web", replicas=4, selector=selector, template=template("3"))
    try:
        huge = client.why("huge", "pod")
        assert (huge.verdict, huge.bad_nodes["node-0"]) == ("NeverFits", "Insufficient with cpu")
        assert client.why("later").reason == "Suspended"

        def stuck():
            web = client.why("web", "Deployment")
            assert (web.verdict, web.nodes, len(web.placement)) == (Verdict.BUSY, [], 3)
            return any("Unschedulable: 0/3 nodes" in note for note in web.notes)

        wait_for(stuck)
        items = client.snapshot()["items"]
        pods = [item for item in items if item.get("kind") == "Pod"]
        assert sum(pod["metadata"]["namespace"] == namespace for pod in pods) == 5
        assert "hunter2" not in json.dumps(items)
    finally:
        kube.delete("Deployment", "web", namespace)
        wait_for(lambda: not kube.list("ReplicaSet", namespace))


def test_a_failing_image_pull_is_named(client, kube, namespace):
    # No agent serves this node, so the status stays as a kubelet would have written it.
    spec = {"containers": [shell("true")], "nodeName": "unattended"}
    kube.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}, namespace
    )
    waiting = {"reason": "ImagePullBackOff", "message": "cannot pull library/busybux"}
    container = {"name": "main", "image": "busybox", "state": {"waiting": waiting}}
    kube.patch(
        "Pod", "p", {"status": {"containerStatuses": [container]}}, namespace, subresource="status"
    )
    advice = client.why("p", "pod")
    assert advice.notes == ["1 pod: ImagePullBackOff: cannot pull library/busybux"]
