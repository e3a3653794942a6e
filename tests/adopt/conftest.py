"""Pods made by controllers other than Muster, and a view of what became of them."""

import httpx
import pytest

from tests.support.batch import FOREVER, task
from tests.support.waiting import wait_for

GROUP = "scheduling.k8s.io/group-name"
REASON = "muster.sh/pending-reason"
VOLCANO_JOB = "Job.batch.volcano.sh"


def template(script=FOREVER, cpu="100m", annotations=None, labels=None, **spec):
    pod = task(script, cpu=cpu, spec={"schedulerName": "muster", "restartPolicy": "Never", **spec})
    metadata = {"annotations": annotations or {}, "labels": labels or {}}
    return pod["template"] | {"metadata": metadata}


class Owners:
    """Makes objects in the test's namespace, as their controllers or kubectl would."""

    def __init__(self, batch, service):
        self.kube, self.namespace, self._service = batch.kube, batch.namespace, service

    def create(self, api_version, kind, name, annotations=None, **fields):
        metadata = {"name": name, "annotations": annotations or {}}
        body = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        return self.kube.create(body, self.namespace)

    def job(self, name, size, pod, annotations=None, **spec):
        spec = {"parallelism": size, "completions": size, "template": pod, **spec}
        return _group_of(self.create("batch/v1", "Job", name, annotations, spec=spec))

    def pod(self, name, *arguments, group=None, annotations=None, **options):
        marks = (annotations or {}) | ({GROUP: group} if group else {})
        spec = template(*arguments, **options)["spec"]
        return _group_of(self.create("v1", "Pod", name, marks, spec=spec))

    def group(self, name, **spec):
        return self.create("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec=spec)

    def get(self, kind, name):
        return self.kube.get(kind, name, self.namespace)

    def pods(self, prefix=""):
        pods = self.kube.list("Pod", self.namespace)
        return [
            pod
            for pod in pods
            if pod["metadata"]["name"].startswith(prefix)
            and "deletionTimestamp" not in pod["metadata"]
        ]

    def bound(self, prefix=""):
        return {p["metadata"]["name"] for p in self.pods(prefix) if p["spec"].get("nodeName")}

    def running(self, prefix, count):
        def found():
            pods = [pod for pod in self.pods(prefix) if pod["status"]["phase"] == "Running"]
            assert len(pods) == count, [self._describe(pod) for pod in self.pods(prefix)]
            return pods

        return self.until(found)

    def waiting(self, prefix, count, reason):
        """Returns the unbound pods once Muster has written this reason on each."""

        def found():
            pods = [pod for pod in self.pods(prefix) if not pod["spec"].get("nodeName")]
            reasons = [pod["metadata"]["annotations"][REASON] for pod in pods]
            assert len(pods) == count and all(reason in each for each in reasons), reasons
            return pods

        return self.until(found)

    def until(self, condition):
        return wait_for(condition, 60, explain=self._service.log_tail)

    def api(self, path, method="GET"):
        url, token = f"{self._service.url}/api/v1/{path}", self._service.token
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.request(method, url, headers=headers, trust_env=False, timeout=60)

    def allocated(self, queue):
        """The CPU that is charged to the queue, and the pods on all nodes."""
        queues = {each["name"]: each for each in self.api("queues").json()["items"]}
        nodes = self.api("nodes").json()["items"]
        pods = sum(int(node["allocated"].get("pods", 0)) for node in nodes)
        return queues[queue]["allocated"].get("cpu", "0"), pods

    def _describe(self, pod):
        marks = pod["metadata"].get("annotations", {})
        return pod["metadata"]["name"], pod["status"]["phase"], marks.get(REASON)


def _group_of(owner):
    return f"{owner['metadata']['name']}-{owner['metadata']['uid'][:8]}"


@pytest.fixture
def owners(batch, service):
    made = Owners(batch, service)
    yield made
    for kind in (VOLCANO_JOB, "Job.batch", "Deployment", "ReplicaSet", "Pod", "PodGroup"):
        made.kube.delete(kind, namespace=made.namespace, grace=0)
    assert "Traceback" not in service.log_tail()


def volcano_job(name, script=FOREVER, replicas=1, cpu="100m", **spec):
    spec = {"schedulerName": "volcano", "tasks": [task(script, replicas, cpu)], **spec}
    kind = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}
    return kind | {"metadata": {"name": name}, "spec": spec}


def state_of(owners, name, phase, **counts):
    """Waits for a Volcano Job's phase."""

    def reached():
        status = owners.get(VOLCANO_JOB, name)["status"]
        assert status["state"]["phase"] == phase and counts.items() <= status.items(), status
        return status["state"]

    return owners.until(reached)
