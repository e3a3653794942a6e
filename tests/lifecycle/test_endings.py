"""How each format's jobs end, and what must not keep a job from ending, on the real stack."""

from datetime import datetime

import psutil
import pytest
from temporalio.client import WorkflowUpdateFailedError

from tests.formats import builders
from tests.support.batch import FOREVER, job, story, task
from tests.support.waiting import wait_for

DISK_HOG = (
    "The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi, available: 9Gi. "
    "Container main was using {}, request is 0, has larger consumption of ephemeral-storage. "
)


def start(batch, name, manifest):
    manifest["metadata"] |= {"name": name, "namespace": batch.namespace}
    return batch.start(manifest, name)


def pod_template(script=FOREVER, **spec):
    return task(script, spec=spec)["template"]


def limit_pod_count(kube, namespace, most):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}}
    kube.apply(quota | {"spec": {"hard": {"count/pods": str(most)}}}, namespace)
    wait_for(lambda: kube.get("ResourceQuota", "pods", namespace)["status"]["used"])


def test_a_volcano_job_counts_runs_and_needs_each_tasks_minimum(batch, tmp_path):
    restart = [{"event": "PodFailed", "action": "RestartJob"}]
    for limit in (0, 1):
        failing = task(f"echo >> {tmp_path}/{limit}; exit 1")
        start(batch, f"limit-{limit}", builders.volcano(failing, maxRetry=limit, policies=restart))
    parts = {"totalPartitions": 2, "partitionSize": 2}
    workers = task("true", 4, name="worker", minAvailable=2, partitionPolicy=parts)
    start(batch, "led", builders.volcano(task("exit 3", name="master"), workers))

    assert batch.failure("led")["failure"]["pod"] == "led-master-0"
    labels = batch.pods("led")["led-worker-3"]["metadata"]["labels"]
    marks = [labels[f"volcano.sh/{key}"] for key in ("task-index", "queue-name", "partition-id")]
    assert marks == ["3", "default", "1"]
    for limit, runs in ((0, 3), (1, 1)):
        assert batch.failure(f"limit-{limit}")["attempts"] == runs
        assert len((tmp_path / str(limit)).read_text()) == runs


def test_a_tf_job_ends_with_worker_0_and_goes_on_without_a_dynamic_worker(batch):
    def tf_job(script, **spec):
        workers = {"replicas": 2, "template": pod_template(script)}
        return builders.training("TFJob", {"Worker": workers}, **spec)

    first_only = f"[ $MUSTER_INDEX = 0 ] || {FOREVER}"
    start(batch, "first", tf_job(first_only))
    start(batch, "all", tf_job(first_only, successPolicy="AllWorkers"))
    second_fails = f"[ $MUSTER_INDEX = 0 ] && {FOREVER}; exit 1"
    start(batch, "static", tf_job(second_fails))
    start(batch, "dynamic", tf_job(second_fails, enableDynamicWorker=True))

    assert batch.result("first")["phase"] == "Succeeded"
    batch.until("all", "Running", pods={"total": 2, "running": 1, "succeeded": 1})
    assert batch.failure("static")["failure"]["pod"] == "static-worker-1"
    batch.until("dynamic", "Running", pods={"total": 2, "running": 1, "failed": 1})


def test_a_drained_pod_of_a_kubernetes_job_is_replaced_alone_after_ten_seconds(batch, kubelet):
    ignore = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    spec = {"parallelism": 3, "completions": 3, "backoffLimit": 0, "podFailurePolicy": ignore}
    start(batch, "three", builders.batch(template=pod_template(**kubelet.here), **spec))
    before = kubelet.running(batch.namespace, "three", 3)
    kubelet.drain(before["three-main-1"])
    after = kubelet.running(batch.namespace, "three", 3)
    assert after.keys() - before.keys() == {"three-main-1-r1"}
    created = [
        datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
        for pod in (before["three-main-1"], after["three-main-1-r1"])
    ]
    assert (created[1] - created[0]).total_seconds() >= 10
    for pod in after.values():
        kubelet.end(pod, 0)
    assert batch.result("three")["attempts"] == 1


