"""Volcano's own CRDs, the hand-off, and the flag. Each restarts the service, so they are grouped.

No Volcano runs here. In the hand-off the test makes the writes that its scheduler would.
"""

import json
import socket
import sys
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from tests.adopt.conftest import GROUP, VOLCANO_JOB, state_of, volcano_job
from tests.support.batch import QUEUE, job, story, task
from tests.support.stack import KubeError
from tests.support.waiting import wait_for

CRD_FILES = (
    "batch.volcano.sh_jobs",
    "scheduling.volcano.sh_podgroups",
    "scheduling.volcano.sh_queues",
)


@pytest.fixture
def volcanos_crds(shared, kube, service, namespace):
    """Swaps Volcano's own schemas in for Muster's."""
    crds = shared("data/crds")

    def use(name, versions):
        kube.patch("CustomResourceDefinition", name, {"spec": {"versions": versions}})

    def refuses_unknown_fields(kind, api_version):
        body = {"apiVersion": api_version, "kind": kind.split(".")[0], "spec": {"unknown": 1}}
        options = {"dryRun": "All", "fieldValidation": "Strict"}
        path = kube.path(kind, None, namespace)
        response = kube.http.post(path, json=body | {"metadata": {"name": "probe"}}, params=options)
        return "unknown field" in response.text

    with ExitStack() as stack:
        for file in CRD_FILES:
            crd = yaml.safe_load((crds / f"{file}.yaml").read_text())
            name, spec = crd["metadata"]["name"], crd["spec"]
            ours = kube.get("CustomResourceDefinition", name)["spec"]["versions"]
            use(name, spec["versions"])
            kind = f"{spec['names']['kind']}.{spec['group']}", f"{spec['group']}/{ours[0]['name']}"
            stack.callback(wait_for, lambda kind=kind: not refuses_unknown_fields(*kind))
            stack.callback(use, name, ours)
            wait_for(lambda kind=kind: refuses_unknown_fields(*kind))
        yield


@pytest.fixture
def restart_strictly(sandbox, service, volcanos_crds, tmp_path):
    """Restarts the service with these settings. Returns a function that lists its writes."""
    journal = tmp_path / "writes"

    def writes():
        return [json.loads(line) for line in journal.read_text().splitlines()]

    def restart(**env):
        service.stop()
        env = service.env | env | {"WRITE_JOURNAL": str(journal)}
        command = [sys.executable, "-m", "tests.adopt.strict_service", "serve"]
        sandbox.spawn(service.name, command, env=env, ready=service.ready)
        return writes

    yield restart
    service.stop()  # The `service` fixture starts it again.
    assert not [write for write in writes() if write["code"] in (400, 422)]


class Volcano:
    """What Volcano's scheduler does to a PodGroup's pods."""

    def __init__(self, owners):
        self.owners, self.kube, self.namespace = owners, owners.kube, owners.namespace

    def ready_pods(self, name):
        """Its rule: with those that have succeeded, they must reach the group's minima."""
        spec = self.owners.get("PodGroup", name)["spec"]
        pods = [p for p in self.owners.pods(name) if p["metadata"]["annotations"][GROUP] == name]
        pods = [p for p in pods if not p["spec"].get("schedulingGates")]
        roles = [pod["metadata"]["annotations"]["volcano.sh/task-spec"] for pod in pods]
        assert len(pods) >= spec["minMember"]
        assert all(roles.count(role) >= n for role, n in spec["minTaskMember"].items())
        assert {pod["spec"]["schedulerName"] for pod in pods} == {"volcano"}
        return sorted(pod["metadata"]["name"] for pod in pods if not pod["spec"].get("nodeName"))

    def bind(self, name, *pods):
        self.owners.until(lambda: self.ready_pods(name) == sorted(pods))
        for pod in pods:
            binding = {"metadata": {"name": pod}, "target": {"name": "node-0"}}
            self.kube.request(
                "POST", self.kube.path("Pod", pod, self.namespace, "binding"), json=binding
            )

    def evict(self, pod, cause):
        message = f"Pod is evicted, because of {cause}"
        condition = {"type": "Ready", "status": "False", "reason": "Evict", "message": message}
        change = {"status": {"conditions": [condition]}}
        self.kube.patch("Pod", pod, change, self.namespace, how="strategic", subresource="status")


