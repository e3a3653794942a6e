"""Other controllers' pods on the real stack: three nodes of 4 CPUs."""

import json

import pytest

from tests.adopt.conftest import REASON, template
from tests.support.batch import job, story, task
from tests.support.stack import KubeError
from tests.support.waiting import wait_for

FOUR = {"lsf.ibm.com/minConcurrent": "4"}


@pytest.fixture
def urgent(cluster_object):
    return cluster_object("scheduling.k8s.io/v1", "PriorityClass", value=1000)


def workflow_of(batch, name):
    return batch.temporal.client.get_workflow_handle(batch.status(name)["workflowId"])


def test_a_job_with_min_concurrent_is_bound_all_at_once_or_not_at_all(batch, owners, gate):
    batch.start(job("blocker", task(gate.script, 1, "3")))
    batch.until("blocker", "Running")
    owners.pod("small", cpu="100m")
    owners.running("small", 1)
    batch.start(job("second", task(gate.script, 1, "3")))
    batch.until("second", "Running")
    gang = owners.job("train", 4, template("true", "1500m"), FOUR)
    pods = owners.waiting("train", 4, "It needs 4 pods with 1500m cpu; there is room for 2")
    assert not owners.bound("train")
    marks = pods[0]["metadata"]["annotations"]
    assert marks["lsf.ibm.com/pendingReason"] == marks[REASON]
    listed = {each["name"]: each for each in owners.api("jobs").json()["items"]}
    assert (listed[gang]["phase"], listed[gang]["reason"]) == ("Queued", "InsufficientResources")
    refused = owners.api(f"jobs/{batch.namespace}/{gang}", "DELETE")
    assert (refused.status_code, "another controller" in refused.text) == (409, True)

    gate.open()
    status = batch.until(gang, "Succeeded")
    assert (status["attempts"], status["pods"]["succeeded"]) == (1, 4)
    handle = workflow_of(batch, gang)
    assert batch.temporal.run(handle.result())["phase"] == "Succeeded"
    assert batch.temporal.run(handle.describe()).workflow_type == "PodGang"


def test_a_deployments_pods_are_scheduled_singly_and_charged_once(batch, owners, queue):
    name = queue(capability={"cpu": "2"})
    owners.create("v1", "ResourceQuota", "quota", spec={"hard": {"cpu": "3"}})
    owners.until(lambda: owners.get("ResourceQuota", "quota")["status"]["used"])
    pod = template(cpu="1", labels={"app": "web"}, restartPolicy="Always")
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": pod}
    owners.create("apps/v1", "Deployment", "web", {"volcano.sh/queue-name": name}, spec=spec)
    first = owners.running("web", 2)[0]["metadata"]["name"]
    (third,) = owners.waiting("web", 1, "QueueCapabilityExceeded")
    assert owners.allocated(name) == ("2", 2)
    query = f"WorkflowId STARTS_WITH '{batch.namespace}/'"
    assert batch.temporal.run(batch.temporal.client.count_workflows(query)).count == 0

    # Kubernetes counts the pod that waits, so a job must not be admitted only to be refused.
    batch.start(job("over-quota", task(cpu="1")))
    batch.until("over-quota", "Queued")
    status = owners.api(f"jobs/{batch.namespace}/over-quota").json()
    assert (status["reason"], status["attempts"]) == ("QuotaExceeded", 0)
    assert "has 0 left of 3" in status["message"]
    owners.kube.delete("PodGroup", "over-quota", batch.namespace)

    owners.kube.delete("Pod", first, batch.namespace)
    third = third["metadata"]["name"]
    owners.until(lambda: third in owners.bound())
    owners.until(lambda: REASON not in owners.get("Pod", third)["metadata"]["annotations"])
    owners.until(lambda: len(owners.kube.list("PodGroup", batch.namespace)) == 3)
    assert owners.allocated(name) == ("2", 2)


