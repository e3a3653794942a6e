"""TrainJob, RayJob, and the annotations and neighbours that other systems' manifests come with."""

import json
import os
import subprocess

import pytest
import yaml

from activities.rendering import build_pod
from muster.errors import InvalidJob
from muster.manifests import read_bytes, read_paths
from muster.models.job import Job
from tests.cli.running import muster
from tests.core.builders import Core
from tests.formats.builders import (
    batch,
    child,
    env_of,
    jobset,
    manifest,
    read,
    refusal,
    task,
    template,
    volcano,
)
from tests.placement.builders import racks
from tests.scripts.builders import INPUTS

EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def sample(name):
    return list(yaml.safe_load_all((INPUTS / name).read_text()))


def only_job(*documents):
    [job] = read_bytes(json.dumps(documents).encode()).jobs
    assert read(job.to_json()) == job
    return job


def test_a_train_job_fills_in_its_runtime():
    runtime, train = sample("trainjob-with-runtime.yaml")
    train["spec"]["trainer"] |= {"resourcesPerNode": {"requests": {"cpu": 2}}, "image": "mine"}
    pod = {
        "nodeSelector": {"a": "b"},
        "containers": [{"name": "node", "env": [{"name": "A", "value": "1"}]}],
    }
    train["spec"]["podTemplateOverrides"] = [{"targetJobs": [{"name": "node"}], "spec": pod}]
    job = only_job(train, runtime)
    env, spec = env_of(job, "node", 2), build_pod(job, job.tasks[0], 2, 1)["spec"]
    assert [env[name] for name in ("PET_NNODES", "PET_NPROC_PER_NODE", "A")] == ["3", "2", "1"]
    assert (spec["hostname"], spec["nodeSelector"]) == ("caption-node-0-2", {"a": "b"})
    assert spec["containers"][0]["image"] == "mine"
    assert "kubectl get trainingruntime plain-torch" in refusal(train)
    train["spec"]["runtimeRef"] = {"name": "torch-distributed"}
    del train["spec"]["podTemplateOverrides"]
    assert read(train).size == 3


def test_an_mpi_runtime():
    launcher = child("launcher")
    launcher["template"]["metadata"] = {"labels": {STEP: "trainer"}}
    policy = {"mpi": {"numProcPerNode": 2, "runLauncherAsNode": True}}
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": [launcher, child("node")]}}}
    version = "trainer.kubeflow.org/v1alpha1"
    train = manifest(
        version, "TrainJob", {"runtimeRef": {"name": "train"}, "trainer": {"numNodes": 3}}
    )
    job = only_job(manifest(version, "ClusterTrainingRuntime", spec), train)
    assert env_of(job, "launcher")["MPI_HOST"] == "train-node-0-0.train,train-node-0-1.train"


def test_a_train_job_starts_once_its_download_has_ended(cluster, tmp_path):
    runtime, train = sample("trainjob-with-runtime.yaml")
    download = child("dataset-initializer")
    fetch = f"sleep 2; echo $STORAGE_URI >{tmp_path}/data"
    download["template"]["spec"]["template"] = template(command=["sh", "-c", fetch])
    children = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    children[0]["dependsOn"] = [{"name": "dataset-initializer", "status": "Complete"}]
    children.insert(0, download)
    report = f"echo $PET_NODE_RANK $PET_MASTER_ADDR $(cat {tmp_path}/data) >$MUSTER_TERMINATION_LOG"
    train["spec"]["trainer"] = {"numNodes": 2, "command": ["sh", "-c", report]}
    train["spec"]["initializer"] = {"dataset": {"storageUri": "hf://a"}}
    (tmp_path / "a.json").write_text(json.dumps([runtime, train]))
    results = muster("submit", tmp_path / "a.json", "--wait", "-o", "json").json()["results"]
    first, second = sorted(row["message"].split() for row in results if row["task"] == "node")
    assert (first[::2], second) == (["0", "hf://a"], ["1", first[1], "hf://a"])
    assert first[1].startswith("127.")


