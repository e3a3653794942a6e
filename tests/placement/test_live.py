"""GPUs, volumes and gates on the real stack."""

import json
import os
import subprocess
import sys

import pytest

from muster.errors import MusterError
from orchestrator.cli.cluster.gpus import read_gpus, read_links
from tests.placement import builders as build
from tests.support.batch import job, task
from tests.support.waiting import wait_for

LISTING = "0, NVIDIA A40, 46068\n1, NVIDIA A40, 46068\n2, Tesla T4, [N/A]\n"
MATRIX = (
    "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\x1b[0m\n"
    "GPU0\t X \tNV4\tSYS\tPXB\t0-23\t0\n"
    "GPU1\tNV4\t X \tSYS\tPXB\t0-23\t0\n"
    "GPU2\tSYS\tSYS\t X \tSYS\t24-47\t1\n"
    "NIC0\tPXB\tPXB\tSYS\t X \n\n"
    "Legend:\n\n  X    = Self\n  NV#  = Connection traversing a bonded set of # NVLinks\n"
)


@pytest.fixture
def gpu_node(sandbox, kube, tmp_path):
    """node-1, annotated by the command, from a script that prints what nvidia-smi would."""
    (tmp_path / "listing").write_text(LISTING)
    (tmp_path / "matrix").write_text(MATRIX)
    script = (
        f'#!/bin/sh\ncd {tmp_path}\nif [ "$1" = topo ]; then cat matrix; else cat listing; fi\n'
    )
    (tmp_path / "nvidia-smi").write_text(script)
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = os.environ | sandbox.env | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [sys.executable, "-m", "orchestrator", "annotate-gpus", "node-1"]
    subprocess.run(command, env=env, check=True)
    yield kube.get("Node", "node-1")
    kube.patch("Node", "node-1", {"metadata": {"annotations": {"muster.sh/gpus": None}}})


def test_output_that_is_not_nvidia_smis_is_refused():
    with pytest.raises(MusterError, match="expected GPU 0"):
        read_gpus("No devices were found")
    with pytest.raises(MusterError, match="a row for each of 4 GPUs"):
        read_links(MATRIX, 4)


def test_gpus_reach_containers_and_stay_taken_through_a_restart(gpu_node, batch, service):
    assert json.loads(gpu_node["metadata"]["annotations"]["muster.sh/gpus"]) == [
        {"model": "NVIDIA A40", "memory": "46068Mi", "nvlink": 0},
        {"model": "NVIDIA A40", "memory": "46068Mi", "nvlink": 0},
        {"model": "Tesla T4"},
    ]

    def start(name, gpus):
        main = task("echo $NVIDIA_VISIBLE_DEVICES; exec sleep 3600")
        main["template"]["metadata"] = {"annotations": {"muster.sh/gpu": gpus}}
        batch.start(job(name, main))

    def seen_by(name):
        (pod,) = wait_for(lambda: batch.running(name))
        return wait_for(lambda: batch.kube.logs(pod, batch.namespace).strip())

    start("pair", "2")
    assert seen_by("pair") == "0,1"
    start("most", "0.6")
    assert seen_by("most") == "2"
    service.stop()
    service.start()
    start("half", "0.5")
    batch.until("half", "Queued")
    start("rest", "0.4")
    assert seen_by("rest") == "2"
    assert not batch.pods("half")
    batch.call("pair", "cancel")
    assert seen_by("half") == "0"


def test_a_waiting_claim_is_bound_to_a_volume_on_the_chosen_node(batch, kube, cluster_object):
    local = cluster_object(
        "storage.k8s.io/v1",
        "StorageClass",
        provisioner="kubernetes.io/no-provisioner",
        volumeBindingMode="WaitForFirstConsumer",
    )
    disk = cluster_object("v1", "PersistentVolume", spec=build.volume("x", local, "node-2")["spec"])
    volumes = [{"mountPath": "/data", "volumeClaim": build.claim_spec(local)}]
    batch.start(job("a", task(replicas=2), volumes=volumes))
    wait_for(lambda: list(batch.running("a").values()) == ["node-2"] * 2)
    assert (
        kube.get("PersistentVolumeClaim", "a-pvc-0", batch.namespace)["spec"]["volumeName"] == disk
    )


def test_no_pod_is_bound_until_the_provisioner_has_answered(batch, kube, cluster_object):
    fast = cluster_object(
        "storage.k8s.io/v1",
        "StorageClass",
        provisioner="example.com/fast",
        volumeBindingMode="WaitForFirstConsumer",
    )
    kube.create(build.claim("data", fast, batch.namespace))
    batch.start(job("a", task(spec={"volumes": build.mounts("data")}), task(name="other")))

    def selected():
        claim = kube.get("PersistentVolumeClaim", "data", batch.namespace)
        return claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"], claim

    node, claim = wait_for(selected)
    assert not any(pod["spec"].get("nodeName") for pod in batch.pods("a").values())
    owner = {field: claim["metadata"][field] for field in ("namespace", "name", "uid")}
    spec = build.volume("x", fast, node)["spec"] | {"claimRef": owner}
    cluster_object("v1", "PersistentVolume", spec=spec)
    wait_for(lambda: len(batch.running("a")) == 2)
    assert [at for name, at in batch.running("a").items() if "main" in name] == [node]


def test_a_gang_starts_when_its_last_gate_is_lifted(batch, kube):
    batch.start(
        job("a", task(replicas=2, spec={"schedulingGates": [{"name": "example.com/wait"}]}))
    )
    for name in wait_for(lambda: len(pods := batch.pods("a")) == 2 and pods):
        assert not any(pod["spec"].get("nodeName") for pod in batch.pods("a").values())
        kube.patch("Pod", name, {"spec": {"schedulingGates": None}}, batch.namespace)
    batch.until("a", "Running")
