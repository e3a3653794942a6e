"""Pods and their companions."""

import base64
import copy
import json

from cryptography.hazmat.primitives import serialization

from activities.rendering import build_companions, build_hook_pod, build_pod
from activities.rendering.companions import build_claims
from tests.formats.builders import batch, env_of, native, read, task, template, variables


def companions(job):
    return {each["kind"]: each for each in build_companions(job)}


def test_a_gang_member_knows_itself_and_its_peers():
    job = read(native(task("ps"), task("worker", 2), priorityClassName="high", namespace="ml"))
    before = copy.deepcopy(job)
    pod = build_pod(job, job.tasks[1], 1, 3)
    assert job == before
    assert (pod["metadata"]["name"], pod["metadata"]["namespace"]) == ("train-worker-1", "ml")
    labels = pod["metadata"]["labels"]
    assert [labels[f"muster.sh/{k}"] for k in ("job", "task", "index")] == ["train", "worker", "1"]
    spec = pod["spec"]
    assert (spec["hostname"], spec["subdomain"]) == ("train-worker-1", "train")
    assert (spec["restartPolicy"], spec["priorityClassName"]) == ("Never", "high")
    assert variables(pod) == {
        "MUSTER_JOB": "train",
        "MUSTER_NAMESPACE": "ml",
        "MUSTER_TASK": "worker",
        "MUSTER_INDEX": "1",
        "MUSTER_ATTEMPT": "3",
        "MUSTER_RANK": "2",
        "MUSTER_WORLD_SIZE": "3",
        "MUSTER_LEADER": "train-ps-0.train",
        "MUSTER_TASKS": "ps=1,worker=2",
        "MUSTER_PEERS": "train-ps-0.train,train-worker-0.train,train-worker-1.train",
        "MUSTER_TERMINATION_LOG": "/dev/termination-log",
        "JOB_COMPLETION_INDEX": "1",
    }
    assert companions(job)["Service"]["spec"] == {
        "clusterIP": "None",
        "selector": {"muster.sh/job": "train"},
        "publishNotReadyAddresses": True,
    }


def test_single_pods_sweeps_and_batch_jobs_have_no_peers():
    for document in (native(), native(sweep={"count": 5}), batch(parallelism=3)):
        job = read(document)
        assert "subdomain" not in build_pod(job, job.tasks[0], 0, 1)["spec"]
        assert build_companions(job) == []


def test_a_big_gangs_pods_stay_small():
    job = read(native(task("worker", 2000), plugins={"svc": []}))
    pod = build_pod(job, job.tasks[0], 1999, 1)
    assert len(json.dumps(pod)) < 2000
    key = variables(pod)["VC_WORKER_HOSTS"]["configMapKeyRef"]["key"]
    assert companions(job)["ConfigMap"]["data"][key].count(",") == 1999


def test_sweep_parameters_stay_literal_and_come_before_the_templates_variables():
    own = [{"name": "OUT", "value": "/runs/$(LR)"}, {"name": "LR", "value": "default"}]
    sweep = {"parameters": {"LR": [0.1, 0.2], "self": ["a", "$(HOME)", "c"]}}
    job = read(native(task(template=template(env=own)), sweep=sweep, runLimit="90.5s"))
    pod = build_pod(job, job.tasks[0], 4, 1)
    env = variables(pod)
    assert (env["LR"], env["self"], env["OUT"]) == ("0.2", "$$(HOME)", "/runs/$(LR)")
    assert list(env).index("LR") < list(env).index("OUT")
    assert pod["spec"]["activeDeadlineSeconds"] == 91


def test_a_hook_pod_is_the_first_container_alone():
    source = template({"restartPolicy": "OnFailure"}, args=["x"], resources={"limits": {"cpu": 2}})
    source["spec"]["containers"].append({"name": "side", "image": "proxy"})
    job = read(native(task(replicas=2, template=source), preExec={"command": ["fetch"]}))
    pod = build_hook_pod(job, job.tasks[0], job.pre_exec, "pre", 1)
    [container] = pod["spec"]["containers"]
    assert pod["metadata"]["name"] == "train-pre"
    assert pod["metadata"]["labels"]["muster.sh/task"] == "pre-exec"
    assert (container["command"], container.get("args")) == (["fetch"], None)
    assert container["resources"] == {"limits": {"cpu": "2"}}
    assert pod["spec"]["restartPolicy"] == "Never"