@pytest.mark.stack
def test_a_ray_jobs_head_starts_ray_and_submits_the_entrypoint(tmp_path):
    [document] = sample("rayjob-one-group.yaml")
    document["spec"] |= {"runtimeEnvYAML": "env_vars: {A: b}", "backoffLimit": 2}
    group = document["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]
    group["template"]["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "1500m"}}
    job = read(document)

    def calls(task):
        """What it asks of `ray`, here a function that prints its arguments."""
        script = task.template["spec"]["containers"][0]["command"][-1].replace("$$", "$")
        stubs = 'ray() { echo "$@"; }; python() { :; }; exec() { "$@"; }\n'
        environment = {"MUSTER_LEADER": "head", "PATH": os.defpath}
        done = subprocess.run(["bash", "-c", stubs + script], env=environment, capture_output=True)
        return done.stdout.decode().splitlines()

    assert calls(job.task("head")) == [
        "start --dashboard-host=0.0.0.0 --dashboard-port=8265 --port=6379 --head",
        'job submit --address=http://127.0.0.1:8265 --runtime-env-json={"env_vars": {"A": "b"}} '
        "-- python tune.py",
    ]
    assert calls(job.task("small")) == ["start --block --num-cpus=2 --address=head:6379"]
    assert (job.max_retry, job.task("head").policies[0].action) == (2, "CompleteJob")


def test_each_job_of_an_exclusive_set_gets_a_domain_of_its_own():

    def exclusive(name, *children):
        document = jobset(*children)
        document["metadata"] = {
            "name": name,
            "annotations": EXCLUSIVE | {"muster.sh/sim-submit": "0"},
        }
        return as_rendered(read(document))

    def as_rendered(job):
        for each in job.tasks:
            each.template["metadata"] = build_pod(job, each, 0, 1)["metadata"]
        return Job.model_validate(job.to_json())

    first, second = exclusive("a", child("x", 2, 2), child("y")), exclusive("b", child("x", 2))
    grants = Core(*racks(4, 4, 4, 4), first, second).grants()
    assert list(grants) == ["a"]
    assert sorted(map([name[0] for name in grants["a"]].count, "abcd")) == [0, 1, 2, 2]
    assert "only in a JobSet" in refusal(batch({"annotations": EXCLUSIVE}))


def test_task_topology_becomes_preferences_that_follow_the_jobs_name():
    marks = {
        "volcano.sh/task-topology-affinity": "ps,worker",
        "volcano.sh/task-topology-anti-affinity": "ps",
    }
    job = read(volcano(task("ps", 2), task("worker"), metadata={"annotations": marks}))
    affinity = read(job.to_json() | {"name": "again"}).task("ps").template["spec"]["affinity"]
    for kind, other in (("podAffinity", "worker"), ("podAntiAffinity", "ps")):
        [term] = affinity[kind]["preferredDuringSchedulingIgnoredDuringExecution"]
        rules = term["podAffinityTerm"]["labelSelector"]["matchExpressions"]
        assert [rule["values"] for rule in rules] == [["again"], [other]]
    assert "no task is named 'ps'" in refusal(volcano(metadata={"annotations": marks}))


def test_a_local_queue_is_the_namespaces_queue():
    bundle = read_paths([INPUTS / "job-beside-kueue-queue.yaml"], namespace="lab")
    [queue] = bundle.objects
    assert (queue["kind"], queue["metadata"]) == ("Queue", {"name": "imaging", "namespace": "lab"})
    assert "ClusterQueue" in bundle.warnings[0]


@pytest.mark.parametrize(
    ("document", "home"),
    [
        (batch(nodeSelector={"a": "b"}), "under spec.template.spec"),
        (batch(resources={}), "in a container, under spec.template.spec"),
        (volcano(task(tolerations=[])), "under spec.tasks[0].template.spec"),
        (volcano(affinity={}), "under each template.spec"),
        (batch(template=template({"backoffLimit": 1})), "outside the pod's template"),
        (batch(template=template() | {"image": "a"}), "in a container"),
    ],
)
def test_a_field_at_the_wrong_depth_is_told_its_place(document, home):
    assert home in refusal(document) and "did you mean" not in refusal(document)


def test_a_damaged_runtime_is_refused():
    runtime, train = sample("trainjob-with-runtime.yaml")
    runtime["spec"]["template"]["spec"]["replicatedJobs"] = [3]
    with pytest.raises(InvalidJob, match="not a JobSet's"):
        only_job(runtime, train)
