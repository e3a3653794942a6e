"""Admission, binding and preemption on the real stack: three nodes of 4 CPUs."""

import json
import subprocess

import pytest
import yaml

from tests.support.batch import FOREVER, QUEUE, Batch, Gate, job, story, task
from tests.support.stack import KubeError
from tests.support.waiting import wait_for


@pytest.fixture
def shared_manifest(shared):
    def read(path, namespace):
        manifest = yaml.safe_load(shared(f"data/manifests/{path}").read_text())
        manifest["metadata"]["namespace"] = namespace
        return manifest

    return read


def test_a_gang_runs_through_every_phase_and_returns_its_results(batch):
    script = 'echo "$MUSTER_TASK-$MUSTER_INDEX" > "$MUSTER_TERMINATION_LOG"'
    batch.start(job("train", task(script, name="ps"), task(script, 2, name="worker")))
    status = batch.result("train")
    assert [phase for phase, _ in story(status)] == ["Queued", "Admitted", "Running", "Succeeded"]
    assert (status["attempts"], status["queue"], status["mode"]) == (1, "default", "muster")
    assert [row["message"].strip() for row in status["results"]] == ["ps-0", "worker-0", "worker-1"]
    assert {pod["spec"]["schedulerName"] for pod in batch.pods("train").values()} == {"muster"}
    assert batch.call("train", "query", "status") == status
    group = batch.kube.get("PodGroup", "train", batch.namespace)
    assert (group["status"]["phase"], group["spec"]["minMember"]) == ("Completed", 3)


@pytest.mark.long
def test_temporals_own_cli_starts_a_job_with_the_flag_on_and_off(batch, sandbox, service, gate):
    def run(name):
        document = job(name, task("true", 2), namespace=batch.namespace)
        start = ["workflow", "start", "--type", "BatchJob", "--task-queue", "muster"]
        command = [sandbox.programs["temporal"], *start, "--input", json.dumps(document)]
        subprocess.run([*command, "--address", sandbox.temporal_host], check=True)
        mode = batch.until(name, "Succeeded")["mode"]
        return mode, {pod["spec"]["schedulerName"] for pod in batch.pods(name).values()}

    assert run("on") == ("muster", {"muster"})
    batch.start(job("first", task(gate.script, 3, "4")))
    batch.until("first", "Running")
    batch.start(job("second", task("true", 3, "4")))
    batch.until("second", "Queued")
    with service.reconfigured(ENABLE_VOLCANO_SCHEDULER="false"):
        batch.start(job("stuck", task("true", cpu="64"), queue="nowhere"))
        stuck = batch.until("stuck", "Admitted", reason="Unschedulable")
        assert "Insufficient cpu" in stuck["message"]
        assert "queue: not enforced" in stuck["warnings"][0]
        gate.open()
        assert batch.result("second")["mode"] == "muster", "a job keeps its mode"
        assert run("off") == ("native", {"default-scheduler"})
        batch.start(job("retried", task("exit $((2 - MUSTER_ATTEMPT))", 2), maxRetry=1))
        assert batch.result("retried")["attempts"] == 2


def test_two_gangs_that_need_60_percent_each_run_in_turn(batch, gate):
    batch.start(job("a", task(gate.script, 6, "1200m")))
    batch.until("a", "Running")
    batch.start(job("b", task("true", 6, "1200m")))
    batch.start(job("later", task("true")))
    batch.result("later")  # So the scheduler has looked at b.
    assert (batch.status("b")["phase"], batch.pods("b")) == ("Queued", {})
    gate.open()
    batch.result("a"), batch.result("b")
    a_ended = max(
        pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
        for pod in batch.pods("a").values()
    )
    assert max(pod["metadata"]["creationTimestamp"] for pod in batch.pods("b").values()) >= a_ended


@pytest.fixture
def admission_policy(cluster_object, kube, namespace):
    """Has the API server deny some requests in the test's namespace. Returns a way to stop."""

    def enforce(resource, allowed, probe):
        group = "admissionregistration.k8s.io/v1"
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
        spec = {
            "matchConstraints": {
                "resourceRules": [rule | {"resources": [resource]}],
                "namespaceSelector": selector,
            },
            "validations": [{"expression": allowed, "message": "denied by the test"}],
        }
        policy = cluster_object(group, "ValidatingAdmissionPolicy", spec=spec)
        binding = {"policyName": policy, "validationActions": ["Deny"]}
        name = cluster_object(group, "ValidatingAdmissionPolicyBinding", spec=binding)

        def denied():
            with pytest.raises(KubeError) as refusal:
                probe()
                raise AssertionError("still allowed")
            return "denied by the test" in str(refusal.value)

        wait_for(denied)
        return lambda: kube.delete("ValidatingAdmissionPolicyBinding", name)

    return enforce


