"""Stories about files that must go the same way on the sandbox and under a real kubelet."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from unittest.mock import patch

from cryptography import x509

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