def test_a_policy_sees_the_exit_code_of_a_pod_that_has_vanished(batch, kubelet, sandbox):
    rule = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [143]}}
    spec = {"template": pod_template(**kubelet.here), "podFailurePolicy": {"rules": [rule]}}
    start(batch, "gone", builders.batch(**spec))
    [pod] = kubelet.running(batch.namespace, "gone").values()
    batch.until("gone", "Running")
    temporal = psutil.Process(sandbox.component("temporal").pid)
    temporal.suspend()  # So that the workflow looks only once the pod has gone.
    try:
        kubelet.delete(pod)
    finally:
        temporal.resume()
    assert batch.failure("gone")["failure"]["exitCode"] == 143


def test_a_jobsets_job_uses_its_own_backoff_limit_before_the_set_restarts(batch, tmp_path):
    script = f"echo $MUSTER_TASK >> {tmp_path}/runs"
    driver = builders.child("driver", template=pod_template(script))
    wait = f"until [ $(grep -c driver {tmp_path}/runs) = $MUSTER_ATTEMPT ]; do sleep 0.1; done"
    flaky = builders.child(
        "flaky", backoffLimit=1, template=pod_template(f"{script}; {wait}; exit 1")
    )
    manifest = builders.jobset(driver, flaky, failurePolicy={"maxRestarts": 1})
    batch.start(
        builders.read(manifest).to_json() | {"namespace": batch.namespace, "retryBackoff": 0}
    )
    assert batch.failure("train")["attempts"] == 2
    assert sorted((tmp_path / "runs").read_text().split()) == ["driver"] * 2 + ["flaky"] * 4


def test_jobsets_share_their_subdomains_service_until_the_last_has_gone(batch, kube):
    def owners():
        service = kube.get("Service", "net", batch.namespace)
        return service and {owner["name"] for owner in service["metadata"]["ownerReferences"]}

    for name in ("one", "two"):
        workers = builders.child("workers", template=pod_template())
        start(batch, name, builders.jobset(workers, network={"subdomain": "net"}))
    for name in ("one", "two"):
        batch.until(name, "Running")
        (pod,) = batch.pods(name).values()
        selector = kube.get("Service", "net", batch.namespace)["spec"]["selector"]
        assert selector.items() <= pod["metadata"]["labels"].items()
    assert owners() == {"one", "two"}
    kube.delete("PodGroup", "one", batch.namespace)
    wait_for(lambda: owners() == {"two"})
    kube.delete("PodGroup", "two", batch.namespace)
    wait_for(lambda: owners() is None)


def test_overuse_is_a_failure_and_other_evictions_back_off(batch, kubelet):
    batch.start(job("hog", task(spec=kubelet.here)))
    [pod] = kubelet.running(batch.namespace, "hog").values()
    kubelet.evict_for_pressure(pod, DISK_HOG.format("52428800Ki"))
    status = batch.failure("hog")
    assert (status["attempts"], status["failure"]["reason"]) == (1, "Evicted")
    assert "was using 52428800Ki" in status["failure"]["message"]

    batch.start(job("bystander", task(spec=kubelet.here)))
    for _ in range(3):
        [pod] = kubelet.running(batch.namespace, "bystander").values()
        kubelet.evict_for_pressure(pod, DISK_HOG.format("28Ki"))
    status = batch.until("bystander", attempts=4)
    *_, requeued, admitted = (
        datetime.fromisoformat(entry["time"])
        for entry in status["timeline"]
        if entry["phase"] in ("Queued", "Admitted")
    )
    assert (admitted - requeued).total_seconds() >= 2 and not status.get("retries")


def test_a_lost_node_gives_back_the_index_that_crashed_on_losing_its_peer(batch, kubelet, tmp_path):
    script = (
        f"[ $MUSTER_ATTEMPT = 2 ] || {{ until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 1; }}"
    )
    here = {"nodeSelector": {"kubernetes.io/hostname": "node-0"}}
    near = task(script, name="near", completions=2, spec=here)
    batch.start(job("gang", near, task(name="far", spec=kubelet.here)))
    kubelet.running(batch.namespace, "gang")
    batch.until("gang", "Running")
    kubelet.set_ready("Unknown")
    (tmp_path / "go").touch()
    batch.until("gang", "Stopping")
    wait_for(lambda: batch.call("gang", "query", "status")["pods"]["failed"] == 0)
    kubelet.set_ready("True")
    wait_for(lambda: kubelet.tend(batch.namespace, "") and batch.status("gang")["attempts"] == 2)
    kubelet.end(kubelet.running(batch.namespace, "gang")["gang-far-0-a2"], 0)
    status = batch.result("gang")
    assert [row["succeeded"] for row in status["results"]] == [True] * 3