def test_a_failed_third_bind_rolls_the_gang_back(batch, kube, admission_policy, gate):
    third = {"metadata": {"name": "probe-main-2"}, "target": {"name": "node-0"}}
    path = kube.path("Pod", "probe-main-2", batch.namespace, "binding")
    allow = admission_policy(
        "pods/binding",
        "!object.metadata.name.contains('-main-2')",
        lambda: kube.request("POST", path, json=third),
    )
    batch.start(job("gang", task(gate.script, 3)))
    status = batch.until("gang", "Queued", reason="BindFailed")
    assert "gang-main-2" in status["message"] and "denied by the test" in status["message"]
    assert "Running" not in [phase for phase, _ in story(status)]
    assert not {"gang-main-0", "gang-main-1", "gang-main-2"} & batch.pods("gang").keys()
    allow()
    gate.open()
    assert batch.result("gang").get("retries") == 0


def test_a_pod_that_admission_refuses_at_bind_fails_the_job(
    batch, kube, admission_policy, tmp_path
):
    pod = {"metadata": {"name": "probe-main-1"}, **task()["template"]}
    path = kube.path("Pod", None, batch.namespace)
    admission_policy(
        "pods",
        "!object.metadata.name.endsWith('-main-1')",
        lambda: kube.request("POST", path, json=pod, params={"dryRun": "All"}),
    )
    batch.start(job("gang", task(f"touch {tmp_path}/ran", 3, spec={"nodeName": "node-1"})))
    status = batch.failure("gang")
    assert not (tmp_path / "ran").exists(), "even a pod that names its node waits for its gang"
    assert status["reason"] == "Refused" and "denied by the test" in status["message"]
    assert "startedAt" not in status and batch.pods("gang") == {}


def limit_range(cpu):
    limits = [{"type": "Container", "defaultRequest": {"cpu": cpu}}]
    return {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "defaults"},
        "spec": {"limits": limits},
    }


def test_a_pod_that_comes_out_bigger_corrects_the_shape(batch, kube):
    bare = task("true", 3)
    del bare["template"]["spec"]["containers"][0]["resources"]
    batch.start(job("grown", bare, hold=True))
    batch.until("grown", "Held")
    kube.apply(limit_range("3"), batch.namespace)
    batch.start(job("known", bare, hold=True))
    batch.until("known", "Held")
    assert kube.get("PodGroup", "known", batch.namespace)["spec"]["minResources"]["cpu"] == "9"
    batch.call("grown", "signal", "release")
    assert ("Queued", "ShapeCorrected") in story(batch.result("grown"))
    assert len({pod["spec"]["nodeName"] for pod in batch.pods("grown").values()}) == 3


def test_an_urgent_job_preempts_and_the_victim_uses_no_retry(batch, gate, cluster_object):
    high = cluster_object("scheduling.k8s.io/v1", "PriorityClass", value=100)
    exits_politely = "trap 'exit 0' TERM; [ $MUSTER_ATTEMPT = 2 ] || sleep 3600 & wait"
    batch.start(job("low", task(exits_politely, 3, "4")))
    batch.until("low", "Running")
    batch.start(job("urgent", task(gate.script, 1, "2"), priorityClassName=high))
    batch.until("urgent", "Running")
    waiting = batch.until("low", "Queued", reason="Preempted")
    assert "urgent" in waiting["message"] and batch.pods("low") == {}
    gate.open()
    status = batch.result("low")
    assert (status["attempts"], status["preemptions"], status["retries"]) == (2, 1, 0)


def test_an_elastic_job_starts_small_shrinks_and_grows_again(batch, gate):
    batch.start(job("elastic", task(FOREVER, 8, "2"), minAvailable=2))
    wait_for(lambda: len(batch.running("elastic")) == 6)
    before = batch.running("elastic")
    batch.start(job("urgent", task(gate.script, 1, "2"), priority=10))
    batch.until("urgent", "Running")
    assert len(batch.running("elastic").keys() & before.keys()) == 5
    gate.open()
    wait_for(lambda: len(batch.running("elastic")) == 6)
    assert batch.status("elastic")["attempts"] == 1


