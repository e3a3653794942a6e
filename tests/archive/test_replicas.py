"""The archive under other settings, other replicas and an upgrade. Each restarts a replica."""

import subprocess
import sys

import pytest

from muster import Client, JobNotFound, Phase
from tests.api.jobs import job
from tests.support.endings import until_stopped
from tests.support.service import ROOT, Replica
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

FIRST_RELEASE = "930e12e"
PATIENT = {"terminationGracePeriodSeconds": 200}


def test_a_second_replica_has_the_last_line_when_the_leader_dies(
    client, sandbox, service, kube, gate, postgres, s3
):
    shared = s3 | {"MUSTER_DATABASE_URL": postgres()}
    env = {name: value for name, value in service.env.items() if name != "MUSTER_LISTEN"}
    with service.reconfigured(**shared):
        second = Replica(sandbox, "second", **env | shared).start()
        try:
            with Client(second.url, second.token, namespace=client.namespace) as other:
                script = until_stopped(f"echo stopping; {gate.script}; echo last")
                client.submit(job("a", script, pod=PATIENT, ttlSecondsAfterFinished=0))
                wait_for(lambda: other.logs("a") == "first\n")
                kube.delete("Pod", "a-w-0", client.namespace)
                wait_for(lambda: other.logs("a", attempt=1) == "first\nstopping\n")
                service.kill()
                gate.open()
                wait_for(lambda: not kube.get("PodGroup", "a", client.namespace))
                assert other.logs("a", attempt=1) == "first\nstopping\nlast\n"
                assert [(run.name, run.phase) for run in other.history()] == [("a", "Succeeded")]
                assert other.usage("user")[0].cpu_hours > 0
        finally:
            second.stop()


def test_logs_that_are_only_polled_outlive_a_cancel_a_preemption_and_a_lost_node(
    client, service, kube, sandbox
):
    pinned = PATIENT | {"nodeSelector": {"kubernetes.io/hostname": "node-0"}}
    with service.reconfigured(MUSTER_LOG_STREAMS="0"):
        for name in ("cancelled", "preempted"):
            client.submit(job(name, until_stopped(), pod=pinned, cpu="2"))
            wait_for(lambda name=name: kube_log(kube, client, name) == "first\n")
        client.cancel("cancelled")
        client.submit(job("urgent", pod=pinned, cpu="3", priority=10))
        for name in ("cancelled", "preempted"):
            client.wait(name)
            assert client.logs(name, attempt=1) == "first\nlast\n"

        lost = client.submit(job("lost", "echo first; exec sleep 3600", rerunnable=False))
        wait_for((sandbox.directory / "archive/store/jobs" / lost.uid).exists, timeout=150)
        sandbox.stop_component("agent", kill=True)
        try:
            kube.delete("Pod", "lost-w-0", client.namespace, grace=0)
            notice = "muster: the end of lost-w-0's log may be lost with the pod\n"
            wait_for(lambda: client.logs("lost", attempt=1) == f"first\n{notice}")
        finally:
            sandbox.start_component("agent")


def test_a_polled_log_outlives_a_drain_and_one_that_went_unread_says_so(client, service, kube):
    def start(name, node):
        pod = PATIENT | {"nodeSelector": {"kubernetes.io/hostname": node}}
        started = client.submit(job(name, until_stopped(), pod=pod))
        wait_for(lambda: kube_log(kube, client, name) == "first\n")
        return started

    def cordon(value):
        kube.patch("Node", "node-0", {"spec": {"unschedulable": value}})

    with service.reconfigured(MUSTER_LOG_STREAMS="0"):
        start("drained", "node-0")
        cordon(True)
        try:
            wait_for(lambda: follows_a_log(kube))
            kube.delete("Pod", "drained-w-0", client.namespace)
            wait_for(lambda: not kube.get("Pod", "drained-w-0", client.namespace))
        finally:
            cordon(None)
        client.wait("drained")
        assert client.logs("drained", attempt=1) == "first\nlast\n"

        start("unseen", "node-1")
        service.kill()
        kube.delete("Pod", "unseen-w-0", client.namespace)
        wait_for(lambda: not kube.get("Pod", "unseen-w-0", client.namespace))
        service.start()
        client.wait("unseen")
        for log in (client.logs("unseen"), client.logs("unseen", attempt=1)):
            # Its first poll comes at a random time.
            assert "went unread" in log or "may be lost with the pod" in log
        assert client.logs("unseen", attempt=2) == ""


