"""Jobs under a real kubelet. Only test_containers.py runs these, once it has isolated them."""

import http.server
import os
import socketserver
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from functools import partial

import pytest

from muster import Client
from orchestrator.sandbox import Sandbox
from tests.cli.running import muster
from tests.containers.node import API_SERVER_FLAGS, IMAGE, NODE, PYTHON_IMAGE, start_node
from tests.support.batch import job, story, task
from tests.support.endings import check_endings_around_a_crash, check_every_ending
from tests.support.files import (
    check_crash_is_remembered_at_a_stop,
    check_crash_tears_no_checkpoint,
    check_exec,
    check_files_outlive_every_ending,
    check_last_save_waits_for_the_archive,
    check_preempted_job_resumes,
    read_files,
    with_tls,
    write_files,
)
from tests.support.stack import Kube
from tests.support.waiting import wait_for


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """In place of the usual one: its only node is real."""
    assert os.getppid() == 1 and os.path.exists("/proc/sys/net/ipv4/conf/node0"), "not isolated"
    flags = {"kube-apiserver": API_SERVER_FLAGS}
    directory = tmp_path_factory.mktemp("sandbox")
    with Sandbox(directory, nodes=0, flags=flags, without=["agent"]) as running:
        start_node(running)
        kube = Kube(running)

        def ready():
            running.check()
            node = kube.get("Node", NODE)
            return node and not node["spec"].get("taints")

        wait_for(ready, explain=running.component("kubelet").log_tail)
        yield running


def contained(script, replicas=1, limits=None, **options):
    made = task(script, replicas, **options)
    container = made["template"]["spec"]["containers"][0]
    container |= {"image": IMAGE, "imagePullPolicy": "Never"}
    container["resources"]["limits"] = limits or {}
    return made


def follow_log(service, batch, name):
    command = [
        sys.executable,
        "-m",
        "orchestrator",
        "logs",
        "--follow",
        "-n",
        batch.namespace,
        name,
    ]
    env = os.environ | service.env | {"MUSTER_SERVER": service.url, "MUSTER_TOKEN": service.token}
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


def test_members_reach_each_other(batch):
    # There is no cluster DNS here, so each looks for the other's name on the pods' subnet.
    script = """
        mkdir /www; hostname > /www/name; httpd -p 8000 -h /www
        peer=ring-main-$((1 - MUSTER_RANK)); until [ -e /www/found ]; do
            for host in $(seq 2 9); do
                url=http://10.88.0.$host:8000
                name=$(timeout 0.5 wget -qO- $url/name) && [ "$name" = $peer ] &&
                    echo $name > /www/found && break
            done
        done
        cat /www/found > $MUSTER_TERMINATION_LOG
        until wget -qO- $url/found || ! wget -qO- $url/name; do sleep 0.2; done; sleep 1
    """
    batch.start(job("ring", contained(script, 2)))
    status = batch.result("ring")
    assert [row["message"].strip() for row in status["results"]] == ["ring-main-1", "ring-main-0"]
    pods = batch.pods("ring").values()
    assert len({pod["status"]["podIP"] for pod in pods}) == 2
    assert all(
        pod["status"]["containerStatuses"][0]["containerID"].startswith("containerd://")
        for pod in pods
    )


def test_logs_stream_while_the_container_runs(batch, service):
    batch.start(job("talker", contained("i=0; while sleep 0.2; do echo line $((i += 1)); done")))
    batch.until("talker", "Running")
    with follow_log(service, batch, "talker") as log:
        try:
            lines = [log.stdout.readline() for _ in range(40)]
        finally:
            log.kill()
    assert [line.split()[-1] for line in lines] == [str(number) for number in range(1, 41)]
    assert batch.status("talker")["phase"] == "Running"


def test_an_oom_kill_is_reported_as_one(batch):
    script = "echo growing; sleep 1; exec dd if=/dev/zero of=/dev/null bs=200M"
    batch.start(job("greedy", contained(script, limits={"memory": "32Mi"})))
    status = batch.failure("greedy")
    assert (status["failure"]["reason"], status["failure"]["exitCode"]) == ("OOMKilled", 137)
    assert "OOMKilled" in status["message"] and "growing" in status["failure"]["logTail"]


@pytest.fixture
def events():
    """The lines that containers send with `say`, in the order that they came."""
    lines = []

    class Listener(socketserver.StreamRequestHandler):
        def handle(self):
            lines.append(self.rfile.readline().decode().strip())

    with socketserver.TCPServer(("", 9000), Listener) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lines
        server.shutdown()


def test_a_preempted_container_gets_sigterm_and_its_grace(batch, kube, events):
    whole_node = kube.get("Node", NODE)["status"]["allocatable"]["cpu"]
    say = 'say() { echo "$*" | nc 10.88.0.1 9000; }'
    victim = f"""{say}
        trap 'say sigterm; sleep 4; say saved; exit 0' TERM
        say attempt $MUSTER_ATTEMPT
        [ $MUSTER_ATTEMPT = 2 ] || sleep 3600 & wait
    """
    batch.start(job("low", contained(victim, cpu=whole_node, grace=60)))
    wait_for(lambda: events)
    batch.start(job("urgent", contained(f"{say}; say urgent", cpu=whole_node), priority=10))
    status = batch.result("low")
    assert (status["attempts"], status["preemptions"], status["retries"]) == (2, 1, 0)
    assert ("Queued", "Preempted") in story(status)
    assert events == ["attempt 1", "sigterm", "saved", "urgent", "attempt 2"]


