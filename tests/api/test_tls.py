"""Tokens cross the network under TLS, and need not be worth anything elsewhere."""

import asyncio
import shutil
import ssl

import pytest

from muster import Client, MusterError
from muster.models.wire import Forbidden, Unauthorized
from orchestrator.api.tls import server_context
from orchestrator.sandbox.credentials import Credentials
from orchestrator.settings import Settings
from tests.support.stack import Kube, KubeError


@pytest.mark.parametrize("listen", ["0.0.0.0:80", ":80", "[::]:80", "192.0.2.1:80", "a.example:80"])
def test_plain_http_off_loopback_must_be_asked_for(listen):
    with pytest.raises(MusterError, match="MUSTER_PLAIN_HTTP=true"):
        server_context(Settings(listen=listen))
    assert server_context(Settings(listen=listen, plain_http=True)) is None


def test_loopback_needs_no_certificate_and_half_a_pair_is_refused(tmp_path):
    for listen in ("127.0.0.1:80", "localhost:80", "[::1]:80"):
        assert server_context(Settings(listen=listen)) is None
    with pytest.raises(MusterError, match="set both"):
        server_context(Settings(tls_cert_file=tmp_path / "a"))
    with pytest.raises(MusterError, match="in PEM"):
        server_context(Settings(tls_cert_file=tmp_path / "a", tls_key_file=tmp_path / "b"))


async def test_a_renewed_certificate_is_served_once_it_is_whole(tmp_path):
    old, new = Credentials(tmp_path / "old"), Credentials(tmp_path / "new")
    settings = Settings(tls_cert_file=old.server_certificate, tls_key_file=old.server_key)
    server = await asyncio.start_server(
        lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=server_context(settings)
    )

    async def greet(trusting):
        context = ssl.create_default_context(cafile=trusting.ca)
        _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=context)
        writer.transport.abort()

    async with server:
        await greet(old)
        shutil.copy(new.server_certificate, old.server_certificate)
        await greet(old)
        shutil.copy(new.server_key, old.server_key)
        await greet(new)
        with pytest.raises(ssl.SSLCertVerificationError):
            await greet(old)


def test_a_client_uses_tls_off_loopback_unless_told_otherwise(monkeypatch, tmp_path):
    for given, used in (
        ("muster.example:8080", "https://muster.example:8080"),
        ("http://muster.example", "http://muster.example"),
        ("localhost:8080", "http://localhost:8080"),
    ):
        with Client(given, "token") as client:
            assert client.server == used
    for setting in ("SSL_CERT_FILE", "MUSTER_CA_FILE"):
        monkeypatch.setenv(setting, str(tmp_path / "absent"))
        with pytest.raises(MusterError, match=f"{setting} is not a file"):
            Client("https://127.0.0.1", "token")


def test_a_token_for_muster_works_here_and_not_at_the_api_server(sandbox, service, kube, namespace):
    def token(audience):
        path = kube.path("ServiceAccount", "default", namespace, "token")
        return kube.request("POST", path, json={"spec": {"audiences": [audience]}})["status"][
            "token"
        ]

    known = pytest.raises(Forbidden, match=f"{namespace}:default may not get")
    with Client(service.url, token("muster")) as client, known:
        client.status("job")
    with Client(service.url, token("vault")) as client, pytest.raises(Unauthorized):
        client.status("job")
    direct = Kube(sandbox, token("muster"))
    with direct.http, pytest.raises(KubeError) as refusal:
        direct.request("GET", "/api")
    assert refusal.value.status == 401