def test_a_polled_log_is_read_often_and_followed_once_its_pod_is_a_target(
    client, service, kube, sandbox
):
    with service.reconfigured(MUSTER_LOG_STREAMS="0"):
        started = client.submit(job("a", until_stopped(), pod=PATIENT))
        wait_for(lambda: kube_log(kube, client, "a") == "first\n")
        wait_for((sandbox.directory / "archive/store/jobs" / started.uid).exists, timeout=10)
        assert not follows_a_log(kube)
        target = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
        kube.http.patch(
            kube.path("Pod", "a-w-0", client.namespace, "status"),
            json={"status": {"conditions": [target]}},
            headers={"Content-Type": "application/strategic-merge-patch+json"},
        ).raise_for_status()
        wait_for(lambda: follows_a_log(kube))
        client.cancel("a")
        client.wait("a")
        assert client.logs("a", attempt=1) == "first\nlast\n"


def follows_a_log(kube):
    lines = kube.http.get("/metrics").text.splitlines()
    open_now = (line for line in lines if line.startswith("apiserver_longrunning_requests"))
    return any('subresource="log"' in line and not line.endswith(" 0") for line in open_now)


def kube_log(kube, client, name):
    reply = kube.http.get(kube.path("Pod", f"{name}-w-0", client.namespace, "log"))
    return reply.is_success and reply.text


def test_finished_jobs_leave_etcd_early_and_then_the_archive(client, service, kube):
    limits = {"MUSTER_MAX_FINISHED_OBJECTS": "0", "MUSTER_MAX_LOG_SIZE": "2Ki"}
    with service.reconfigured(**limits):
        client.submit(job("own-ttl", ttlSecondsAfterFinished=3600))
        client.wait("own-ttl")
        client.submit(job("a", "seq 5000"))
        client.wait("a")
        wait_for(lambda: not kube.get("PodGroup", "a", client.namespace), timeout=200)
        assert kube.get("PodGroup", "own-ttl", client.namespace)
        log = client.logs("a")
        assert log.startswith("1\n2\n") and log.endswith("\n5000\n") and "bytes are cut" in log
        service.stop()
        service.start(MUSTER_LOG_RETENTION="1")
        wait_for(lambda: "logs have been removed" in client.logs("a"))
        assert client.status("a").phase is Phase.SUCCEEDED
        service.stop()
        service.start(MUSTER_HISTORY_RETENTION="1")
        wait_for(lambda: [run.name for run in client.history()] == ["own-ttl"])
        with pytest.raises(JobNotFound):
            client.status("a")


def test_a_job_of_the_first_release_is_archived_when_it_ends(
    client, sandbox, service, kube, gate, tmp_path
):
    source = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    if source.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=source.stdout, check=True)
    env = service.env | {"PYTHONPATH": str(tmp_path), "KUBECONFIG": str(sandbox.kubeconfig)}
    env["MUSTER_TENANCY_FILE"] = ""
    service.stop()
    command = [sys.executable, "-P", "-m", "orchestrator", "serve"]
    old = sandbox.spawn("first-release", command, env=env, ready=service.ready)
    try:
        script = f"echo before; {gate.script}; echo after"
        client.submit(job("a", script, ttlSecondsAfterFinished=0))
        wait_for(lambda: client.logs("a") == "before\n", explain=old.log_tail)
        group = kube.get("PodGroup", "a", client.namespace)
        assert "muster.sh/job-spec" not in group["metadata"]["annotations"]
    finally:
        sandbox.stop_component("first-release")
        service.start()
    gate.open()
    wait_for(lambda: not kube.get("PodGroup", "a", client.namespace))
    (run,) = client.history()
    assert (run.phase, run.submitter) == (Phase.SUCCEEDED, f"namespace:{client.namespace}")
    assert client.logs("a") == "before\nafter\n" and client.usage("queue")[0].cpu_hours > 0
    assert script in str(client.spec("a").to_json())