@pytest.mark.long
def test_volcanos_crds_accept_every_write_and_its_scheduler_gets_handed_off_jobs(
    restart_strictly, batch, owners, queue, gate, tmp_path
):
    name = queue(weight=1, capability={"cpu": "8"})
    policy = tmp_path / "tenancy.yaml"
    policy.write_text(json.dumps({"namespaces": {batch.namespace: {"queues": [name, "default"]}}}))
    writes = restart_strictly(
        MUSTER_SCHEDULER_NAMES="muster,volcano", MUSTER_TENANCY_FILE=str(policy)
    )
    owners.pod("trespasser", annotations={"volcano.sh/queue-name": queue()})
    owners.kube.create(volcano_job("applied", "true", 2, queue=name), batch.namespace)
    owners.kube.create(volcano_job("invalid", minAvailable=9), batch.namespace)
    owners.group("flink", minMember=2, queue=name), owners.group("lost", queue="nowhere")
    owners.until(lambda: owners.get("PodGroup", "flink")["status"]["phase"] == "Inqueue")
    for index in (0, 1):
        owners.pod(f"flink-{index}", gate.script, group="flink", schedulerName="volcano")
    owners.pod("lone", "true", schedulerName="volcano")
    batch.start(job("fails", task("exit 1"), maxRetry=1, hold=True))
    batch.until("fails", "Held")
    batch.call("fails", "execute_update", "modify", {"queue": name})
    batch.call("fails", "execute_update", "release")
    batch.failure("fails")
    state_of(owners, "applied", "Completed"), state_of(owners, "invalid", "Failed")
    owners.running("flink", 2)
    owners.waiting("trespasser", 1, "the tenancy policy of namespace")
    owners.kube.delete("Pod", "trespasser", batch.namespace)
    owners.until(lambda: owners.kube.get(QUEUE, name)["status"]["running"] == 1)
    made = {(w["method"], w["path"].split("/")[2], w["path"].endswith("/status")) for w in writes()}
    assert made >= {
        ("POST", "scheduling.volcano.sh", False),
        ("PATCH", "scheduling.volcano.sh", False),
        ("PATCH", "scheduling.volcano.sh", True),
        ("PATCH", "batch.volcano.sh", True),
    }

    restart_strictly(MUSTER_SCHEDULER_NAMES="muster,volcano", MUSTER_GANG_SCHEDULER="volcano")
    before, volcano = len(writes()), Volcano(owners)
    owners.kube.create(volcano_job("volcanos-own"), batch.namespace)
    owners.pod("volcanos-pod", schedulerName="volcano")
    tasks = task(gate.script, 2, "1", "a"), task(gate.script, name="b", dependsOn={"name": ["a"]})
    hook = {"command": ["true"]}
    batch.start(job("gang", *tasks, queue=name, preExec=hook, topology={"required": 2}))
    batch.start(job("held", hold=True))
    assert batch.until("gang", "Admitted")["mode"] == "volcano"
    group = owners.get("PodGroup", "gang")
    assert not group.get("status"), "that is Volcano's to write"
    assert (group["spec"]["queue"], group["spec"]["minResources"]["cpu"]) == (name, "2100m")
    assert group["spec"]["networkTopology"] == {"mode": "hard", "highestTierAllowed": 2}

    def live():
        return owners.api(f"jobs/{batch.namespace}/gang").json()

    owners.until(lambda: live()["reason"] == "WaitingForVolcano")
    said = {"type": "Unschedulable", "reason": "NotEnoughResources", "message": "1/1 tasks in gang"}
    owners.kube.patch("PodGroup", "gang", {"status": {"conditions": [said]}}, batch.namespace)
    assert (live()["reason"], live()["message"]) == (said["reason"], "Volcano: 1/1 tasks in gang")

    volcano.bind("gang", "gang-pre")
    volcano.bind("gang", "gang-a-0", "gang-a-1")
    assert owners.get("PodGroup", "gang")["spec"]["minMember"] == 3, "two, and the succeeded hook"
    volcano.bind("gang", "gang-b-0")
    owners.running("gang", 3)
    volcano.evict("gang-a-1", "reclaim")
    volcano.bind("gang", "gang-pre-a2")
    volcano.bind("gang", "gang-a-0-a2", "gang-a-1-a2")
    volcano.bind("gang", "gang-b-0-a2")
    gate.open()
    status = batch.result("gang")
    assert (status["attempts"], status["retries"], status["preemptions"]) == (2, 0, 1)
    assert ("Queued", "Reclaimed") in story(status)

    batch.until("flink", "Succeeded")
    for idle in ("gang", "held"):
        assert "minResources" not in owners.get("PodGroup", idle)["spec"], (
            "Volcano would reserve it"
        )
    assert not [write for write in writes()[before:] if write["path"].endswith("/binding")]
    assert "status" not in owners.get(VOLCANO_JOB, "volcanos-own")
    assert "annotations" not in owners.get("Pod", "volcanos-pod")["metadata"]


