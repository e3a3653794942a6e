"""The shared sandbox is real Temporal and real Kubernetes, open only to its owner."""

import asyncio
import ssl
import stat
import subprocess
from base64 import b64encode

import httpx
import psutil
import pytest
from aiohttp import web

from orchestrator.sandbox import Sandbox, SandboxError
from orchestrator.sandbox.components import COMPONENTS
from orchestrator.sandbox.credentials import Credentials
from orchestrator.sandbox.process_registry import family
from tests.support.stack import Kube, KubeError
from tests.support.waiting import async_wait_for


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


async def test_the_api_server_calls_an_admission_webhook_on_loopback(sandbox, kube, namespace):
    async def refuse(request):
        review = await request.json()
        verdict = {"uid": review["request"]["uid"], "allowed": False, "status": {"message": "veto"}}
        return web.json_response(review | {"response": verdict})

    def is_vetoed():
        path = kube.path("ConfigMap", namespace=namespace)
        return "veto" in kube.http.post(path, json={"metadata": {"generateName": "a"}}).text

    keys = Credentials(sandbox.ca_file.parent)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(keys.server_certificate, keys.server_key)
    runner = web.ServerRunner(web.Server(refuse))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", sandbox.port("webhook"), ssl_context=tls).start()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    webhook = {
        "name": "veto.muster.sh",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [rule | {"operations": ["CREATE"]}],
        "clientConfig": {
            "url": f"https://127.0.0.1:{sandbox.port('webhook')}",
            "caBundle": b64encode(keys.ca.read_bytes()).decode(),
        },
    }
    kind = "ValidatingWebhookConfiguration"
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
    try:
        kube.create(header | {"metadata": {"name": namespace}, "webhooks": [webhook]})
        assert await async_wait_for(lambda: asyncio.to_thread(is_vetoed))
    finally:
        kube.delete(kind, namespace)
        await runner.cleanup()


def test_everything_listens_on_loopback_and_etcd_on_no_port(sandbox):
    listening = {
        (name, connection.laddr.ip)
        for name in COMPONENTS
        for process in family(sandbox.component(name).pid)[: 2 if name == "temporal" else 1]
        for connection in process.net_connections()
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
