"""The client commands against the real stack."""

import json

import pytest
import yaml

from tests.cli.running import EXAMPLES, muster
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("cluster")


def test_a_command_exits_as_its_job_did_and_its_text_stays_text(namespace):
    script = r"printf '%s [/red] \033]0;title\007\n' $GREETING; exit 7"
    run = muster(
        "submit", "-f", "--name", "a", "-e", "GREETING=hi", "--", "sh", "-c", script, code=7
    )
    line = "hi [/red] \\x1b]0;title\\x07\n"
    assert run.out == muster("logs", "a").out == line
    assert f"{namespace}/a Failed" in run.err
    assert muster("logs", "a", "--raw").out == "hi [/red] \x1b]0;title\x07\n"

    status = muster("status", "a").out
    for part in ("pod a-worker-0", "exit code 7", f"| {line}", "Results", "Timeline"):
        assert part in status
    assert muster("wait", "a", "-o", "json", code=7).json()["failure"]["exitCode"] == 7
    assert muster("status", "a", "--spec").json()["tasks"][0]["name"] == "worker"
    assert "not a sweep" in muster("rerun", "a", "--failed", code=1).err


def test_controlling_a_waiting_job(namespace):
    job = muster("submit", "--hold", "--cpu", "500", "-o", "json", "--", "true").json()
    name = job["name"]
    assert (name[:5], job["phase"]) == ("true-", "Held")
    assert "timed out" in muster("wait", name, "--timeout", "0.1", code=124).err
    assert "still Held" in muster("rerun", name, code=1).err
    muster("release", name)
    wait_for(lambda: "500" in muster("jobs", "--phase", "queued").out)
    muster("hold", name)
    muster("modify", name, "--cpu", "1", "--priority", "5")
    muster("release", f"{namespace}/{name}", "-n", "other")
    assert muster("wait", name, "-o", "json").json()["priority"] == 5
    wait_for(lambda: muster("jobs", "--active", "-o", "json").json() == [])

    removal = muster("delete", "absent", name, code=1)
    assert removal.out == f"{name} deleted\n"
    assert "absent" in removal.err
    assert "No jobs" in muster("jobs").err


def test_a_cancelled_job_exits_with_1():
    muster("submit", "--name", "a", "--hold", EXAMPLES / "hello.yaml")
    assert (
        "already submitted"
        in muster("submit", "--name", "a", "--hold", EXAMPLES / "hello.yaml").out
    )
    muster("cancel", "a")
    assert "Cancelled" in muster("wait", "a", code=1).out


def test_rerunning_a_sweeps_failures(tmp_path):
    script = f"echo $(N) > $MUSTER_TERMINATION_LOG; [ $N = b ] || [ -e {tmp_path}/fixed ]"
    muster("submit", "-w", "--name", "s", "--sweep", "N=a,b,c", "--", "sh", "-c", script, code=1)
    (tmp_path / "fixed").touch()
    again = muster("rerun", "s", "--failed", "--wait", "-o", "json").json()
    assert again["name"].startswith("s-rerun-")
    results = sorted((each["index"], each["message"].strip()) for each in again["results"])
    assert results == [(0, "a"), (2, "c")]
    assert "no element" in muster("rerun", again["name"], "--failed", code=1).err


def test_the_examples_run(kube):
    files = [EXAMPLES / name for name in ("hello.yaml", "gang.yaml", "sweep.yaml")]
    printed = muster("submit", "--follow", *files).out
    assert "[hello-main-0] Hello from Muster\n" in printed
    assert "[gang-leader-0] the squares of the workers' ranks add up to 14\n" in printed
    assert "256 x 4 has 262144 weights" in muster("status", "sweep").out

    refused = muster("submit", EXAMPLES / "pipeline.yaml", code=1).err
    assert "skipped 1 Queue: `muster apply -f`" in refused
    try:
        assert "Queue reports created\n" in muster("apply", "-f", EXAMPLES / "pipeline.yaml").out
        assert muster("logs", "-f", "summarise").out == "summarised\n"
        (row,) = [line for line in muster("queues").out.splitlines() if line.startswith("reports")]
        assert row.endswith("cpu=2")
    finally:
        kube.delete("Queue.scheduling.volcano.sh", "reports")
    assert muster("nodes").out.splitlines()[1].split()[:2] == ["node-0", "Ready"]


def test_apply_changes_nothing_unless_all_is_accepted(kube, namespace, tmp_path):
    def apply(*hard, code=0):
        quota = {"apiVersion": "v1", "kind": "ResourceQuota"}
        quotas = [
            {**quota, "metadata": {"name": f"q{index}"}, "spec": {"hard": each}}
            for index, each in enumerate(hard)
        ]
        (tmp_path / "quotas.yaml").write_text(yaml.safe_dump_all(quotas))
        return muster("apply", "-f", tmp_path / "quotas.yaml", "-o", "json", code=code)

    assert "nothing was applied" in apply({"cpu": "1"}, {"no such thing": "1"}, code=1).err
    assert kube.list("ResourceQuota", namespace) == []
    for cpu, result in (("1", "created"), ("2", "configured"), ("2", "unchanged")):
        assert apply({"cpu": cpu}).json()["objects"][0]["result"] == result
        wait_for(
            lambda cpu=cpu: (
                kube.get("ResourceQuota", "q0", namespace)["status"]["hard"] == {"cpu": cpu}
            )
        )


def test_apply_uses_the_callers_rights(kube, sandbox, namespace, tmp_path, monkeypatch):
    config = json.loads(sandbox.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = kube.token_for("default", namespace)
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    assert "forbidden" in muster("apply", "-f", EXAMPLES / "pipeline.yaml", code=1).err
    assert kube.list("PodGroup", namespace) == []