def test_what_is_wrong_is_written_on_the_pods_until_it_is_put_right(batch, owners, queue):
    missing = f"{batch.namespace}-q"
    owners.job(
        "lost", 2, template(), {"lsf.ibm.com/minConcurrent": "2", "lsf.ibm.com/queue": missing}
    )
    owners.job("odd", 1, template(), {"lsf.ibm.com/minConcurrent": "four"})
    owners.pod("early", group="later")
    owners.pod("misnamed", group="No Such/Name")
    batch.start(job("held", hold=True))
    batch.until("held", "Held")
    owners.pod("intruder", group="held")
    owners.pod("vain", priorityClassName="system-cluster-critical")
    owners.pod("gated", schedulingGates=[{"name": "example.com/wait"}])

    pod = owners.waiting("lost", 2, f"there is no queue '{missing}'")[0]
    (condition,) = pod["status"]["conditions"]
    assert (condition["status"], condition["reason"]) == ("False", "Undetermined")
    assert missing in pod["metadata"]["annotations"]["lsf.ibm.com/pendingReason"]
    owners.waiting("odd", 1, "expected a whole number above 0, not 'four'")
    owners.waiting("early", 1, "There is no PodGroup later")
    owners.waiting("misnamed", 1, "is no name for a PodGroup")
    owners.waiting("intruder", 1, "PodGroup held is a Muster job's")
    owners.waiting("vain", 1, "the tenancy policy of namespace")
    assert not owners.bound()

    queue(missing)
    owners.group("later", minMember=1)
    owners.kube.patch("Pod", "gated", {"spec": {"schedulingGates": None}}, batch.namespace)
    owners.running("lost", 2), owners.running("early", 1), owners.running("gated", 1)


def test_an_autoscaler_sees_only_the_pods_that_their_cap_allows(owners, queue):
    capped = {"lsf.ibm.com/queue": queue(capability={"cpu": "12"})}
    owners.job("large", 3, template(cpu="5"), capped)

    def reasons():
        pods = owners.waiting("large", 3, "NeverFits")
        return sorted(pod["status"]["conditions"][0]["reason"] for pod in pods)

    owners.until(lambda: reasons() == ["Undetermined", "Unschedulable", "Unschedulable"])


def test_an_operator_waits_for_inqueue_and_its_executors_join_later(batch, owners, queue, urgent):
    name = queue(capability={"cpu": "4"})
    spec = {"queue": name, "minMember": 2, "minTaskMember": {"driver": 1, "executor": 1}}
    owners.group("huge", queue=name, minResources={"cpu": "5"})
    spec = owners.group("spark", **spec, minResources={"cpu": "2"})["spec"]
    owners.until(lambda: owners.get("PodGroup", "spark")["status"]["phase"] == "Inqueue")
    huge = owners.until(lambda: owners.get("PodGroup", "huge")["status"])
    assert (huge["phase"], huge["conditions"][0]["reason"]) == (
        "Pending",
        "QueueCapabilityExceeded",
    )

    def member(pod, role, cpu):
        owners.pod(pod, cpu=cpu, group="spark", annotations={"volcano.sh/task-spec": role})

    member("executor-1", "executor", "1"), member("executor-2", "executor", "1")
    owners.waiting("executor", 2, "It has 0 of the 1 pods that task driver needs")
    assert owners.get("PodGroup", "spark")["status"]["phase"] == "Inqueue"
    member("driver", "driver", "500m")
    owners.running("", 3)
    member("executor-3", "executor", "1500m")
    owners.running("", 4)
    assert owners.allocated(name) == ("4", 4)

    # Only executors beyond the minimum make way, and a terminated workflow harms no pod.
    batch.temporal.run(workflow_of(batch, "spark").terminate())
    batch.start(job("rush", task("true", cpu="2500m"), queue=name, priorityClassName=urgent))
    batch.result("rush")
    assert owners.bound() - {"rush-main-0"} == {"driver", "executor-1"}
    assert batch.status("spark")["phase"] == "Running"

    # An owner may overwrite its PodGroup under running pods, or delete it and make another.
    assert owners.get("PodGroup", "spark")["spec"] == spec
    first_workflow = batch.status("spark")["workflowId"]
    wipe = {"metadata": {"annotations": None, "finalizers": None}}
    owners.kube.patch("PodGroup", "spark", wipe, batch.namespace)
    assert batch.until("spark", "Running")["workflowId"] != first_workflow
    owners.until(lambda: owners.allocated(name) == ("1500m", 2))
    owners.kube.delete("PodGroup", "spark", batch.namespace)
    owners.until(lambda: not owners.get("PodGroup", "spark"))
    assert owners.allocated(name)[1] == 2
    owners.group("spark", **spec)
    member("executor-4", "executor", "1")
    owners.running("", 3)
    assert owners.allocated(name) == ("2500m", 3)


