"""Both ways of asking, on a real API server with no nodes, and with the chart's rights."""

import json
import shutil
import uuid
from contextlib import closing

import httpx
import pytest
import yaml

from orchestrator import rbac
from orchestrator.doctor.autoscaler import autoscaler as check_autoscaler
from orchestrator.sandbox import Sandbox
from orchestrator.settings import Settings
from scheduler.kube.client import KubeClient
from tests.adopt.conftest import Owners
from tests.support.autoscaler import CRD, MODES, PlayedAutoscaler
from tests.support.batch import Batch, Temporal, job, task
from tests.support.kubelet import Kubelet
from tests.support.rights import grant, replica_kubeconfig
from tests.support.service import Replica, set_up
from tests.support.shared import SHARED
from tests.support.stack import Kube
from tests.support.waiting import wait_for

pytestmark = pytest.mark.stack

REAL_CRD = SHARED / "data/crds/autoscaling.x-k8s.io_provisioningrequests.yaml"
both_ways = pytest.mark.parametrize("mode", MODES, scope="module")


class Cloud:
    """A cluster of its own, since an autoscaler's CRD and nodes would disturb other tests."""

    def __init__(self, sandbox):
        self.sandbox, self.kube, self.temporal = sandbox, Kube(sandbox), Temporal(sandbox)
        self.kube.create(yaml.safe_load(REAL_CRD.read_text()) if REAL_CRD.exists() else CRD)
        set_up(sandbox)
        restricted = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.kube.patch("Namespace", "muster-system", {"metadata": restricted})
        self.replica = Replica(sandbox, KUBECONFIG=replica_kubeconfig(sandbox, self.kube))
        rules = rbac.rules("placeholders")
        grant(self.kube, "muster", "muster-system", rules, "placeholders", "muster-system")
        self.mode = None

    def use(self, mode):
        if mode != self.mode:
            if self.mode is not None:
                self.replica.stop()
            self.replica.start(MUSTER_AUTOSCALER=mode)
            self.mode = mode

    def add_node(self, name):
        self.kube.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
        ready = [{"type": "Ready", "status": "True"}]
        status = {"allocatable": {"cpu": "4", "pods": "10"}, "conditions": ready}
        self.kube.patch("Node", name, {"status": status}, subresource="status")
        self.kube.patch("Node", name, {"spec": {"taints": None}})
        return Kubelet(self.kube, name)

    def requests_made(self):
        lines = httpx.get(f"{self.replica.url}/metrics", trust_env=False).text.splitlines()
        series = 'muster_scale_ups_total{outcome="requested"}'
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))


@pytest.fixture(scope="module")
def empty_cluster(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("cloud"), nodes=0) as sandbox:
        made = Cloud(sandbox)
        with closing(made.kube.http):
            yield made
    for bulky in ("etcd", "temporal"):
        shutil.rmtree(sandbox.directory / bulky)


@pytest.fixture
def cloud(mode, empty_cluster):
    empty_cluster.use(mode)
    return empty_cluster


@pytest.fixture
def jobs(empty_cluster):
    kube = empty_cluster.kube
    namespace = kube.create_namespace(f"test-{uuid.uuid4().hex[:8]}")
    driver = Batch(empty_cluster.temporal, kube, namespace, empty_cluster.replica)
    yield driver
    driver.close()
    kube.delete("Node")


@pytest.fixture
def autoscaler(jobs):
    return PlayedAutoscaler(jobs.kube, jobs.namespace)


def gang(name, replicas, spec=None, **fields):
    return job(name, task(replicas=replicas, cpu="4", spec=spec), **fields)


def until_told(jobs, name, reason, words):
    def told():
        group = jobs.kube.get("PodGroup", name, jobs.namespace) or {}
        [condition] = group["status"]["conditions"]
        assert condition["reason"] == reason and words in condition["message"], condition
        return True

    wait_for(told)


