"""A node with no agent, whose kubelet the test plays: it decides each pod's fate."""

import uuid
from contextlib import suppress

import pytest

from tests.support.stack import KubeError
from tests.support.waiting import wait_for

# The Job controller counts its back-off from a pod's end, so with this it never waits.
LONG_AGO = "2020-01-01T00:00:00Z"


class Kubelet:
    def __init__(self, kube, node):
        self._kube = kube
        self.node = node
        self.here = {"nodeSelector": {"played": node}}
        """For a pod's spec."""

    def set_ready(self, ready):
        status = {
            "allocatable": {"cpu": "640", "memory": "1Ti", "pods": "1000"},
            "conditions": [{"type": "Ready", "status": ready}],
        }
        self._kube.patch("Node", self.node, {"status": status}, subresource="status")

    def tend(self, namespace, labels):
        """Start the pods that are new, and finish deletions. Returns all the pods."""
        pods = self._kube.list("Pod", namespace, labels=labels)
        for at, pod in enumerate(pods):
            if pod["spec"].get("nodeName") != self.node:
                continue
            with suppress(KubeError):  # It has gone meanwhile.
                if "deletionTimestamp" in pod["metadata"]:
                    self._finish_deletion(pod)
                elif pod["status"]["phase"] == "Pending":
                    pods[at] = self.run(pod)
        return pods

    def running(self, namespace, job, count=1):
        """Waits until the job runs so many pods here, and returns them by name."""

        def enough():
            pods = self.tend(namespace, f"muster.sh/job={job}")
            pods = {p["metadata"]["name"]: p for p in pods if is_running(p)}
            here = {name: p for name, p in pods.items() if p["spec"]["nodeName"] == self.node}
            return len(here) == count and here

        return wait_for(enough, what=f"{job} to run {count} pods")

    def run(self, pod, restarts=0, ready=True):
        state = {"state": {"running": {"startedAt": LONG_AGO}}, "restartCount": restarts}
        return self._report(pod, "Running", state, ready)

    def end(self, pod, code, conditions=(), **status):
        state = {"terminated": {"exitCode": code, "finishedAt": LONG_AGO}}
        container = {"state": state, "restartCount": restarts_of(pod)}
        phase = "Failed" if code else "Succeeded"
        return self._report(pod, phase, container, False, conditions, **status)

    def evict_for_pressure(self, pod, message):
        cause = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        self.end(pod, 137, [cause | {"message": message}], reason="Evicted", message=message)

    def drain(self, pod):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self._kube.request(
            "POST", self._kube.path("Pod", name, namespace, "eviction"), json=eviction
        )
        self._finish_deletion(pod)

    def delete(self, pod):
        self._kube.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])
        self._finish_deletion(pod)

    def _finish_deletion(self, pod):
        if pod["status"]["phase"] in ("Pending", "Running"):
            self.end(pod, 143)
        self._kube.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], grace=0)

    def _report(self, pod, phase, container, ready, conditions=(), **status):
        status |= {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(ready)}, *conditions],
            "containerStatuses": [
                {"name": "main", "image": "busybox", "imageID": "", "ready": ready, **container}
            ],
        }
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        return self._kube.patch(
            "Pod", name, {"status": status}, namespace, how="strategic", subresource="status"
        )


def is_running(pod):
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


def is_ready(pod):
    return any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"]["conditions"])


def restarts_of(pod):
    return sum(each["restartCount"] for each in pod["status"].get("containerStatuses", ()))


@pytest.fixture
def kubelet(kube, cluster_object):
    name = f"played-{uuid.uuid4().hex[:8]}"
    played = Kubelet(kube, cluster_object("v1", "Node", name, {"labels": {"played": name}}))
    played.set_ready("True")
    kube.patch("Node", name, {"spec": {"taints": None}})
    return played
