"""Plays a cluster autoscaler: it sees what a real one would, and says what a real one says."""

import uuid
from collections import Counter

from tests.support.waiting import wait_for

MODES = ("provisioning-request", "placeholder-pods")
LABEL = "muster.sh/scale-up"
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "provisioningrequests.autoscaling.x-k8s.io"},
    "spec": {
        "group": "autoscaling.x-k8s.io",
        "names": {"kind": "ProvisioningRequest", "plural": "provisioningrequests"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": _ANYTHING},
                "subresources": {"status": {}},
            }
        ],
    },
}


class PlayedAutoscaler:
    def __init__(self, kube, namespace):
        self._kube, self._namespace = kube, namespace

    def objects(self, job=None):
        """All that stands for a job's requests, or for those of the namespace's jobs."""
        kinds = ("ProvisioningRequest", "PodTemplate", "Pod")
        found = [o | {"kind": kind} for kind in kinds for o in self._kube.list(kind, labels=LABEL)]
        keys = [o["metadata"]["annotations"]["muster.sh/for-job"].split("/") for o in found]
        return [
            obj
            for obj, (namespace, name) in zip(found, keys, strict=True)
            if namespace == self._namespace and job in (None, name)
        ]

    def asked(self, job):
        """By request, how many pods an autoscaler would find room for."""
        pods = Counter()
        objects = self.objects(job)
        for obj in objects:
            if obj["kind"] == "ProvisioningRequest":
                count = sum(each["count"] for each in obj["spec"]["podSets"])
            else:
                count = obj["kind"] == "Pod" and _is_unschedulable(obj)
            pods += Counter({obj["metadata"]["labels"][LABEL]: count})
        return dict(pods)

    def until_asked(self, job, pods):
        """Returns the request's name."""

        def request():
            asked = self.asked(job)
            assert list(asked.values()) == [pods], asked
            return next(iter(asked))

        return wait_for(request, what=f"{job} to ask for {pods} pods")

    def agree(self, job):
        condition = "Provisioned", "True", "CapacityIsProvisioned"
        self._say(job, condition, "TriggeredScaleUp", "pod triggered scale-up: [{pool 0->8}]")

    def refuse(self, job, message):
        self._say(job, ("Provisioned", "False", "CapacityIsNotFound"), "NotTriggerScaleUp", message)

    def _say(self, job, condition, reason, message):
        objects = {obj["kind"]: obj["metadata"] for obj in self.objects(job)}
        if request := objects.get("ProvisioningRequest"):
            said = dict(zip(("type", "status", "reason"), condition, strict=True))
            said |= {"message": message, "lastTransitionTime": "2020-01-01T00:00:00Z"}
            where = request["name"], {"status": {"conditions": [said]}}, request["namespace"]
            self._kube.patch("ProvisioningRequest", *where, subresource="status")
            return
        pod = {field: objects["Pod"][field] for field in ("namespace", "name", "uid")}
        event = {"reason": reason, "message": message, "involvedObject": pod | {"kind": "Pod"}}
        metadata = {"namespace": pod["namespace"], "name": uuid.uuid4().hex}
        self._kube.create({"apiVersion": "v1", "kind": "Event", "metadata": metadata, **event})


def _is_unschedulable(pod):
    marks = [(c["type"], c["status"], c.get("reason")) for c in pod["status"].get("conditions", ())]
    return "nodeName" not in pod["spec"] and ("PodScheduled", "False", "Unschedulable") in marks