@both_ways
def test_a_gang_of_8_asks_once_runs_when_the_nodes_come_and_leaves_no_request(
    cloud, jobs, autoscaler
):
    quota = {"metadata": {"name": "exact"}, "spec": {"hard": {"requests.cpu": "36"}}}
    cloud.kube.create({"apiVersion": "v1", "kind": "ResourceQuota", **quota}, jobs.namespace)
    assert cloud.kube.list("Node") == []
    before = cloud.requests_made()
    jobs.until(jobs.start(gang("held", 1, hold=True)), "Held")
    jobs.until(jobs.start(gang("later", 1, dependsOn="done(held)")), "Held")
    jobs.start(gang("train", 8))
    jobs.until("train", "Queued")
    jobs.until(jobs.start(gang("beyond", 2)), "Queued")
    autoscaler.until_asked("train", 8)
    first = {obj["metadata"]["uid"] for obj in autoscaler.objects()}
    autoscaler.agree("train")
    until_told(jobs, "train", "WaitingForNodes", "is adding nodes for 8 pods: pod triggered")
    until_told(jobs, "beyond", "QuotaExceeded", "wait for new nodes")
    kubelets = [cloud.add_node(f"new-{number}") for number in range(7)]
    assert {obj["metadata"]["uid"] for obj in autoscaler.objects()} == first
    assert jobs.pods("train") == {}

    kubelets.append(cloud.add_node("new-7"))
    for kubelet in kubelets:
        kubelet.running(jobs.namespace, "train")
    status = jobs.until("train", "Running")
    wait_for(lambda: autoscaler.objects() == [])
    assert (status["attempts"], cloud.requests_made() - before) == (1, 1)
    for pod in jobs.pods("train").values():
        marks = pod["metadata"]["annotations"]
        assert marks["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
        assert marks["karpenter.sh/do-not-disrupt"] == "true"


@pytest.mark.long
@both_ways
def test_a_request_is_withdrawn_when_its_job_fails(cloud, jobs, autoscaler):
    autoscaler.until_asked(jobs.start(gang("late", 2, pendingLimit=15)), 2)
    assert jobs.failure("late")["reason"] == "PendingLimitExceeded"
    wait_for(lambda: autoscaler.objects() == [])


@pytest.mark.long
@both_ways
def test_a_request_is_withdrawn_when_it_is_refused_or_its_job_ended(cloud, jobs, autoscaler):
    names = list(enumerate(("refused", "cancelled", "deleted", "terminated"), 1))
    for size, name in names:
        jobs.start(gang(name, size))
    for size, name in names:
        autoscaler.until_asked(name, size)
    autoscaler.refuse("refused", "1 max node group size reached")
    jobs.call("cancelled", "cancel")
    cloud.kube.delete("PodGroup", "deleted", jobs.namespace)
    jobs.call("terminated", "terminate")
    wait_for(lambda: autoscaler.objects() == [])
    until_told(jobs, "refused", "NodesUnavailable", "1 max node group size reached. Muster asks")
    assert autoscaler.objects() == []


@pytest.mark.long
@both_ways
def test_the_autoscaler_is_kept_from_counting_on_an_exclusive_jobs_node(cloud, jobs, autoscaler):
    kubelet, own = cloud.add_node("taken"), {"karpenter.sh/do-not-disrupt": "false"}
    alone = job("alone", task(replicas=1, cpu="1"), exclusive=True)
    alone["tasks"][0]["template"]["metadata"] = {"annotations": own}
    kubelet.running(jobs.namespace, jobs.start(alone))
    [pod] = jobs.pods("alone").values()
    assert own.items() <= pod["metadata"]["annotations"].items()
    jobs.start(job("next", task(replicas=2, cpu="1")))
    if cloud.mode == "placeholder-pods":
        autoscaler.until_asked("next", 2 + 3)
        assert not any("affinity" in each["spec"] for each in autoscaler.objects("next"))
    else:
        autoscaler.until_asked("next", 2)
        [template] = [each["template"] for each in autoscaler.objects("next") if "template" in each]
        [required] = template["spec"]["affinity"]["nodeAffinity"].values()
        off = {"key": "metadata.name", "operator": "NotIn", "values": ["taken"]}
        assert required["nodeSelectorTerms"] == [{"matchFields": [off]}]


@pytest.mark.long
@both_ways
def test_the_autoscaler_is_told_what_bears_on_nodes_and_nothing_else(cloud, jobs, autoscaler):
    own = {"labelSelector": {"matchLabels": {"muster.sh/job": "picky"}}, "topologyKey": "host"}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    spec = {
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {required: [own]}},
        "topologySpreadConstraints": [
            own | {"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        ],
    }
    picky = gang("picky", 2, spec, topology={"required": "example.com/zone"}, exclusive=True)
    container = picky["tasks"][0]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": "TOKEN", "value": "hunter2"}]
    container["resources"]["limits"] = {"nvidia.com/gpu": "8"}
    jobs.start(picky)
    request = autoscaler.until_asked("picky", 2)
    objects = autoscaler.objects("picky")
    pod = next(o.get("template", o) for o in objects if o["kind"] != "ProvisioningRequest")
    told, labels = pod["spec"], pod["metadata"]["labels"]
    assert told["containers"][0]["resources"]["requests"] == {"cpu": "4", "nvidia.com/gpu": "8"}
    assert told["nodeSelector"] == spec["nodeSelector"]
    assert spec["tolerations"][0] in told["tolerations"] and "hunter2" not in json.dumps(objects)
    rules = [term for kind in told["affinity"].values() for term in kind[required]]
    among_themselves = {
        rule["topologyKey"]
        for rule in (*rules, *told["topologySpreadConstraints"])
        if all(
            each["operator"] == "In" and labels.get(each["key"]) in each["values"]
            for each in rule["labelSelector"]["matchExpressions"]
        )
    }
    assert among_themselves == {"host", "rack", "example.com/zone"}
    assert labels == {"muster.sh/scale-up": request, "muster.sh/scale-up-task": "main"}


@pytest.mark.long
@both_ways
def test_an_elastic_job_starts_on_the_first_node_and_asks_for_no_more(cloud, jobs, autoscaler):
    elastic = job("elastic", task(replicas=3, cpu="4", minAvailable=1), minAvailable=1)
    request = autoscaler.until_asked(jobs.start(elastic), 3)
    autoscaler.agree("elastic")
    until_told(jobs, "elastic", "WaitingForNodes", "is adding")
    cloud.add_node("new-0").running(jobs.namespace, "elastic")
    left = 2 if cloud.mode == "placeholder-pods" else 3
    assert autoscaler.until_asked("elastic", left) == request
    for kubelet in [cloud.add_node("new-1"), cloud.add_node("new-2")]:
        kubelet.running(jobs.namespace, "elastic")
    wait_for(lambda: autoscaler.objects() == [])


@pytest.mark.long
def test_a_request_that_kubernetes_refuses_backs_off_with_its_words(
    empty_cluster, jobs, autoscaler
):
    empty_cluster.use(MODES[0])
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"count/podtemplates": "0"}}}
    jobs.kube.create({"apiVersion": "v1", "kind": "ResourceQuota", **quota}, jobs.namespace)
    wait_for(lambda: jobs.kube.get("ResourceQuota", "none", jobs.namespace)["status"]["used"])
    jobs.start(gang("train", 2))
    until_told(jobs, "train", "NodesUnavailable", "exceeded quota: none")
    assert autoscaler.objects() == []