@contextmanager
def stalled_bindings(kube, namespace, suffix):
    """Bindings of pods with this suffix hang on a webhook that never answers, and then fail."""
    with socket.create_server(("127.0.0.1", 0), backlog=64) as listener:
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        webhook = {
            "name": "stall.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{listener.getsockname()[1]}/"},
            "rules": [rule | {"resources": ["pods/binding"]}],
            "matchConditions": [
                {"name": "named", "expression": f"request.name.endsWith('{suffix}')"}
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 1,
        }
        kind = "ValidatingWebhookConfiguration"
        body = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
        kube.create(body | {"metadata": {"name": namespace}, "webhooks": [webhook]})

        def stalls():
            probe = f"probe{suffix}"
            binding = {"metadata": {"name": probe}, "target": {"name": "node-0"}}
            with pytest.raises(KubeError) as error:
                kube.request("POST", kube.path("Pod", probe, namespace, "binding"), json=binding)
            return error.value.status != 404

        try:
            wait_for(stalls)
            kube.patch(kind, namespace, {"webhooks": [webhook | {"timeoutSeconds": 30}]})
            yield
        finally:
            kube.delete(kind, namespace)
    wait_for(lambda: not stalls())


def test_the_flag_strands_no_job_that_is_queued_half_bound_or_running(
    batch, owners, service, queue, gate
):
    def start_three_kinds(stage, script, cpu="100m", **fields):
        """A Muster job, a Volcano Job and an adopted gang, each of two pods."""
        batch.start(job(f"{stage}-job", task(script, 2, cpu), **fields))
        owners.kube.create(volcano_job(f"{stage}-vc", script, 2, cpu, **fields), batch.namespace)
        owners.group(f"{stage}-pods", minMember=2, **fields)
        for index in (0, 1):
            owners.pod(f"{stage}-pods-main-{index}", script, cpu, group=f"{stage}-pods")
        return [f"{stage}-{kind}" for kind in ("job", "vc", "pods")]

    capped = queue(capability={"cpu": "3"})
    running = start_three_kinds("run", gate.script, "500m", queue=capped)
    first = {pod["metadata"]["uid"] for pod in owners.running("run", 6)}
    queued = start_three_kinds("wait", "true", "500m", queue=capped)
    for name in queued:
        batch.until(name, "Queued")
    owners.kube.create(volcano_job("deleted"), batch.namespace)
    batch.until("deleted", "Running")
    with stalled_bindings(owners.kube, batch.namespace, "-main-1"):
        half = start_three_kinds("half", gate.script)
        owners.until(lambda: owners.bound("half") == {f"{name}-main-0" for name in half})
        service.kill()
    owners.kube.delete(VOLCANO_JOB, "deleted", batch.namespace)

    service.start(ENABLE_VOLCANO_SCHEDULER="false")
    try:
        owners.running("half", 6)
        native = start_three_kinds("off", gate.script)
        owners.running("off", 6)
        assert owners.allocated(capped)[0] == "3" and not owners.bound("wait")
        owners.until(lambda: not owners.get("PodGroup", "deleted"))
    finally:
        service.stop()
        service.start()

    assert {pod["metadata"]["uid"] for pod in owners.running("run", 6)} == first
    gate.open()
    ended = {name: batch.until(name, "Succeeded") for name in (*running, *queued, *half, *native)}
    assert {status["attempts"] for status in ended.values()} == {1}
    assert [name for name in ended if ended[name]["mode"] == "native"] == ["off-job", "off-vc"]
    state_of(owners, "off-vc", "Completed")
    owners.until(lambda: owners.allocated(capped) == ("0", 0))
