"""Stories about files that must go the same way on the sandbox and under a real kubelet."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from ipaddress import ip_address
from unittest.mock import patch

from cryptography import x509

from muster.files.outcomes import SAVE_IN_DOUBT
from muster.models.files import ENDING
from orchestrator.sandbox.credentials import _NAME, _new_key, _sign
from tests.support.waiting import wait_for

TRAIN = """\
#!/bin/sh
mkdir -p out
if [ -e out/checkpoint ]; then
    echo "resumed from $(cat out/checkpoint) with $(cat data/input.txt)" | tee out/result.txt
    exit 3
fi
trap 'sleep 1; echo "step 7" > out/checkpoint; exit 0' TERM
echo training
sleep 3600 & wait
"""


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def read_files(root):
    found = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_text() for path in found}


@contextmanager
def with_tls(service, folder, monkeypatch, address="127.0.0.1", **settings):
    """The replica with a certificate whose authority it does not have, and commands aimed at it."""
    authority, (key, chain, root) = _new_key(folder / "ca.key"), ("tls.key", "tls.crt", "root.crt")
    signing = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    _sign(folder / root, _NAME, authority, authority, [signing])
    names = [x509.IPAddress(ip_address(each)) for each in {address, "127.0.0.1"}]
    own = _new_key(folder / key)
    _sign(folder / chain, "muster", own, authority, [x509.SubjectAlternativeName(names)])
    tls = {"MUSTER_TLS_CERT_FILE": str(folder / chain), "MUSTER_TLS_KEY_FILE": str(folder / key)}
    service.stop()
    with ExitStack() as stack:
        stack.callback(service.start)
        stack.enter_context(patch.object(service, "url", service.url.replace("http:", "https:")))
        stack.callback(service.stop)
        service.start(**tls, **settings)
        monkeypatch.setenv("MUSTER_SERVER", service.url)
        monkeypatch.setenv("MUSTER_TOKEN", service.token)
        monkeypatch.setenv("MUSTER_CA_FILE", str(folder / root))
        yield


def check_preempted_job_resumes(run, client, tmp_path, cpu, replicas=1):
    """`run` runs a `muster` command. `replicas` pods of `cpu` fill the cluster."""
    project = write_files(tmp_path / "project", {"train.sh": TRAIN, "data/input.txt": "the data"})
    (project / "train.sh").chmod(0o755)
    files = "--upload", project, "--artifact", "out"
    run("submit", "--name=train", "--cpu", cpu, *files, "--", "./train.sh")
    wait_for(lambda: "training" in client.logs("train"))
    everything = "--cpu", cpu, "--replicas", replicas
    run("submit", "--name=urgent", *everything, "--priority=9", "--wait", "--", "true")
    run("wait", "train", code=3)
    status = client.status("train")
    assert (status.phase, status.attempts, status.preemptions) == ("Failed", 2, 1)
    assert (status.failure.container, status.failure.exit_code) == ("main", 3)
    assert not status.warnings
    assert run("download", "train", tmp_path / "got").err == ""
    assert read_files(tmp_path / "got") == {
        "out/checkpoint": "step 7\n",
        "out/result.txt": "resumed from step 7 with the data\n",
    }
    assert "muster:" not in client.logs("train")


def check_files_outlive_every_ending(run, client, tmp_path, limit="15s"):
    """Among them a program that ignores SIGTERM, and so leaves none of the grace period."""
    deaf = "trap '' TERM; echo $MUSTER_JOB > kept; echo ready; while :; do sleep 1; done"
    endings = {
        "done": ["--", "sh", "-c", "echo done > kept"],
        "cancelled": ["--", "sh", "-c", deaf],
        "limited": ["--run-limit", limit, "--", "sh", "-c", deaf],
        "element": ["--run-limit", limit, "--array=1", "--", "sh", "-c", deaf],
    }
    for name, rest in endings.items():
        run("submit", "--name", name, "--cpu=100m", "--grace=2s", "--artifact=kept", *rest)
    wait_for(lambda: "ready" in client.logs("cancelled"))
    run("cancel", "cancelled")
    phases = [client.wait(name, timeout=150).phase for name in endings]
    assert phases == ["Succeeded", "Cancelled", "Failed", "Failed"]
    for name in endings:
        assert run("download", name, tmp_path / name).err == ""
        assert read_files(tmp_path / name) == {"kept": f"{name}\n"}


def muster_exec(*words, **options):
    command = [sys.executable, "-m", "orchestrator", "exec", *words]
    env = os.environ | options.pop("env", {})
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=90, **options)


def check_exec(run, client, tmp_path):
    project = write_files(tmp_path / "project", {"note": "uploaded\n"})
    script = "echo ready; exec sleep 3600"
    gang = "--name=shell", "--replicas=2", "--cpu=100m", "--grace=1s"
    run("submit", *gang, "--upload", project, "--", "sh", "-c", script)
    wait_for(lambda: [pod.state for pod in client.pods("shell")] == ["Running"] * 2)
    script = "cat note -; echo rank $MUSTER_RANK >&2; exit 7"
    done = muster_exec("shell", "--rank=1", "--", "sh", "-c", script, input="typed\n")
    assert (done.returncode, done.stdout) == (7, "uploaded\ntyped\n"), done.stderr
    assert done.stderr.startswith("rank 1\n")


def check_crash_tears_no_checkpoint(run, client, kube, tmp_path):
    """The first attempt's checkpoint is whole, and the second dies in the middle of its own."""
    script = """
        case $MUSTER_ATTEMPT in
            1) echo whole > last; exit 1;;
            2) printf ha > last; echo why > report; sh -c 'kill -9 $$'; exit $?;;
        esac
        cat last report > seen
    """
    kept = "--artifact=last", "--artifact=report", "--artifact=seen"
    run("submit", "--name=crash", "--cpu=100m", "--retries=2", *kept, "--", "sh", "-c", script)
    torn = "printf ha > last; exit 137"
    run("submit", "--name=torn", "--cpu=100m", "--retries=0", *kept, "--", "sh", "-c", torn)
    assert client.wait("crash", timeout=150).phase == "Succeeded"
    assert "'last" not in run("download", "crash", tmp_path / "got").err
    assert read_files(tmp_path / "got") == {
        "last": "whole\n",
        "report": "why\n",
        "seen": "whole\nwhy\n",
    }
    ended = client.wait("torn", timeout=150)
    pod = kube.get("Pod", ended.failure.pod, ended.namespace)
    assert (
        pod["status"]["initContainerStatuses"][1]["state"]["terminated"]["message"] == SAVE_IN_DOUBT
    )


