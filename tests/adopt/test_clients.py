"""Real programs that were written for Volcano. Each is installed in an environment of its own."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.adopt.conftest import state_of

pytestmark = pytest.mark.long

VOLCANO_STEP = "org.apache.spark.deploy.k8s.features.VolcanoFeatureStep"


def installed(requirement, folder):
    """Returns the environment's `bin`."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "-q", "--no-compile", requirement], check=True)
    return folder / "bin"


def test_torchx_submits_shows_its_roles_and_reads_a_later_attempts_log(
    batch, owners, sandbox, gate, tmp_path
):
    program = installed("torchx[kubernetes]==0.7.0", tmp_path / "torchx") / "torchx"

    def torchx(*arguments):
        env = {**os.environ, **sandbox.env, "HOME": str(tmp_path)}
        ended = subprocess.run(
            [program, *arguments], env=env, cwd=tmp_path, capture_output=True, text=True
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout + ended.stderr

    script = f"echo attempt $MUSTER_ATTEMPT; {gate.script}"
    (tmp_path / "train.sh").write_text(script)
    options = (
        "-s",
        "kubernetes",
        "-cfg",
        f"queue=default,namespace={batch.namespace}",
        "--workspace=",
    )
    component = (
        "utils.sh",
        "--num_replicas",
        "2",
        "--cpu",
        "1",
        "--memMB",
        "2048",
        "sh",
        tmp_path / "train.sh",
    )
    handle = re.search(r"kubernetes://\S+", torchx("run", *options, *component))[0]
    name = handle.rpartition(":")[2]
    state_of(owners, name, "Running", running=2)
    workflow = batch.temporal.client.get_workflow_handle(batch.status(name)["workflowId"])
    batch.temporal.run(workflow.signal("requeue"))
    batch.until(name, "Running", attempts=2)
    gate.open()
    state_of(owners, name, "Completed", succeeded=2)
    status = torchx("status", handle)
    assert re.findall(r"sh\[(\d)\]:(\w+)", status) == [("0", "SUCCEEDED"), ("1", "SUCCEEDED")], (
        status
    )
    assert torchx("log", handle).count("attempt 2") == 2


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
def test_spark_runs_its_executors_as_a_gang(batch, owners, sandbox, tmp_path):
    programs = installed("pyspark==4.3.0", tmp_path / "spark")
    (jars,) = programs.parent.glob("lib/*/site-packages/pyspark/jars")
    # What the entrypoint of Spark's image runs.
    executor = (
        f"exec {shutil.which('java')} -Xmx512m -cp '{jars}/*' "
        "$(env | sed -n 's/^SPARK_JAVA_OPT_[0-9]*=//p') "
        "org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend "
        "--driver-url $SPARK_DRIVER_URL --executor-id $SPARK_EXECUTOR_ID --cores 1 "
        "--app-id $SPARK_APPLICATION_ID --hostname 127.0.0.1 --bind-address 127.0.0.1 "
        "--resourceProfileId $SPARK_RESOURCE_PROFILE_ID --podName $SPARK_EXECUTOR_POD_NAME"
    )
    container = {"name": "executor", "command": ["sh", "-c", executor]}
    template = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]}}
    (tmp_path / "executor.json").write_text(json.dumps(template))
    (tmp_path / "sum.py").write_text(
        "from pyspark.sql import SparkSession\n"
        "spark = SparkSession.builder.getOrCreate()\n"
        "print('count', spark.range(0, 1000, 1, 4).count())\n"
    )
    # In client mode, Spark's Volcano step expects its PodGroup to exist.
    owners.group("sum-podgroup", minMember=2, queue="default")
    conf = {
        "app.id": "sum",
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
        "executor.instances": "2",
        "executor.memory": "512m",
        "scheduler.minRegisteredResourcesRatio": "1",
        "kubernetes.namespace": batch.namespace,
        "kubernetes.container.image": "spark",
        "kubernetes.scheduler.name": "muster",
        "kubernetes.executor.podTemplateFile": tmp_path / "executor.json",
        "kubernetes.executor.pod.featureSteps": VOLCANO_STEP,
    }
    command = [programs / "spark-submit", "--master", f"k8s://{sandbox.api_url}"]
    command += [f"--conf=spark.{key}={value}" for key, value in conf.items()]
    env = {
        **os.environ,
        **sandbox.env,
        "PATH": f"{programs}:{os.environ['PATH']}",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    ended = subprocess.run(
        [*command, "sum.py"], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert "count 1000" in ended.stdout, ended.stderr[-5000:]
    status = batch.status("sum-podgroup")
    assert (status["attempts"], status["mode"]) == (1, "muster")
    assert "Running" in [change["phase"] for change in status["timeline"]]
