"""The real kube-scheduler and the core get the same pods and clusters, and must agree.

kube-scheduler is asked about every node: a filter extender, served here, is sent the nodes that
passed all its own filters, and turns each pod down so that the cluster stays as it is.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pytest

from muster.models.job import Job
from orchestrator.sandbox import Sandbox
from scheduler.core import Place, Scheduler, Slot, Standing, gang_of
from tests.placement import cases, dra
from tests.support.stack import Kube
from tests.support.waiting import wait_for

pytestmark = pytest.mark.stack

PODS_PER_CLUSTER = 40


class Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.passed[asked["Pod"]["metadata"]["uid"]] = set(asked["NodeNames"])
        reply = json.dumps({"NodeNames": []}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


class Peer:
    def __init__(self, sandbox, kube, extender):
        self.sandbox, self.kube, self._extender = sandbox, kube, extender

    def create(self, manifest):
        made = self.kube.create(manifest)
        if manifest["kind"] == "ResourceClaim" and "status" in manifest:
            where = made["kind"], made["metadata"]["name"], {"status": manifest["status"]}
            made = self.kube.patch(*where, made["metadata"]["namespace"], subresource="status")
        if manifest["kind"] == "PersistentVolume":
            status = {"status": {"phase": "Available"}}
            made = self.kube.patch(
                made["kind"], made["metadata"]["name"], status, subresource="status"
            )
        return made

    def verdicts(self, pods):
        """The nodes that pass, by pod. Started afresh, the scheduler has seen every object."""

        def judged():
            fresh = self.kube.list("Pod", fields="spec.nodeName=")
            return all(pod["status"].get("conditions") for pod in fresh)

        self.sandbox.start_component("kube-scheduler")
        wait_for(judged, explain=self.sandbox.component("kube-scheduler").log_tail)
        self.sandbox.stop_component("kube-scheduler", kill=True)
        return [self._extender.passed.get(pod["metadata"]["uid"], set()) for pod in pods]

    def clear(self):
        for namespace in cases.NAMESPACES:
            self.kube.delete("Pod", namespace=namespace, grace=0)
            self.kube.delete("PersistentVolumeClaim", namespace=namespace)
            for kind in ("ResourceClaim", "CSIStorageCapacity"):
                self.kube.delete(kind, namespace=namespace)
        published = "ResourceSlice", "DeviceClass", "CSINode", "CSIDriver"
        for kind in ("Node", "PersistentVolume", "StorageClass", *published):
            self.kube.delete(kind)


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    directory = tmp_path_factory.mktemp("peer")
    extender = ThreadingHTTPServer(("127.0.0.1", 0), Extender)
    extender.passed = {}
    threading.Thread(target=extender.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{extender.server_port}"
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {
            "kubeconfig": str(directory / "kubeconfig"),
            "qps": 1000,
            "burst": 1000,
        },
        "leaderElection": {"leaderElect": False},
        "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
    }
    (directory / "scheduler.json").write_text(json.dumps(config))
    unwanted = "TaintNodesByCondition,ServiceAccount,StorageObjectInUseProtection"
    flags = {
        "kube-apiserver": [f"--disable-admission-plugins={unwanted}"],
        "kube-scheduler": [f"--config={directory / 'scheduler.json'}"],
    }
    idle = ["temporal", "kube-controller-manager", "kube-scheduler", "agent"]
    with extender, Sandbox(directory, nodes=0, flags=flags, without=idle) as sandbox:
        kube = Kube(sandbox)
        with kube.http:
            for name, team in cases.NAMESPACES.items():
                metadata = {"name": name, "labels": {"team": team}}
                kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
            yield Peer(sandbox, kube, extender)
        extender.shutdown()


def set_up(peer, random):
    """Returns the cluster's objects as stored, and each waiting pod as written and as stored."""
    names = [f"n{number}" for number in range(random.randint(2, 8))]
    objects = [each | {"kind": "Namespace"} for each in peer.kube.list("Namespace")]
    objects += [peer.create(cases.some_node(random, name)) for name in names]
    for number in range(random.randint(0, 2 * len(names))):
        resident = cases.some_pod(random, f"resident-{number}", ("10m", "200m"))
        resident["spec"]["nodeName"] = random.choice(names)
        if random.random() < 0.5:
            del resident["spec"]["affinity"]
        made = peer.create(resident)
        if random.random() < 0.1:  # With no kubelet it stays Terminating.
            where = "Pod", made["metadata"]["name"], made["metadata"]["namespace"]
            peer.kube.delete(*where)
            made = peer.kube.get(*where)
        objects.append(made)
    pods = []
    for number in range(PODS_PER_CLUSTER):
        pod = cases.some_pod(random, f"pod-{number}")
        if random.random() < 0.2:
            objects += map(peer.create, cases.some_storage(random, pod, names))
        if random.random() < 0.02:
            pod["spec"]["schedulingGates"] = [{"name": "example.com/wait"}]
        pods.append((pod, peer.create(pod)))
    return names, objects, pods


