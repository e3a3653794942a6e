"""Kubeflow's training jobs: roles, rendezvous variables and endings."""

import json

import pytest

from activities.rendering import build_companions
from tests.formats.builders import env_of, read, refusal, template, training, warnings_of


def has(env, **expected):
    assert {name: env.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("kind", "roles", "last"),
    [
        ("PyTorchJob", {"Worker": 2, "Master": 1}, "master"),
        ("TFJob", {"PS": 1, "Worker": 2}, "worker"),
        ("TFJob", {"PS": 1, "worker": 2, "Chief": 1}, "chief"),
        ("MPIJob", {"Launcher": 1, "Worker": 2}, "launcher"),
        ("XGBoostJob", {"Master": 1, "Worker": 2}, "master"),
        ("PaddleJob", {"Master": 2, "Worker": 2}, "master"),
    ],
)
def test_one_role_ends_the_job(kind, roles, last):
    job = read(training(kind, roles))
    assert job.min_available == sum(roles.values())
    endings = {task.name: task.policies[0].to_json() for task in job.tasks if task.policies}
    assert endings == {last: {"event": "TaskCompleted", "action": "CompleteJob"}}


def test_pytorch_uses_the_declared_port():
    master = {"template": template(ports=[{"name": "pytorchjob-port", "containerPort": 29500}])}
    job = read(training("PyTorchJob", {"Master": master, "Worker": 2}, nprocPerNode="4"))
    env = env_of(job, "worker", 1)
    has(env, MASTER_ADDR="train-master-0.train", MASTER_PORT="29500", WORLD_SIZE="12", RANK="2")
    has(env, PET_NNODES="3", PET_NPROC_PER_NODE="4", PET_NODE_RANK="2", PYTHONUNBUFFERED="1")
    assert job.tasks[1].template["spec"]["restartPolicy"] == "OnFailure"
    assert [each["kind"] for each in build_companions(job)] == ["Service"]


def test_elastic_pytorch():
    policy = {"minReplicas": 2, "maxReplicas": 4, "maxRestarts": 0}
    job = read(training("PyTorchJob", {"Worker": 4}, elasticPolicy=policy))
    assert (job.min_available, job.size, job.min_success) == (2, 4, 1)
    env = env_of(job, "worker", 3)
    has(env, PET_NNODES="2:4", PET_RDZV_ENDPOINT="train-worker-0.train:23456", RANK=None)
    has(env, PET_RDZV_BACKEND="c10d", PET_MAX_RESTARTS="0")


def test_tf_config():
    roles = {"PS": 1, "Worker": 2}
    ps, workers = ["train-ps-0.train:2222"], [f"train-worker-{i}.train:2222" for i in (0, 1)]
    me = {"type": "worker", "index": 1}
    config = json.loads(env_of(read(training("TFJob", roles)), "worker", 1)["TF_CONFIG"])
    assert config == {"cluster": {"ps": ps, "worker": workers}, "task": me, "environment": "cloud"}
    dynamic = read(training("TFJob", roles, enableDynamicWorker=True))
    config = json.loads(env_of(dynamic, "worker", 1)["TF_CONFIG"])
    assert config == {"sparseCluster": {"ps": ps, "worker": {"1": workers[1]}}, "task": me}
    assert "TF_CONFIG" not in env_of(read(training("TFJob", {"Worker": 1})), "worker")


def test_mpi_gets_a_hostfile_and_sshd():
    roles = {"Launcher": 1, "Worker": 2}
    spec = {"slotsPerWorker": 4, "launcherCreationPolicy": "WaitForWorkersReady"}
    job = read(training("MPIJob", roles, "v2beta1", **spec))
    has(env_of(job, "launcher"), OMPI_MCA_orte_default_hostfile="/etc/mpi/hostfile")
    [hosts] = [each["data"] for each in build_companions(job) if each["kind"] == "ConfigMap"]
    assert hosts["hostfile"] == "train-worker-0.train slots=4\ntrain-worker-1.train slots=4\n"
    assert job.tasks[0].depends_on.name == ["worker"]
    assert job.tasks[1].template["spec"]["containers"][0]["command"] == ["/usr/sbin/sshd", "-De"]


def test_xgboost_paddle_and_jax_variables():
    env = env_of(read(training("XGBoostJob", {"Master": 1, "Worker": 1})), "worker")
    has(env, MASTER_PORT="9999", RANK="1", WORLD_SIZE="2", WORKER_ADDRS="train-worker-0.train")
    paddle = read(training("PaddleJob", {"Worker": 2}))
    has(env_of(paddle, "worker", 0), PADDLE_MASTER="$(POD_IP_DUMMY):36543", PADDLE_NNODES="2")
    has(env_of(paddle, "worker", 1), PADDLE_MASTER="train-worker-0.train:36543")
    env = env_of(read(training("JAXJob", {"Worker": 2})), "worker", 1)
    has(env, COORDINATOR_ADDRESS="train-worker-0.train", NUM_PROCESSES="2", PROCESS_ID="1")


@pytest.mark.parametrize(
    ("kind", "written", "applied"),
    [("TFJob", "OnFailure", "Never"), ("PyTorchJob", "Never", "OnFailure")],
)
def test_a_templates_restart_policy_gives_way_to_the_replicas_default(kind, written, applied):
    manifest = training(kind, {"Worker": {"template": template({"restartPolicy": written})}})
    assert read(manifest).tasks[0].template["spec"]["restartPolicy"] == applied
    assert "restartPolicy: is ignored" in warnings_of(manifest)


def test_the_run_policy():
    scheduling = {"queue": "q", "minAvailable": 2, "priorityClass": "high"}
    policy = {"backoffLimit": 4, "activeDeadlineSeconds": 60, "schedulingPolicy": scheduling}
    worker = {"replicas": 3, "restartPolicy": "ExitCode"}
    job = read(training("TFJob", {"Worker": worker}, runPolicy=policy, ttlSecondsAfterFinished=9))
    assert (job.queue, job.min_available, job.priority_class_name) == ("q", 2, "high")
    assert (job.max_retry, job.active_deadline, job.ttl_seconds_after_finished) == (4, 60, 9)
    [retry] = job.tasks[0].policies
    assert (retry.action, retry.exit_codes[0], job.on_pod_failure) == (
        "RestartPod",
        128,
        "TerminateJob",
    )


@pytest.mark.parametrize(
    ("kind", "roles", "message"),
    [
        (
            "TFJob",
            {"Workers": 1},
            "spec.tfReplicaSpecs.Workers: unknown role; did you mean 'Worker'?",
        ),
        ("PyTorchJob", {"Master": 2}, "spec.pytorchReplicaSpecs.Master.replicas: a job has one"),
        ("MPIJob", {"Worker": 2}, "spec.mpiReplicaSpecs: needs a Launcher"),
        ("JAXJob", {"Worker": {"template": template(image=None)}}, "Worker.template.spec"),
    ],
)
def test_refusals(kind, roles, message):
    assert message in refusal(training(kind, roles))
