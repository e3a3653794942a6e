"""Retries and hung pods on the shared stack, whose three nodes are too few to set one aside."""

import pytest

from tests.support.batch import FOREVER, job, task
from tests.support.waiting import wait_for


def fails_where_it_began(tmp_path, name, replicas=1, **fields):
    """Index 0 fails on the node on which it first ran."""
    mark = tmp_path / name
    script = f"""
        [ $MUSTER_INDEX = 0 ] || exit 0
        [ -e {mark} ] || echo $NODE > {mark}
        [ $NODE != $(cat {mark}) ]
    """
    role = task(script, replicas)
    node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    role["template"]["spec"]["containers"][0]["env"] = [node]
    return job(name, role, maxRetry=1, retryBackoff=0.1, **fields)


def retry_elsewhere(batch, tmp_path):
    batch.start(fails_where_it_began(tmp_path, "gang", 2))
    batch.start(fails_where_it_began(tmp_path, "member", 2, onPodFailure="RestartPod"))
    batch.start(fails_where_it_began(tmp_path, "lone", onPodFailure="RestartPod"))
    batch.start(fails_where_it_began(tmp_path, "sweep", sweep={"count": 3, "maxParallel": 2}))
    attempts = {name: batch.result(name)["attempts"] for name in batch.handles}
    assert attempts == {"gang": 2, "member": 1, "lone": 1, "sweep": 1}


def test_every_kind_of_retry_goes_to_another_node(batch, tmp_path):
    retry_elsewhere(batch, tmp_path)


@pytest.mark.long
def test_in_native_mode_too(batch, service, tmp_path):
    with service.reconfigured(ENABLE_VOLCANO_SCHEDULER="false"):
        retry_elsewhere(batch, tmp_path)


@pytest.mark.long
def test_under_karpenter_a_retry_names_no_node(batch, service, tmp_path):
    node = batch.kube.list("Node")[0]["metadata"]["name"]
    batch.kube.patch("Node", node, {"metadata": {"labels": {"karpenter.sh/nodepool": "any"}}})
    try:
        with service.reconfigured(ENABLE_VOLCANO_SCHEDULER="false"):
            second = task(f"[ $MUSTER_ATTEMPT = 2 ] || exit 1; {FOREVER}")
            batch.start(job("again", second, maxRetry=1, retryBackoff=0.1))
            batch.until("again", "Running", attempts=2)
            [name] = batch.running("again")
            assert "affinity" not in batch.pods("again")[name]["spec"]
    finally:
        batch.kube.patch("Node", node, {"metadata": {"labels": {"karpenter.sh/nodepool": None}}})


@pytest.mark.long
def test_silence_is_not_timed_on_a_node_whose_disk_is_full(batch):
    full, other = (node["metadata"]["name"] for node in batch.kube.list("Node")[:2])
    taint = {"key": "node.kubernetes.io/disk-pressure", "effect": "PreferNoSchedule"}
    batch.kube.patch("Node", full, {"spec": {"taints": [taint]}})
    try:
        batch.start(job("dropped", candidateNodes=[full], silenceLimit="1s"))
        batch.until("dropped", "Running")
        batch.start(job("mute", candidateNodes=[other], silenceLimit="3s"))
        assert "Hung" in batch.failure("mute")["message"]
        batch.until("dropped", "Running")
    finally:
        batch.kube.patch("Node", full, {"spec": {"taints": None}})
    assert "Hung" in batch.failure("dropped")["message"]


def test_silence_fails_a_pod_unless_its_gang_prints_or_its_log_is_unknown(batch, kubelet, gate):
    batch.start(job("unknown", task(spec=kubelet.here), silenceLimit="1s"))
    [unreadable] = kubelet.running(batch.namespace, "unknown").values()
    prints = f"until [ -e {gate.path} ]; do [ $MUSTER_INDEX = 0 ] && echo step; sleep 0.1; done"
    batch.start(job("chatty", task(prints, 2), silenceLimit="3s"))
    wait_for(lambda: len(batch.running("chatty")) == 2)
    second = f"echo begun; [ $MUSTER_ATTEMPT = 2 ] || {FOREVER}"
    batch.start(job("stuck", task(second, 2), silenceLimit="3s", maxRetry=1, retryBackoff=0.1))
    batch.start(job("mute", silenceLimit="1s"))
    assert "(Hung: no output for 1s)" in batch.failure("mute")["message"]
    assert batch.result("stuck")["retries"] == 1
    gate.open()
    assert batch.result("chatty")["attempts"] == 1
    [pod] = batch.pods("unknown").values()
    assert "activeDeadlineSeconds" not in pod["spec"]
    kubelet.end(unreadable, 0)
    batch.result("unknown")