def check_crash_is_remembered_at_a_stop(run, client, tmp_path):
    """One container dies in the middle of a file. The other runs on until the job is cancelled."""
    # It has the annotation as a file, as the sidecar does.
    other = (
        "trap exit TERM; until [ -s /news/how ]; do sleep 0.1; done; echo told; sleep 600 & wait"
    )
    mounts = [{"name": "news", "mountPath": "/news"}]
    common = {"image": os.environ.get("MUSTER_IMAGE", "busybox"), "volumeMounts": mounts}
    containers = [
        common | {"name": name, "command": ["sh", "-c", script]}
        for name, script in (("main", "printf ha > last; exit 137"), ("other", other))
    ]
    item = {"path": "how", "fieldRef": {"fieldPath": f"metadata.annotations['{ENDING}']"}}
    spec = {
        "containers": containers,
        "volumes": [{"name": "news", "downwardAPI": {"items": [item]}}],
    }
    tasks = [{"name": "main", "template": {"spec": spec}}]
    client.submit({"name": "pair", "artifacts": ["last"], "tasks": tasks})
    wait_for(lambda: "told" in client.logs("pair"))
    client.cancel("pair")
    assert client.wait("pair", timeout=150).phase == "Cancelled"
    assert "'last' was still being written" in run("download", "pair", tmp_path / "got").err


def check_last_save_waits_for_the_archive(run, client, sandbox, tmp_path):
    """With `silenceLimit`, the kubelet would give the sidecar only 31 s."""
    script = "echo ready; sleep 5; echo last > a"
    container = {"name": "main", "image": os.environ.get("MUSTER_IMAGE", "busybox")}
    spec = {"containers": [container | {"command": ["sh", "-c", script]}]}
    spec["terminationGracePeriodSeconds"] = 1
    waits = {"name": "waits", "artifacts": ["a"], "silenceLimit": "20s", "runLimit": "30s"}
    client.submit(waits | {"tasks": [{"name": "main", "template": {"spec": spec}}]})
    wait_for(lambda: "ready" in client.logs("waits"))
    over_at = time.time() + 50
    with ExitStack() as stack:
        for file in sandbox.directory.rglob("archive.db"):
            stack.enter_context(closing(sqlite3.connect(file))).execute("BEGIN IMMEDIATE")
        wait_for(lambda: time.time() > over_at, timeout=60)
        assert client.status("waits").phase == "Running"
    ended = client.wait("waits", timeout=90)
    assert (ended.phase, ended.warnings) == ("Succeeded", [])
    assert run("download", "waits", tmp_path / "got").err == ""
    assert read_files(tmp_path / "got") == {"a": "last\n"}