@pytest.mark.long
def test_an_adopted_gang_blocks_scale_down_and_a_lone_pod_does_not(empty_cluster, jobs):
    empty_cluster.use(MODES[0])
    owners = Owners(jobs, empty_cluster.replica)
    empty_cluster.add_node("any")
    owners.group("pair", minMember=2)
    for name, group in ("a", "pair"), ("b", "pair"), ("lone", None):
        owners.pod(name, group=group)
    owners.until(lambda: len(owners.bound()) == 3)
    metadata = (pod["metadata"] for pod in owners.pods())
    kept = {m["name"] for m in metadata if "karpenter.sh/do-not-disrupt" in m["annotations"]}
    assert kept == {"a", "b"}
    for kind in ("Pod", "PodGroup"):
        jobs.kube.delete(kind, namespace=jobs.namespace, grace=0)


@pytest.mark.long
def test_a_change_of_the_setting_withdraws_what_the_old_one_asked(empty_cluster, jobs, autoscaler):
    def kinds():
        return {obj["kind"] for obj in autoscaler.objects()}

    requests = {"ProvisioningRequest", "PodTemplate"}
    empty_cluster.use(MODES[0])
    jobs.start(gang("train", 2))
    for mode, expected in (MODES[0], requests), (MODES[1], {"Pod"}), ("", set()):
        empty_cluster.use(mode)
        wait_for(lambda expected=expected: kinds() == expected)
    until_told(jobs, "train", "NeverFits", "")
    group = jobs.kube.get("PodGroup", "train", jobs.namespace)
    assert group["metadata"]["annotations"]["muster.sh/scale-up"] == ""


@pytest.mark.long
async def test_doctor_sees_an_autoscaler_that_is_not_asked(empty_cluster):
    client = await KubeClient.connect(empty_cluster.replica.env["KUBECONFIG"])

    async def findings(**settings):
        found = await check_autoscaler(client, Settings(**settings))
        return [f"{each.status}: {each.message} {each.fix}" for each in found]

    try:
        [off] = await findings()
        assert off.startswith("warning: the cluster autoscaler") and f"={MODES[0]}" in off
        assert (await findings(autoscaler=MODES[0]))[0].startswith("ok")
        assert await findings(gang_scheduler="volcano") == []
        names = {"kind": "NodePool", "plural": "nodepools"}
        karpenter = {"metadata": {"name": "nodepools.karpenter.sh"}}
        karpenter["spec"] = CRD["spec"] | {"group": "karpenter.sh", "names": names}
        empty_cluster.kube.create(CRD | karpenter)
        empty_cluster.kube.list("NodePool")
        [off] = await findings()
        assert off.startswith("warning: Karpenter") and f"={MODES[1]}" in off
        assert "does not read" in (await findings(autoscaler=MODES[0]))[0]
    finally:
        await client.close()