def test_the_last_line_is_kept_however_the_pod_ends(batch, service):
    check_every_ending(batch, service, contained)


def test_the_last_line_is_kept_though_the_replica_is_killed(batch, service, tmp_path):
    def waiting(script, **options):
        fetch = "wget -qO- http://10.88.0.1:9001/$MUSTER_JOB 2>/dev/null"
        return contained(f'WAIT="until {fetch}; do sleep 0.2; done"; {script}', **options)

    files = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with socketserver.ThreadingTCPServer(("", 9001), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        check_endings_around_a_crash(batch, service, waiting, lambda job: (tmp_path / job).touch())
        server.shutdown()


@pytest.fixture
def client(service, sandbox, namespace, monkeypatch, tmp_path):
    """Pods reach the API under TLS, at their bridge's address. Their own image has no Python."""
    port = sandbox.port(service.name)
    settings = {"MUSTER_LISTEN": f"0.0.0.0:{port}", "MUSTER_FILES_IMAGE": PYTHON_IMAGE}
    settings["MUSTER_FILES_URL"] = f"https://10.88.0.1:{port}"
    with with_tls(service, tmp_path, monkeypatch, "10.88.0.1", **settings):
        monkeypatch.setenv("MUSTER_NAMESPACE", namespace)
        monkeypatch.setenv("MUSTER_IMAGE", IMAGE)
        monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
        with Client(namespace=namespace) as connected:
            yield connected
            for each in connected.jobs():
                connected.delete(each.name)


def test_a_preempted_job_resumes_and_its_files_come_out(client, kube, tmp_path):
    whole_node = kube.get("Node", NODE)["status"]["allocatable"]["cpu"]
    check_preempted_job_resumes(muster, client, tmp_path, whole_node)


def test_files_outlive_every_ending(client, tmp_path):
    check_files_outlive_every_ending(muster, client, tmp_path, limit="60s")


def test_one_containers_crash_is_remembered_when_the_pod_is_stopped(client, tmp_path):
    check_crash_is_remembered_at_a_stop(muster, client, tmp_path)


def test_a_crash_tears_no_checkpoint(client, kube, tmp_path):
    check_crash_tears_no_checkpoint(muster, client, kube, tmp_path)


def test_a_last_save_waits_for_the_archive(client, sandbox, tmp_path):
    check_last_save_waits_for_the_archive(muster, client, sandbox, tmp_path)


def test_exec_finds_the_uploaded_files(client, tmp_path):
    check_exec(muster, client, tmp_path)


def test_large_files_of_a_restricted_pod_outlast_a_short_grace(client, kube, tmp_path):
    label = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.patch("Namespace", client.namespace, {"metadata": {"labels": label}})
    script = (
        "umask 77; cp note /app/out/; head -c 200000000 /dev/urandom > large; echo more >> note"
    )
    made = contained(script, grace=1)
    made["template"]["spec"]["containers"][0]["securityContext"] = {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    upload = client.upload(write_files(tmp_path / "project", {"note": "mine\n"}))
    client.submit(job("large", made, upload=upload, artifacts=["large", "note", "/app/out"]))
    assert client.wait("large", timeout=200).phase == "Succeeded", client.logs("large")
    got = tmp_path / "got"
    assert client.download("large", got).warnings == []
    assert (got / "large").stat().st_size == 200_000_000
    (got / "large").unlink()
    assert read_files(got) == {"note": "mine\nmore\n", "app/out/note": "mine\n"}


def test_a_last_save_may_be_late_but_may_not_fail(client, sandbox, tmp_path):
    """The archive takes no writes until the run limits have passed."""
    many = "mkdir a; cd a; seq 50001 | xargs touch"
    late = "--run-limit=30s", "--", "sh", "-c", "echo ready; sleep 5; echo last > a"
    common = "--cpu=100m", "--artifact=a"
    muster("submit", "--name=timely", *common, *late)
    muster("submit", "--name=element", "--array=1", *common, *late)
    limit_at = time.time() + 35
    wait_for(lambda: "ready" in client.logs("timely") and "ready" in client.logs("element"))
    with ExitStack() as stack:
        for file in sandbox.directory.rglob("archive.db"):
            stack.enter_context(closing(sqlite3.connect(file))).execute("BEGIN IMMEDIATE")
        wait_for(lambda: time.time() > limit_at, timeout=60)
        assert [client.status(name).phase for name in ("timely", "element")] == ["Running"] * 2
    muster("submit", "--name=many", *common, "--", "sh", "-c", many)
    for name in ("timely", "element"):
        assert client.wait(name, timeout=90).phase == "Succeeded", client.status(name)
        client.download(name, tmp_path / name)
        assert read_files(tmp_path / name) == {"a": "last\n"}
    failure = client.wait("many", timeout=150).failure
    assert failure.reason == "ArtifactsNotSaved" and "more than 50,000" in failure.message
