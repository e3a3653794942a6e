"""The examples for Temporal callers, run as their users run them."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from tests.cli.running import EXAMPLES
from tests.support.waiting import wait_for


@pytest.fixture
def run(sandbox, service):
    def run(*command, code=0, cwd=None):
        env = {**os.environ, "TEMPORAL_ADDRESS": sandbox.temporal_host, **sandbox.env}
        ended = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
        assert ended.returncode == code, ended
        return ended

    return run


def test_one_childs_results_feed_the_next(run, batch):
    ended = run(sys.executable, EXAMPLES / "child_workflow/sum_of_squares.py", batch.namespace)
    assert (ended.stdout, ended.stderr) == ("0+1+4+9 = 14\n", "")


def test_each_run_of_a_schedule_is_a_new_job(run, batch):
    def succeeded():
        groups = batch.kube.list("PodGroup", batch.namespace)
        names = [group["metadata"]["name"] for group in groups]
        return [name for name in names if batch.status(name)["phase"] == "Succeeded"]

    options = "--schedule-id", batch.namespace, "--namespace", batch.namespace
    run(sys.executable, EXAMPLES / "schedule/recurring.py", *options, "--cron", "@every 2s")
    try:
        wait_for(lambda: len(succeeded()) >= 2)
    finally:
        batch.temporal.run(batch.temporal.client.get_schedule_handle(batch.namespace).delete())
    for name in succeeded():
        assert re.fullmatch("report-[0-9a-f]{8}", name)
        assert len(batch.pods(name)) == 1


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("npm"), reason="Node.js is not installed")
def test_typescript_gets_the_result_and_the_failure(run, batch, tmp_path):
    ignore = shutil.ignore_patterns("node_modules")
    folder = shutil.copytree(EXAMPLES / "typescript", tmp_path / "example", ignore=ignore)
    run("npm", "install", "--no-audit", "--no-fund", cwd=folder)
    run("npm", "run", "check", cwd=folder)
    start = "npm", "start", "--silent", "--"
    script = 'echo "rank $MUSTER_RANK" > "$MUSTER_TERMINATION_LOG"'
    printed = run(*start, script, batch.namespace, cwd=folder).stdout
    assert re.fullmatch(r"(\S+) Succeeded\n\1-worker-0: rank 0\n\1-worker-1: rank 1\n", printed)
    printed = run(*start, "echo no luck; exit 7", batch.namespace, code=7, cwd=folder).stderr
    assert printed.startswith("JobFailed: ")
    assert "no luck" in printed


@pytest.mark.timeout(900)
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_preempted_training_resumes_from_its_checkpoint(batch, tmp_path):
    def ended():
        return "finishedAt" in batch.status("train")

    code, training = yaml.safe_load_all((EXAMPLES / "pytorch/train.yaml").read_text())
    training["metadata"]["namespace"] = batch.namespace
    pod = training["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]
    variables = pod["containers"][0]["env"]
    next(each for each in variables if each["name"] == "CHECKPOINTS")["value"] = str(tmp_path)
    torch_home = Path(find_spec("torch").origin).parents[1]
    variables.append({"name": "PYTHONPATH", "value": str(torch_home)})
    batch.kube.create(code, batch.namespace)
    batch.start(training, alias="train")
    batch.until("train", "Running")
    wait_for(lambda: list(tmp_path.glob("*.pt")) or ended(), 240)
    assert not ended(), batch.status("train")
    urgent = yaml.safe_load((EXAMPLES / "pytorch/urgent.yaml").read_text())
    assert batch.result(batch.start(urgent, alias="urgent"))["phase"] == "Succeeded"
    wait_for(ended, 400)
    status = batch.result("train")
    assert (status["attempts"], status["preemptions"], status["retries"]) == (2, 1, 0)
    (message,) = (row["message"] for row in status["results"] if row["task"] == "master")
    result = json.loads(message)
    assert 20 <= result["resumedAt"] < 600
    assert result["weights"] == pytest.approx([1, -2, 3, -4], abs=0.1)