def test_env_and_svc_plugins():
    job = read(native(task("my-ps"), task("worker", 2), plugins={"env": None, "svc": []}))
    env = env_of(job, "worker", 1)
    assert env["VC_TASK_INDEX"] == env["VK_TASK_INDEX"] == "1"
    assert (env["VC_MY_PS_HOSTS"], env["VC_WORKER_NUM"]) == ("train-my-ps-0.train", "2")
    files = companions(job)["ConfigMap"]["data"]
    assert files["worker.host"] == "train-worker-0.train\ntrain-worker-1.train"
    assert files["my_ps.host"] == files["my-ps.host"] == "train-my-ps-0.train"


def test_mpi_implies_ssh_with_a_fresh_matching_key_pair():
    job = read(native(task("boss"), task("worker", 2), plugins={"mpi": ["--master", "boss"]}))
    assert env_of(job, "boss")["MPI_HOST"] == "train-worker-0.train,train-worker-1.train"
    assert "MPI_HOST" not in env_of(job, "worker")
    files = {k: base64.b64decode(v) for k, v in companions(job)["Secret"]["data"].items()}
    private = serialization.load_pem_private_key(files["id_rsa"], None)
    assert private.public_key() == serialization.load_ssh_public_key(files["authorized_keys"])
    assert base64.b64decode(companions(job)["Secret"]["data"]["id_rsa"]) != files["id_rsa"]
    mounts = build_pod(job, job.tasks[1], 0, 1)["spec"]["containers"][0]["volumeMounts"]
    assert {mount["mountPath"] for mount in mounts} == {"/root/.ssh", "/etc/volcano"}


def test_pytorch_ranks_the_master_first_wherever_it_is_listed():
    job = read(native(task("worker", 2), task("master"), plugins={"pytorch": []}))
    env = env_of(job, "worker", 1)
    assert (env["MASTER_ADDR"], env["MASTER_PORT"]) == ("train-master-0.train", "23456")
    assert (env["WORLD_SIZE"], env["RANK"], env["PET_NODE_RANK"]) == ("3", "2", "2")
    assert env_of(job, "master")["RANK"] == "0"


def test_tensorflow_maps_tasks_to_roles():
    job = read(native(task("server"), task("worker", 2), plugins={"tensorflow": ["--ps=server"]}))
    assert json.loads(env_of(job, "server")["TF_CONFIG"]) == {
        "cluster": {
            "ps": ["train-server-0.train:2222"],
            "worker": ["train-worker-0.train:2222", "train-worker-1.train:2222"],
        },
        "task": {"type": "ps", "index": 0},
    }


def test_ray_workers_join_the_head():
    tasks = [task(name, template=template(name=name)) for name in ("head", "worker")]
    job = read(native(*tasks, plugins={"ray": []}))
    command = build_pod(job, job.tasks[1], 0, 1)["spec"]["containers"][0]["command"]
    assert command == ["ray", "start", "--block", "--address=train-head-0.train:6379"]


def test_volumes_are_mounted_and_only_described_claims_are_created():
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    volumes = [
        {"mountPath": "/new", "volumeClaim": claim},
        {"mountPath": "/old", "volumeClaimName": "data"},
        {"mountPath": "/scratch"},
    ]
    job = read(native(volumes=volumes))
    [created] = build_claims(job)
    assert (created["metadata"]["name"], created["spec"]) == ("train-pvc-0", claim)
    assert build_pod(job, job.tasks[0], 0, 1)["spec"]["volumes"] == [
        {"name": "muster-volume-0", "persistentVolumeClaim": {"claimName": "train-pvc-0"}},
        {"name": "muster-volume-1", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "muster-volume-2", "emptyDir": {}},
    ]


def test_an_indexed_batch_job_has_the_job_controllers_names():
    job = read(batch(parallelism=2, completions=5, completionMode="Indexed"))
    pod = build_pod(job, job.tasks[0], 4, 1)
    assert pod["spec"]["hostname"] == "train-4"
    assert pod["metadata"]["labels"]["job-name"] == "train"
    assert pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"] == "4"