def test_pre_exec_is_no_start_and_has_the_run_limit_in_a_sweep(batch):
    waits = {"command": ["sh", "-c", FOREVER]}
    batch.start(job("preparing", preExec=waits))
    batch.start(job("sweep", task("true"), sweep={"count": 2}, preExec=waits, runLimit="1s"))
    batch.start(job("fails", preExec={"command": ["false"]}))
    wait_for(lambda: batch.running("preparing"))
    assert batch.failure("sweep")["reason"] == "RunLimitExceeded"
    failed = batch.failure("fails")
    assert (failed["reason"], failed.get("startedAt")) == ("PreExecFailed", None)
    assert "startedAt" not in batch.until("preparing", "Admitted", reason="PreExec")


def test_a_time_limit_does_not_blame_the_pod_of_an_earlier_attempt(batch):
    script = f"[ $MUSTER_ATTEMPT = 1 ] && exit 7; {FOREVER}"
    batch.start(job("slow", task(script), maxRetry=1, retryBackoff="1h", activeDeadline="2s"))
    status = batch.failure("slow")
    assert ("Queued", "PodFailed") in story(status)
    assert (status["reason"], status.get("failure")) == ("DeadlineExceeded", None)


def test_ended_pods_make_way_under_a_quota_that_counts_them(batch, kube, tmp_path):
    limit_pod_count(kube, batch.namespace, 4)
    hooks = {"preExec": {"command": ["true"]}, "postExec": {"command": ["true"]}}
    batch.start(job("hooked", task("true", 4), **hooks))
    status = batch.result("hooked")
    assert (status["attempts"], status["warnings"]) == (1, [])

    # Another job's ended pod stays, so the sweep has less room than the scheduler thinks.
    for name in list(batch.pods("hooked"))[1:]:
        kube.delete("Pod", name, batch.namespace)
    script = f"echo $MUSTER_INDEX >> {tmp_path}/runs; [ $MUSTER_INDEX != 0 ]"
    batch.start(job("sweep", task(script), sweep={"count": 10}))
    status = batch.failure("sweep")
    assert (status["pods"]["succeeded"], status["failedIndexes"]) == (9, "0")
    assert sorted((tmp_path / "runs").read_text().split()) == list("0123456789")
    assert len(batch.pods("hooked")) == 1


def test_names_that_collide_run_or_are_refused_at_once(batch, kube):
    batch.start(job("train", task(name="gpu-worker")))
    batch.until("train", "Running")
    batch.start(job("train-gpu", task("true", name="worker")))
    assert batch.result("train-gpu")["retries"] == 0
    assert list(batch.running("train")) == ["train-gpu-worker-0"]

    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    kube.create(service | {"spec": {"clusterIP": "None"}}, batch.namespace)
    batch.start(job("web", task("true", 2), hold=True))
    error = batch.error("web")
    assert error.type == "InvalidJob" and "Service named web" in error.message


def test_an_explicit_zero_beats_the_profile_and_a_change_needs_a_unit(batch, kube):
    kube.create(builders.profile(defaults={"maxRetry": 1}), batch.namespace)
    batch.start(job("unsaid", task("false"), profile="p"))
    batch.start(job("zero", task("false"), profile="p", maxRetry=0, hold=True))
    batch.until("zero", "Held")
    with pytest.raises(WorkflowUpdateFailedError) as refusal:
        change = {"resources": {"main": {"requests": {"memory": 4096}}}}
        batch.call("zero", "execute_update", "modify", change)
    assert "4096Mi" in refusal.value.cause.message
    batch.call("zero", "signal", "release")
    assert [batch.failure(name)["attempts"] for name in ("zero", "unsaid")] == [1, 2]


@pytest.mark.long
def test_a_sweep_finishes_under_that_quota_in_native_mode_too(batch, kube, service):
    limit_pod_count(kube, batch.namespace, 4)
    with service.reconfigured(ENABLE_VOLCANO_SCHEDULER="false"):
        batch.start(job("sweep", task("true"), sweep={"count": 10}))
        status = batch.result("sweep")
    assert (status["mode"], status["pods"]["succeeded"]) == ("native", 10)
