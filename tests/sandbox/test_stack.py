"""The shared sandbox is real Temporal and real Kubernetes, open only to its owner."""

import stat
import subprocess

import httpx
import psutil
import pytest

from orchestrator.sandbox import Sandbox, SandboxError
from orchestrator.sandbox.components import COMPONENTS
from tests.support.stack import Kube, KubeError


def test_temporal_accepts_a_workflow_and_shows_it_in_the_ui(sandbox):
    start = ["workflow", "start", "--type=Probe", "--task-queue=probe", "--workflow-id=probe"]
    command = [sandbox.programs["temporal"], *start, f"--address={sandbox.temporal_host}"]
    subprocess.run(command, check=True, capture_output=True)
    page = f"{sandbox.temporal_ui_url}/api/v1/namespaces/default/workflows/probe"
    assert httpx.get(page, timeout=60).json()["workflowExecutionInfo"]["type"]["name"] == "Probe"


def test_service_account_tokens_are_reviewed_and_bound_by_rbac(sandbox, kube, namespace):
    token = kube.token_for("default", namespace)
    review = kube.create(
        {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}}
    )
    assert review["status"]["user"]["username"] == f"system:serviceaccount:{namespace}:default"
    limited = Kube(sandbox, token)
    with limited.http, pytest.raises(KubeError) as refusal:
        limited.list("Secret", namespace)
    assert refusal.value.status == 403


def test_everything_listens_on_loopback_and_etcd_on_no_port(sandbox):
    listening = {
        (name, connection.laddr.ip)
        for name in COMPONENTS
        for connection in psutil.Process(sandbox.component(name).pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {(name, "127.0.0.1") for name in ("temporal", "kube-apiserver", "agent")}


def test_nothing_in_the_directory_is_open_to_other_users(sandbox):
    entries = [*sandbox.directory.iterdir(), *(sandbox.directory / "credentials").iterdir()]
    assert sandbox.kubeconfig in entries
    assert [path.name for path in entries if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_directory_in_use_is_refused(sandbox):
    with pytest.raises(SandboxError, match="already running in"):
        Sandbox(sandbox.directory).start()
    sandbox.check()
