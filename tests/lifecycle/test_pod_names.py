"""A Volcano Job's pods keep their names whenever they run again, on the real stack."""

import pytest
from temporalio.client import WorkflowFailureError

from tests.formats import builders
from tests.placement.builders import claim_spec, volume
from tests.support import backups
from tests.support.batch import task
from tests.support.steps import step
from tests.support.waiting import wait_for

NAMES = {"j-main-0", "j-main-1"}


def start(batch, *tasks, **spec):
    metadata = {"name": "j", "namespace": batch.namespace}
    batch.start(builders.volcano(*tasks, metadata=metadata, **spec), "j")


def uids(pods):
    return {name: pod["metadata"]["uid"] for name, pod in pods.items()}


def replaced(batch, kubelet, before, *names):
    """Waits until two pods run, and exactly these are new."""

    def found():
        pods = kubelet.running(batch.namespace, "j", 2)
        assert pods.keys() == NAMES
        new = {name for name, _ in uids(pods).items() - uids(before).items()}
        return new == set(names) and pods

    return wait_for(found, what=f"new pods {names}")


def test_every_restart_keeps_the_names(batch, kubelet):
    actions = {1: "RestartPod", 2: "RestartTask", 3: "RestartJob"}
    policies = [{"exitCode": code, "action": action} for code, action in actions.items()]
    start(batch, task(replicas=2, spec=kubelet.here), policies=policies, maxRetry=5)
    pods = kubelet.running(batch.namespace, "j", 2)
    for code, new in ((3, NAMES), (1, ["j-main-1"]), (2, NAMES)):
        kubelet.end(pods["j-main-1"], code)
        pods = replaced(batch, kubelet, pods, *new)

    for pod in pods.values():
        kubelet.end(pod, 0)
    status = batch.result("j")
    assert (status["attempts"], status["retries"]) == (2, 3)  # No failure was counted twice.
    assert {row["pod"] for row in status["results"]} == NAMES


def test_the_new_pod_waits_for_the_old_one_to_go(batch, kube, kubelet):
    def hold(finalizers):
        kube.patch("Pod", "j-main-1", {"metadata": {"finalizers": finalizers}}, batch.namespace)

    policies = [{"event": "PodFailed", "action": "RestartPod"}]
    start(batch, task(replicas=2, spec=kubelet.here), policies=policies)
    pods = kubelet.running(batch.namespace, "j", 2)
    hold(["example.com/slow"])
    kubelet.end(pods["j-main-1"], 1)
    wait_for(lambda: "deletionTimestamp" in batch.pods("j")["j-main-1"]["metadata"])
    hold(None)
    replaced(batch, kubelet, pods, "j-main-1")
    batch.until("j", "Running", attempts=1, retries=1, pods={"total": 2, "running": 2})


def test_a_late_bind_and_a_reset_workflow_tell_the_new_pod_from_the_old(batch, kubelet):
    policies = [{"event": "PodFailed", "action": "RestartPod"}]
    start(batch, task(replicas=2, spec=kubelet.here), policies=policies)
    pods = kubelet.running(batch.namespace, "j", 2)
    batch.until("j", "Running")
    early = backups.reset_points(batch, "j")[-1]
    kubelet.end(pods["j-main-1"], 1)
    pods = replaced(batch, kubelet, pods, "j-main-1")
    backups.reset(batch, "j", early)
    kubelet.end(pods["j-main-1"], 1)
    pods = replaced(batch, kubelet, pods, "j-main-1")
    batch.until("j", "Running", attempts=1, retries=2, pods={"total": 2, "running": 2})

    first = {"task": "main", "index": 1, "slot": 1, "stableName": True}
    late = {"round": 1, "attempt": 1, "launches": [first], "first": False}
    with pytest.raises(WorkflowFailureError) as refusal:
        step(batch, "bind", "j", tries=1, job=batch.call("j", "query", "spec"), **late)
    assert "newer report" in refusal.value.cause.cause.message
    assert uids(batch.pods("j")) == uids(pods)


def test_a_lost_pod_uses_a_retry_and_a_requeue_does_not(batch, kubelet):
    policies = [{"event": "PodEvicted", "action": "RestartJob"}]
    start(batch, task(replicas=2, spec=kubelet.here), policies=policies, maxRetry=2)
    pods = kubelet.running(batch.namespace, "j", 2)
    batch.until("j", "Running")
    batch.call("j", "signal", "requeue")
    pods = replaced(batch, kubelet, pods, *NAMES)
    kubelet.delete(pods["j-main-0"])
    pods = replaced(batch, kubelet, pods, *NAMES)
    kubelet.delete(pods["j-main-0"])
    wait_for(lambda: not kubelet.tend(batch.namespace, "") or batch.status("j").get("finishedAt"))
    status = batch.failure("j")
    assert (status["reason"], status["attempts"], status["retries"]) == ("PodEvicted", 3, 1)


def test_the_new_pod_gets_an_ephemeral_claim_of_its_own(batch, kube, kubelet, cluster_object):
    def claim():
        return kube.get("PersistentVolumeClaim", "j-main-0-scratch", batch.namespace)

    lazy = {"provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer"}
    storage = cluster_object("storage.k8s.io/v1", "StorageClass", **lazy)
    for name in "ab":
        cluster_object("v1", "PersistentVolume", spec=volume(name, storage)["spec"])
    template = {"spec": claim_spec(storage)}
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]
    policies = [{"event": "PodFailed", "action": "RestartPod"}]
    start(batch, task(spec=kubelet.here | {"volumes": volumes}), policies=policies)
    [old] = kubelet.running(batch.namespace, "j").values()
    kubelet.end(old, 1)
    [new] = kubelet.running(batch.namespace, "j").values()
    assert claim()["metadata"]["ownerReferences"][0]["uid"] == new["metadata"]["uid"]
    assert claim()["spec"]["volumeName"]