def ask_core(core, pod, names):
    """The node that the core chooses, and all that it would confirm."""
    metadata = pod["metadata"]
    task = {
        "name": "main",
        "template": {"metadata": {"labels": metadata["labels"]}, "spec": pod["spec"]},
    }
    gang = gang_of(Job(name=metadata["name"], namespace=metadata["namespace"], tasks=[task]))
    core.set_job(gang, Standing(0))
    slot = Slot("main", 0)
    passing = {name for name in names if not core.confirm(gang.key, {slot: Place(name)})}
    chosen = [decision.members[slot].node for decision in core.schedule(0).decisions]
    assert core.explain(gang.key, 0).message
    core.remove_job(gang.key)
    return chosen, passing


@pytest.mark.parametrize(
    "seeds",
    [range(3), pytest.param(range(3, 28), marks=[pytest.mark.long, pytest.mark.timeout(1500)])],
    ids=["120 pods", "1000 pods"],
)
def test_the_core_and_kube_scheduler_pass_the_same_nodes(peer, seeds):
    placed, disagreements = [], []
    for seed in seeds:
        peer.clear()
        names, objects, pods = set_up(peer, Random(seed))
        core = Scheduler()
        assert not any(core.apply(obj) for obj in objects)
        for (written, stored), theirs in zip(
            pods, peer.verdicts([p for _, p in pods]), strict=True
        ):
            placed.append(bool(theirs))
            for pod in (written, stored):  # As the simulator reads it, and as the service does.
                chosen, ours = ask_core(core, pod, names)
                if ours != theirs or bool(chosen) != bool(theirs) or not theirs >= set(chosen):
                    disagreements.append((seed, pod["metadata"]["name"], chosen, ours, theirs))
    print(f"{sum(placed)} of {len(placed)} pods could be placed")
    assert not disagreements
    assert 0.25 < sum(placed) / len(placed) < 0.85, "the cases no longer test both outcomes"


def compare(peer, seeds, some_cluster):
    """Returns, for each pod, whether it fits."""
    placed, disagreements = [], []
    for seed in seeds:
        peer.clear()
        names, objects, pods = some_cluster(Random(seed))
        core = Scheduler()
        assert not any(core.apply(peer.create(obj)) for obj in objects)
        for pod, theirs in zip(pods, peer.verdicts([*map(peer.create, pods)]), strict=True):
            ours = set()
            for name in names:
                task = {"template": {"spec": pod["spec"]}}
                job = Job(name="a", namespace=cases.NAMESPACE, tasks=[task], candidateNodes=[name])
                core.set_job(gang_of(job), Standing(0))
                for decision in core.schedule(0).decisions:
                    assert core.confirm(job.key, decision.members) is None
                    ours.add(name)
                assert core.explain(job.key, 0).message
                core.remove_job(job.key)
            placed.append(bool(theirs))
            if ours != theirs:
                disagreements.append((seed, pod["metadata"]["name"], ours, theirs))
    print(f"{sum(placed)} of {len(placed)} pods could be placed")
    assert not disagreements
    assert 0.25 < sum(placed) / len(placed) < 0.9, "the cases no longer test both outcomes"


@pytest.mark.parametrize(
    "seeds",
    [range(1), pytest.param(range(1, 11), marks=[pytest.mark.long, pytest.mark.timeout(1500)])],
    ids=["50 claiming pods", "500 claiming pods"],
)
def test_they_agree_on_the_nodes_that_have_devices_for_claims(peer, seeds):
    compare(peer, seeds, dra.some_cluster)


@pytest.mark.long
def test_they_agree_on_csi_volume_limits_and_capacity(peer):
    compare(peer, range(5), cases.some_csi_cluster)
