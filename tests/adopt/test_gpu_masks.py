"""On a node whose GPUs Muster assigns, a pod that asked for none sees none."""

import json

import pytest

from tests.support.batch import job, task

NAME = "NVIDIA_VISIBLE_DEVICES"
THERE = {"nodeSelector": {"kubernetes.io/hostname": "node-1"}}


@pytest.fixture(autouse=True)
def gpu_node(kube):
    def list_gpus(gpus):
        kube.patch("Node", "node-1", {"metadata": {"annotations": {"muster.sh/gpus": gpus}}})

    list_gpus(json.dumps([{"model": "A40"}] * 2))
    yield
    list_gpus(None)


def test_no_container_of_a_job_sees_any_whatever_it_sets(batch, tmp_path):
    script = f"echo ${NAME} >>{tmp_path}/$MUSTER_JOB"
    hook = {"command": ["sh", "-c", script]}
    for name, node in (("masked", "node-1"), ("elsewhere", "node-0")):
        main = task(script, spec={"nodeSelector": {"kubernetes.io/hostname": node}})
        spec = main["template"]["spec"]
        spec["containers"][0]["env"] = [{"name": NAME, "value": "all"}]
        spec["initContainers"] = [spec["containers"][0] | {"name": "init"}]
        batch.start(job(name, main, preExec=hook, postExec=hook))
    for name, seen in (("masked", "void"), ("elsewhere", "all")):
        batch.result(name)
        assert (tmp_path / name).read_text().split() == [seen] * 4


def test_an_adopted_pod_goes_there_only_if_it_hides_them_itself(owners):
    def create(name, annotations=None, **variable):
        container = {"name": "main", "image": "none", "env": [{"name": NAME, **variable}]}
        container["command"] = ["sh", "-c", f"echo [${NAME}]; exec sleep 600"]
        spec = {"schedulerName": "muster", "containers": [container], **THERE}
        owners.create("v1", "Pod", name, annotations, spec=spec)

    owners.pod("unset", **THERE)
    create("greedy", value="all")
    create("modest", value="void")
    forged = {"lsf.ibm.com/gpuAlloc": "0,1"}
    field = {"fieldPath": "metadata.annotations['lsf.ibm.com/gpuAlloc']"}
    create("forger", forged, valueFrom={"fieldRef": field})
    for name, seen in (("modest", "[void]\n"), ("forger", "[]\n")):
        owners.running(name, 1)
        assert owners.until(lambda: owners.kube.logs(name, owners.namespace)) == seen  # noqa: B023
    for name in ("unset", "greedy"):
        owners.until(lambda: f"{NAME}=void" in str(owners.get("Pod", name)["status"]))  # noqa: B023
    assert owners.bound() == {"modest", "forger"}


def test_one_that_asks_for_some_but_would_see_all_must_take_all(owners):
    owners.pod("some", annotations={"muster.sh/gpu": "1"})
    owners.until(lambda: f"into {NAME}" in str(owners.get("Pod", "some")["status"]))
    owners.pod("all", annotations={"muster.sh/gpu": "2"})
    assert owners.until(owners.bound) == {"all"}
