"""The sandbox's Temporal answers its owner, and no other user of the machine."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile

import httpx
import psutil
import pytest

from orchestrator.sandbox import Sandbox, owner_only
from orchestrator.sandbox.components import COMPONENTS
from orchestrator.sandbox.ports import COMPONENT_PORTS, free_port
from orchestrator.sandbox.process_registry import family
from orchestrator.sandbox.programs import find_programs
from tests.sandbox.pods import wait_until_dead
from tests.support.waiting import wait_for

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
SOMEONE = 54321

# Python and Muster may be in a folder that the other user cannot read, so these import first.
ASK = """
import os, socket, sys
os.setuid(int(sys.argv[1]))
for port in sys.argv[2:]:
    with socket.socket() as client:
        try:
            client.connect(("127.0.0.1", int(port)))
            client.sendall(b"GET / HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n")
            if client.recv(1):
                print(port)
        except ConnectionError:
            pass
"""
SERVE = """
import ctypes, os, sys
from orchestrator.sandbox import owner_only
user, port, program = int(sys.argv[1]), sys.argv[2], sys.argv[3]
os.setgid(user), os.setuid(user)
ctypes.CDLL(None).prctl(4, 1)  # PR_SET_DUMPABLE, as in a process that this user has started.
owner_only.main(port, program, "server", "start-dev", "--headless", "-p", port)
"""


def answering(user, ports):
    """Those of the ports that answer a process of this user."""
    command = [sys.executable, "-c", ASK, str(user), *map(str, ports)]
    return set(map(int, subprocess.check_output(command, timeout=120).split()))


def test_temporal_has_only_the_forwarders_ports_on_the_machine(sandbox):
    processes = {process.pid for process in family(sandbox.component("temporal").pid)}
    listening = {
        each.laddr.port
        for each in psutil.net_connections()
        if each.pid in processes and each.status == psutil.CONN_LISTEN
    }
    assert listening == published(sandbox)


@needs_root
def test_another_user_gets_no_answer_from_any_port(sandbox):
    assert answering(0, published(sandbox)) == published(sandbox)
    assert answering(SOMEONE, published(sandbox)) == set()


@pytest.mark.parametrize(
    "foreign",
    [{"Host": "site.example"}, {"Origin": "http://site.example"}, {"Origin": "http://127.0.0.1:1"}],
)
def test_the_ui_answers_no_other_sites_page_in_the_owners_browser(sandbox, foreign):
    own = f"http://127.0.0.1:{sandbox.port('temporal-ui')}"
    with httpx.Client(base_url=own, trust_env=False, timeout=60) as browser:
        for headers in ({}, {"Origin": own}, {"Host": "localhost:8233"}):
            assert browser.get("/api/v1/namespaces", headers=headers).status_code == 200
        assert browser.post("/api/v1/nothing", content=b"x" * 1000).status_code
        with pytest.raises(httpx.TransportError):  # On the same connection.
            browser.get("/api/v1/namespaces", headers=foreign)


def published(sandbox):
    return {sandbox.port(f"temporal{part}") for part in ("", "-ui", "-metrics")}


@pytest.fixture
def public_temporal():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield shutil.copy(find_programs()["temporal"], folder)


@needs_root
@pytest.mark.stack
def test_an_ordinary_user_can_be_the_owner(public_temporal):
    port = free_port(COMPONENT_PORTS, ())
    arguments = map(str, (SOMEONE, port, public_temporal))
    command = [sys.executable, "-c", SERVE, *arguments]
    server = subprocess.Popen(command, env={"HOME": "/nonexistent", "USER": "someone"})
    try:
        wait_for(lambda: server.poll() is not None or answering(SOMEONE, [port]), 120)
        assert server.poll() is None
        assert answering(SOMEONE + 1, [port]) == set()
        processes = family(server.pid)
    finally:
        server.kill()
        server.wait()
    wait_until_dead(processes)


def test_a_socket_that_was_closed_is_nobodys():
    owners = owner_only.SocketOwners()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        with listener.accept()[0] as connection:
            client.shutdown(socket.SHUT_WR)
            assert owners.of_peer(connection) == os.geteuid()
            client.close()
            assert owners.of_peer(connection) is None


@pytest.mark.stack
def test_without_namespaces_it_starts_only_on_a_private_machine(tmp_path, monkeypatch):
    def command():
        with Sandbox(tmp_path, without=COMPONENTS) as sandbox:
            return sandbox.component("temporal").command.argv

    # These limits belong to the new user namespace, and not to the machine.
    limit = 'for kind in net user; do echo 0 >/proc/sys/user/max_${kind}_namespaces; done; "$@"'
    limited = ["unshare", "--map-root-user", "sh", "-ec", limit, "sh", *command()]
    refused = subprocess.run(limited, capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert refused.returncode == 1 and "set MUSTER_PRIVATE_MACHINE=true" in refused.stderr
    monkeypatch.setenv("MUSTER_PRIVATE_MACHINE", "true")
    assert command()[0] == str(find_programs()["temporal"])