def test_a_queues_capability_gates_jobs_and_shows_in_its_status(batch, queue, gate):
    capped = queue(capability={"cpu": "2"})
    batch.start(job("a", task(gate.script, 2, "1"), queue=capped))
    batch.until("a", "Running")
    batch.start(job("b", task("true", 1, "1"), queue=capped))
    expected = {"state": "Open", "pending": 1, "running": 1}
    wait_for(lambda: expected.items() <= batch.kube.get(QUEUE, capped)["status"].items())
    assert batch.pods("b") == {}
    gate.open()
    batch.result("b")
    wait_for(lambda: not batch.kube.get(QUEUE, capped)["status"]["allocated"])


def test_kueues_sample_job_is_bound_once_its_queue_exists(batch, queue, shared_manifest):
    manifest = shared_manifest("kueue/site/static/examples/jobs/sample-job.yaml", batch.namespace)
    batch.start(manifest, "refused")
    assert "user-queue" in batch.error("refused").message
    queue("user-queue")
    batch.start(manifest, "sample")
    name = wait_for(lambda: batch.call("sample", "query", "status")["name"])
    batch.until(name, "Running")
    assert name.startswith("sample-job-") and len(batch.running(name)) == 3


def test_volcanos_example_job_is_bound_with_its_plugins(batch, kube, shared_manifest):
    batch.start(shared_manifest("volcano/example/job.yaml", batch.namespace), "test-job")
    wait_for(lambda: sum("nodeName" in p["spec"] for p in batch.pods("test-job").values()) == 6)
    made = {
        kind: [o for o in kube.list(kind, batch.namespace) if "ownerReferences" in o["metadata"]]
        for kind in ("Service", "Secret", "ConfigMap")
    }
    assert [len(objects) for objects in made.values()] == [1, 1, 1]
    assert "PRIVATE KEY" not in batch.history("test-job").to_json()


def test_tfjobs_in_two_namespaces_take_turns_within_their_quotas(
    batch, kube, service, tmp_path, shared_manifest
):
    examples = "kube-queue/examples/multiqueues"
    shared_manifest(f"{examples}/queue1.yaml", batch.namespace)
    other = Batch(batch.temporal, kube, kube.create_namespace(f"{batch.namespace}-2"), service)
    teams, names = {1: batch, 2: other}, {}
    try:
        for number, team in teams.items():
            for file in (f"queue{number}", f"resource_quota_q{number}"):
                kube.create(shared_manifest(f"{examples}/{file}.yaml", team.namespace))
            for turn in (1, 2):
                manifest = shared_manifest(f"{examples}/job{turn}_q{number}.yaml", team.namespace)
                for role, spec in manifest["spec"]["tfReplicaSpecs"].items():
                    wait = FOREVER if role == "PS" else Gate(tmp_path / str(turn)).script
                    spec["template"]["spec"]["containers"][0]["args"] = [wait]
                alias = team.start(manifest, f"job{turn}")
                names[team, turn] = team.call(alias, "query", "status")["name"]
                team.until(names[team, turn], "Running" if turn == 1 else "Queued")
        for turn in (1, 2):
            for team in teams.values():
                team.until(names[team, turn], "Running")
                assert turn == 2 or team.pods(names[team, 2]) == {}
            Gate(tmp_path / str(turn)).open()
            for number, team in teams.items():
                assert team.result(f"job{turn}")["queue"].endswith(f"queue{number}")
                left = team.pods(names[team, turn])
                assert left and not any("-ps-" in pod for pod in left)
    finally:
        other.close()


def test_a_gang_that_restarts_after_some_pods_succeeded_is_charged_in_full(batch, queue, gate):
    capped = queue(capability={"cpu": "3"})
    script = f"[ $MUSTER_INDEX$MUSTER_ATTEMPT = 01 ] && exit 0; {FOREVER}"
    batch.start(job("gang", task(script, 3, "1"), queue=capped))
    batch.until("gang", pods={"total": 3, "running": 2, "succeeded": 1})
    batch.start(job("filler", task(gate.script, 1, "1"), queue=capped))
    batch.until("filler", "Running")
    batch.call("gang", "signal", "requeue")
    batch.until("gang", "Queued")
    batch.result(batch.start(job("later", task("true"))))
    assert batch.pods("gang") == {}, "two free CPUs are not enough for three pods"
    gate.open()
    batch.until("gang", pods={"total": 3, "running": 3})
