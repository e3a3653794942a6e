"""Where the client sends its token, and what it makes of a server that is not Muster."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from muster import AsyncClient, BadRequest, Client, JobNotFound, MusterError, Unavailable
from muster.local_sandbox import LocalSandbox
from orchestrator.sandbox import discovery


class Stranger(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        self.send_response(self.server.code)
        self.end_headers()
        self.wfile.write(b"<html>")

    def log_message(self, *_):
        pass


@pytest.fixture
def stranger():
    with HTTPServer(("127.0.0.1", 0), Stranger) as server:
        server.seen, server.code = [], 404
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_SANDBOX_DIR", str(tmp_path))
    monkeypatch.delenv("MUSTER_SERVER", raising=False)
    monkeypatch.delenv("MUSTER_TOKEN", raising=False)
    with discovery.claim(tmp_path):
        yield lambda url: discovery.publish(tmp_path, LocalSandbox(url, "secret", "", "", "", ""))


def token_seen(stranger, *arguments):
    with Client(*arguments) as client, pytest.raises(MusterError):
        client.status("job")
    return stranger.seen[-1][1]


def test_the_sandboxs_token_goes_only_to_the_sandbox(stranger, publish, monkeypatch):
    publish(stranger.url)
    assert token_seen(stranger) == "Bearer secret"
    assert token_seen(stranger, f"{stranger.url}/") == "Bearer secret"
    publish(f"{stranger.url}/sandbox")
    assert token_seen(stranger, stranger.url) is None
    monkeypatch.setenv("MUSTER_SERVER", stranger.url)
    assert token_seen(stranger) is None
    monkeypatch.setenv("MUSTER_TOKEN", "mine\n")
    assert token_seen(stranger) == "Bearer mine"


@pytest.mark.parametrize(
    ("code", "kind"), [(404, MusterError), (200, MusterError), (502, Unavailable)]
)
def test_a_strangers_answer_says_nothing_about_a_job(stranger, code, kind):
    stranger.code = code
    with Client(stranger.url, "token") as client, pytest.raises(kind) as raised:
        client.status("job")
    assert not isinstance(raised.value, JobNotFound)


def test_a_name_stays_one_part_of_the_path(stranger):
    with Client(stranger.url, "token", namespace="team") as client:
        for name in ("..", "a/b/c", "/a", ""):
            with pytest.raises(BadRequest, match="not a job's name"):
                client.cancel(name)
        with pytest.raises(MusterError):
            client.status("a?b#c")
    assert [path for path, _ in stranger.seen] == ["/api/v1/jobs/team/a%3Fb%23c"]


async def test_a_server_that_is_down_is_unavailable():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        server = f"127.0.0.1:{unheard.getsockname()[1]}"
        with Client(server, "token") as client, pytest.raises(Unavailable, match=server):
            client.wait("job")
        async with AsyncClient(server, "token") as client:
            with pytest.raises(Unavailable, match=server):
                await anext(client.stream_logs("job"))


@pytest.mark.parametrize(
    ("server", "token", "words"),
    [
        ("ftp://127.0.0.1", "t", "not a URL"),
        ("http://", "t", "not a URL"),
        ("127.0.0.1", "é", "ASCII"),
    ],
)
def test_bad_settings_are_named(server, token, words):
    with pytest.raises(MusterError, match=words):
        Client(server, token)
