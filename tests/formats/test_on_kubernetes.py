"""What the readers know and the renderer writes, checked by a real API server."""

import pytest

from activities.rendering import build_companions, build_hook_pod, build_pod
from activities.rendering.companions import build_claims
from muster.manifests.parsing.shapes import SHAPES
from muster.models.controls import Hook
from tests.formats.builders import batch, child, jobset, native, read, task, training
from tests.scripts.builders import bsub

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
JOBS = {
    "plugins": lambda: read(
        native(
            task("master"),
            task("my-worker", 300),
            plugins={"env": [], "mpi": [], "tensorflow": [], "pytorch": []},
            volumes=[{"mountPath": "/a", "volumeClaim": CLAIM}, {"mountPath": "/b"}],
        )
    ),
    "sweep": lambda: read(native(name="j" * 63, sweep={"parameters": {"A": [1]}}, runLimit="1m")),
    "indexed": lambda: read(batch(completions=3, completionMode="Indexed")),
    "jobset": lambda: read(jobset(child("a", 2, 2), coordinator={"replicatedJob": "a"})),
    "mpi": lambda: read(training("MPIJob", {"Launcher": 1, "Worker": 2}, "v2beta1")),
    "paddle": lambda: read(training("PaddleJob", {"Worker": 2})),
    "bsub": lambda: bsub("-n 2 -P p -M 1G -gpu - -R 'select[gen>2 || fast] span[ptile=1]' run"),
}
TYPES = {
    "PodSpec": "PodSpec",
    "Container": "Container",
    "Volume": "Volume",
    "Mount": "VolumeMount",
    "Probe": "Probe",
    "Security": "SecurityContext",
    "PodSecurity": "PodSecurityContext",
    "ValueSource": "EnvVarSource",
    "Spread": "TopologySpreadConstraint",
    "PodTerm": "PodAffinityTerm",
    "ClaimSpec": "PersistentVolumeClaimSpec",
    "NodeSpec": "NodeSpec",
    "NodeStatus": "NodeStatus",
}


@pytest.mark.parametrize("name", JOBS)
def test_kubernetes_accepts_what_is_rendered(name, kube, namespace):
    job = JOBS[name]().model_copy(update={"namespace": namespace})
    objects = [
        *(build_pod(job, each, 0, 1) for each in job.tasks),
        build_hook_pod(job, job.tasks[0], Hook(command=["true"]), "pre", 1),
        *build_companions(job),
        *build_claims(job),
    ]
    for body in objects:
        accepted = kube.request(
            "POST",
            kube.path(body["kind"], namespace=namespace),
            params={"dryRun": "All", "fieldValidation": "Strict"},
            json=body,
        )
        assert accepted["metadata"]["name"] == body["metadata"]["name"]


def test_no_field_of_this_kubernetes_can_be_taken_for_a_misspelling(kube):
    schemas = kube.request("GET", "/openapi/v3/api/v1")["components"]["schemas"]
    for shape, name in TYPES.items():
        assert SHAPES[shape].keys() >= schemas[f"io.k8s.api.core.v1.{name}"]["properties"].keys()
