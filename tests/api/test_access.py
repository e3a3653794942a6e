"""Tokens and permissions, as the real API server decides them."""

import socket

import httpx
import pytest

from muster import Client, Forbidden, Phase, Unauthorized
from orchestrator.api.access import Access
from orchestrator.api.problems import problem_response
from scheduler.kube.client import KubeClient
from tests.api.jobs import job, reach
from tests.support.rights import may
from tests.support.waiting import wait_for


def test_a_wrong_token_is_401(service):
    with Client(service.url, "wrong") as stranger, pytest.raises(Unauthorized, match="not accept"):
        stranger.jobs()
    reply = httpx.get(f"{service.url}/api/v1/jobs", trust_env=False)
    assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_each_verb_is_its_own_right(client, user):
    reader = user(may("get", "list"))
    writer = user(
        may("create", "update", "delete", "get"), may("get", resource="pods/log", group="")
    )
    writer.submit(job("a", "echo secret; exit 3", hold=True))
    refused = {
        "create": lambda: reader.submit(job("b")),
        "update": lambda: reader.release("a"),
        "delete": lambda: reader.cancel("a"),
        "get pods/log": lambda: reader.logs("a"),
        "list nodes": reader.nodes,
        "list queues": reader.queues,
        "list podgroups": writer.jobs,
    }
    for words, attempt in refused.items():
        with pytest.raises(Forbidden, match=f"may not {words}"):
            attempt()

    writer.release("a")
    assert writer.wait("a").failure.log_tail == writer.logs("a") == "secret\n"
    seen = reader.wait("a")
    assert (seen.failure.exit_code, seen.failure.log_tail) == (3, "")
    assert "secret" not in str(reader.jobs())
    writer.delete("a")


def test_callers_see_only_their_namespaces(client, user, namespace):
    tenant = user(may("*"), everywhere=[may("list", resource="nodes", group="")])
    elsewhere = f"default/{namespace}"
    client.submit_all([job("mine", "sleep 600"), job(namespace, "sleep 600", namespace="default")])
    try:
        for name in ("mine", elsewhere):
            reach(client, name, phase=Phase.RUNNING)
        wait_for(lambda: any(elsewhere in node.jobs for node in client.nodes()))
        assert [each.name for each in tenant.jobs(all_namespaces=True)] == ["mine"]
        assert [key for node in tenant.nodes() for key in node.jobs] == [f"{namespace}/mine"]
        # The same answer whether or not the job exists.
        for name in (elsewhere, "default/absent"):
            with pytest.raises(Forbidden, match="in namespace default"):
                tenant.status(name)
        with pytest.raises(Forbidden):
            tenant.submit_all([job("ok"), job("not-ok", namespace="default")])
        assert [each.name for each in tenant.jobs()] == ["mine"]
    finally:
        client.delete(elsewhere)


@pytest.mark.parametrize("fault", ["unreachable", "refuses the service"])
async def test_an_outage_is_503_and_is_not_remembered(sandbox, tmp_path, fault):
    config = sandbox.kubeconfig.read_text()
    broken = tmp_path / "kubeconfig"
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        nowhere = f"https://127.0.0.1:{unheard.getsockname()[1]}"
        change = (sandbox.api_url, nowhere) if fault == "unreachable" else (sandbox.token, "old")
        broken.write_text(config.replace(*change))
        kube = await KubeClient.connect(str(broken))
        access = Access(kube)
        with pytest.raises(Exception, match="cannot check") as raised:
            await access.identify(sandbox.token)
        await kube.close()
    assert problem_response(raised.value).status_code == 503

    access._kube = await KubeClient.connect(str(sandbox.kubeconfig))
    assert (await access.identify(sandbox.token)).name == "admin"
    await access._kube.close()