def test_adopted_gangs_preempt_and_are_preempted_whole(batch, owners, urgent, gate):
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    pod = template(cpu="2", labels={"app": "low"}, restartPolicy="Always")
    spec = {"replicas": 4, "selector": {"matchLabels": {"app": "low"}}, "template": pod}
    size = {"scheduling.volcano.sh/group-min-member": "4"}
    made = owners.create("apps/v1", "ReplicaSet", "low", size, spec=spec)["metadata"]
    low = f"low-{made['uid'][:8]}"
    before = {pod["metadata"]["name"] for pod in owners.running("low", 4)}

    pod = template(gate.script, "2", priorityClassName=urgent)
    high = owners.job("high", 4, pod, FOUR, podFailurePolicy={"rules": [ignore]})
    owners.running("high", 4)
    owners.waiting("low", 4, "there is room for 2")
    assert not owners.bound("low"), "two of its replacements would fit"
    gate.open()
    assert not before & {pod["metadata"]["name"] for pod in owners.running("low", 4)}
    status = batch.until(low, "Running", attempts=2, preemptions=1)
    assert ("Stopping", "Preempted") in story(status)
    assert high in json.dumps(status["timeline"])


@pytest.fixture
def refuse_bindings(kube, cluster_object, namespace):
    """Makes the API server refuse to bind pods whose names end in `-bad`."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    check = {"expression": "!object.metadata.name.endsWith('-bad')", "message": "not that pod"}
    rules = {"resourceRules": [rule | {"resources": ["pods/binding"]}]}
    api = "admissionregistration.k8s.io/v1"
    spec = {"matchConstraints": rules, "validations": [check]}
    policy = cluster_object(api, "ValidatingAdmissionPolicy", spec=spec)
    spec = {"policyName": policy, "validationActions": ["Deny"]}
    cluster_object(api, "ValidatingAdmissionPolicyBinding", spec=spec)

    def in_force():
        binding = {"metadata": {"name": "probe-bad"}, "target": {"name": "node-0"}}
        with pytest.raises(KubeError) as error:
            kube.request("POST", kube.path("Pod", "probe-bad", namespace, "binding"), json=binding)
        return "not that pod" in str(error.value)

    wait_for(in_force)


def test_a_partial_gang_is_rolled_back_and_only_its_bound_pods_go(batch, owners, refuse_bindings):
    owners.group("pair", minMember=2)
    owners.pod("one-good", group="pair"), owners.pod("one-bad", group="pair")
    owners.pod("lone-bad")
    owners.until(lambda: not owners.get("Pod", "one-good"))
    owners.waiting("one-bad", 1, "It has 1 of the 2 pods")
    owners.waiting("lone-bad", 1, "not that pod")
    assert ("Stopping", "BindFailed") in story(batch.status("pair"))
    owners.until(lambda: owners.allocated("default") == ("0", 0))


def test_gpus_are_named_and_volumes_bound_before_a_pod_starts(
    batch, owners, cluster_object, tmp_path
):
    api, mode = "storage.k8s.io/v1", {"volumeBindingMode": "WaitForFirstConsumer"}
    local = cluster_object(api, "StorageClass", provisioner="kubernetes.io/no-provisioner", **mode)
    shared = {"storageClassName": local, "accessModes": ["ReadWriteOnce"]}
    volume = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(tmp_path)}}
    cluster_object("v1", "PersistentVolume", spec=shared | volume)
    size = {"resources": {"requests": {"storage": "1Gi"}}}
    owners.create("v1", "PersistentVolumeClaim", "data", spec=shared | size)
    owners.pod("reader", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])

    def list_gpus(gpus):
        owners.kube.patch("Node", "node-1", {"metadata": {"annotations": {"muster.sh/gpus": gpus}}})

    list_gpus(json.dumps([{"model": "A40", "memory": "48Gi"}] * 4))
    try:
        marks = {"lsf.ibm.com/minConcurrent": "2", "lsf.ibm.com/gpu": "num=2"}
        field = {"fieldPath": "metadata.annotations['lsf.ibm.com/gpuAlloc']"}
        masked = template()
        masked["spec"]["containers"][0]["env"] = [
            {"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {"fieldRef": field}}
        ]
        owners.job("cuda", 2, masked, marks)
        pods = owners.running("cuda", 2)
        devices = [pod["metadata"]["annotations"]["lsf.ibm.com/gpuAlloc"] for pod in pods]
        assert sorted(",".join(devices).split(",")) == ["0", "1", "2", "3"]
        owners.job("more", 1, masked, {"lsf.ibm.com/gpu": "num=1"})
        owners.waiting("more", 1, "InsufficientResources")
    finally:
        list_gpus(None)
    owners.until(lambda: owners.bound("reader"))
    assert owners.get("PersistentVolumeClaim", "data")["status"]["phase"] == "Bound"
