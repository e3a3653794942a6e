"""Retries, limits, policies and lost nodes on the real stack."""

from datetime import UTC, datetime, timedelta

from tests.support.batch import FOREVER, job, story, task
from tests.support.waiting import wait_for


def test_a_failure_names_the_pod_its_exit_code_and_a_bounded_log_tail(batch):
    script = f'if [ $MUSTER_INDEX = 1 ]; then seq 100000; echo "out of luck"; exit 7; fi; {FOREVER}'
    batch.start(job("doomed", task(script, 2)))
    status = batch.failure("doomed")
    failure = status["failure"]
    assert (failure["pod"], failure["exitCode"], status["attempts"]) == ("doomed-main-1", 7, 1)
    assert failure["logTail"].endswith("100000\nout of luck\n") and len(failure["logTail"]) <= 4096
    assert list(batch.pods("doomed")) == ["doomed-main-1"], "its peer is stopped, its log is kept"


def test_a_retry_restarts_the_whole_gang_after_its_pods_are_gone(batch, tmp_path):
    script = f"""
        mkdir {tmp_path}/alive-$MUSTER_INDEX || exit 99
        trap 'sleep 0.3; rmdir {tmp_path}/alive-$MUSTER_INDEX' EXIT; trap 'exit 0' TERM
        [ $MUSTER_ATTEMPT = 3 ] && exit 0
        [ $MUSTER_INDEX = 0 ] && exit 1
        sleep 3600 & wait
    """
    batch.start(job("flaky", task(script, 2, grace=30), maxRetry=2, retryBackoff=0.1))
    status = batch.result("flaky")
    assert (status["attempts"], status["retries"]) == (3, 2)
    assert sorted(batch.pods("flaky")) == ["flaky-main-0-a3", "flaky-main-1-a3"]


def test_time_limits_fail_a_job_and_say_which(batch):
    soon = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
    batch.start(job("run", runLimit="1s"))
    batch.start(job("pending", task(cpu="64"), pendingLimit="1s"))
    batch.start(job("eligible", task(cpu="64"), eligiblePendingLimit="1s"))
    batch.start(job("deadline", deadline=soon, hold=True))
    batch.start(job("held", task("true"), eligiblePendingLimit="1s", hold=True))
    assert [
        batch.failure(name)["reason"] for name in ("run", "pending", "eligible", "deadline")
    ] == [
        "RunLimitExceeded",
        "PendingLimitExceeded",
        "PendingLimitExceeded",
        "DeadlineExceeded",
    ]
    assert batch.pods("run") == {} and batch.status("held")["phase"] == "Held"


def test_a_deleted_pod_requeues_its_gang_and_uses_no_retry(batch):
    batch.start(job("gang", task(FOREVER, 2)))
    batch.until("gang", "Running")
    batch.kube.delete("Pod", "gang-main-0", batch.namespace)
    status = batch.until("gang", "Running", attempts=2)
    assert ("Queued", "PodEvicted") in story(status) and not status.get("retries")


def test_the_next_attempt_waits_for_pods_on_a_dead_node_until_it_is_deleted(
    batch, kube, cluster_object, gate
):
    """No agent runs this node's pods, so nothing ever confirms that they have stopped."""
    node = cluster_object("v1", "Node", metadata={"labels": {"doomed": "yes"}})

    def set_ready(ready):
        status = {
            "allocatable": {"cpu": "64", "pods": "10"},
            "conditions": [{"type": "Ready", "status": ready}],
        }
        kube.patch("Node", node, {"status": status}, subresource="status")

    set_ready("True")
    kube.patch("Node", node, {"spec": {"taints": None}})
    here = {"nodeSelector": {"kubernetes.io/hostname": "node-0"}}
    far = task(name="far", spec={"nodeSelector": {"doomed": "yes"}})
    batch.start(job("gang", far, task(f"{gate.script}; exit 1", name="near", spec=here)))
    wait_for(lambda: batch.running("gang"))
    set_ready("Unknown")
    gate.open()  # The survivor crashes, as it would on losing its peer.
    batch.until("gang", "Stopping")
    wait_for(lambda: "deletionTimestamp" in batch.pods("gang")["gang-far-0"]["metadata"])
    batch.start(job("later", task("true")))
    batch.result("later")
    assert batch.status("gang")["phase"] == "Stopping"
    kube.delete("Node", node)
    status = batch.until("gang", "Queued", reason="NodeLost")
    assert not status.get("retries") and "gang-far-0" not in batch.pods("gang")


def test_an_exceeded_quota_requeues_and_uses_no_retry(batch, kube):
    """The core does not count Services, so only the API server can refuse this one."""
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    kube.apply(quota | {"spec": {"hard": {"services": "0"}}}, batch.namespace)
    wait_for(lambda: kube.get("ResourceQuota", "none", batch.namespace)["status"]["used"])
    batch.start(job("gang", task("true", 2)))
    assert "exceeded quota" in batch.until("gang", "Queued", reason="QuotaExceeded")["message"]
    kube.delete("ResourceQuota", "none", batch.namespace)
    assert batch.result("gang")["retries"] == 0


def test_a_task_starts_once_the_task_it_depends_on_is_ready_and_can_end_the_job(batch, gate):
    slow_start = {"initContainers": [task(gate.script)["template"]["spec"]["containers"][0]]}
    slow_start["initContainers"][0]["name"] = "prepare"
    ends_job = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    launcher = task("true", name="launcher", dependsOn={"name": ["worker"]}, policies=ends_job)
    batch.start(job("mpi", launcher, task(FOREVER, 2, name="worker", spec=slow_start)))
    wait_for(lambda: "nodeName" in batch.pods("mpi")["mpi-worker-1"]["spec"])
    assert "nodeName" not in batch.pods("mpi")["mpi-launcher-0"]["spec"]
    gate.open()
    assert batch.result("mpi")["phase"] == "Succeeded"
    assert list(batch.pods("mpi")) == ["mpi-launcher-0"]


def test_hooks_run_before_and_after_the_gang_even_when_it_fails(batch, tmp_path):
    def hook(word):
        return {"command": ["sh", "-c", f"echo {word} >> {tmp_path}/order"]}

    gang = task(f"echo gang >> {tmp_path}/order; exit 3", cpu="4")
    batch.start(job("hooked", gang, preExec=hook("pre"), postExec=hook("post")))
    status = batch.failure("hooked")
    assert (status["failure"]["exitCode"], status["attempts"]) == (3, 1)
    assert (tmp_path / "order").read_text().split() == ["pre", "gang", "post"]


def test_requeue_exit_codes_use_no_retry(batch):
    script = "[ $MUSTER_ATTEMPT = 2 ] || exit 75"
    batch.start(job("again", task(script), requeueExitCodes=[75], retryBackoff=0))
    status = batch.result("again")
    assert (status["attempts"], status["retries"]) == (2, 0)
