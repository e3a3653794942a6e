"""Runs `muster serve` on the shared sandbox."""

import asyncio
import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from orchestrator.settings import Settings
from orchestrator.setup import run_setup
from tests.support.rights import replica_kubeconfig
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
_SCHEDULING_RIGHTS = {"queueJumping": True, "preemptionProtection": True}


class Replica:
    """One `muster serve` process. It keeps its port through restarts."""

    def __init__(self, sandbox, name="muster", **env):
        self._sandbox = sandbox
        self.name = name
        self.token = sandbox.token
        listen = f"127.0.0.1:{sandbox.port(name)}"
        self.url = f"{'https' if 'MUSTER_TLS_CERT_FILE' in env else 'http'}://{listen}"
        self.env = {
            "MUSTER_LISTEN": listen,
            "MUSTER_LOG_FORMAT": "text",
            "MUSTER_TEMPORAL_UI_URL": sandbox.temporal_ui_url,
            "MUSTER_LEASE_SECONDS": "5",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            **env,
        }

    def start(self, **env):
        command = [sys.executable, "-m", "orchestrator", "serve"]
        self._sandbox.spawn(self.name, command, env=self.env | env, ready=self.ready)
        return self

    def stop(self):
        self._sandbox.stop_component(self.name)

    def kill(self):
        self._sandbox.stop_component(self.name, kill=True)

    @contextmanager
    def reconfigured(self, **env):
        self.stop()
        self.start(**env)
        try:
            yield
        finally:
            self.stop()
            self.start()

    def ready(self):
        try:
            reply = httpx.get(f"{self.url}/readyz", trust_env=False, verify=False)
            return reply.is_success and not reply.json()["problems"]
        except httpx.TransportError:
            return False

    def log_tail(self):
        return self._sandbox.component(self.name).log_tail()


def set_up(sandbox):
    """`muster setup`, then a new garbage collector, which is otherwise slow to notice the CRDs."""
    asyncio.run(run_setup(Settings(**sandbox.env)))
    sandbox.stop_component("kube-controller-manager")
    sandbox.start_component("kube-controller-manager")


class TenancyFile:
    """The shared replica's policy: as with no file, plus the tests' own folders as host paths."""

    def __init__(self, path, host_path):
        self.path = path
        self._everyone = {"*": {"hostPaths": [str(host_path)], **_SCHEDULING_RIGHTS}}
        self.write()

    def write(self, namespaces=None):
        draft = self.path.with_suffix(".new")
        draft.touch(0o600)
        draft.write_text(json.dumps({"namespaces": namespaces or self._everyone}))
        draft.replace(self.path)

    def set(self, namespace, **policy):
        self.write({**self._everyone, namespace: policy})


@pytest.fixture(scope="session")
def tenancy_file(sandbox, tmp_path_factory):
    return TenancyFile(sandbox.directory / "tenancy.yaml", tmp_path_factory.getbasetemp())


@pytest.fixture
def tenancy(tenancy_file):
    """For a test that changes the policy. It takes effect at once."""
    yield tenancy_file
    tenancy_file.write()


@pytest.fixture(scope="session")
def shared_replica(sandbox, kube, tenancy_file):
    """It has only the chart's rights: see orchestrator/rbac."""
    set_up(sandbox)
    kubeconfig, policy = replica_kubeconfig(sandbox, kube), str(tenancy_file.path)
    replica = Replica(sandbox, KUBECONFIG=kubeconfig, MUSTER_TENANCY_FILE=policy).start()
    yield replica
    replica.stop()


@pytest.fixture
def service(sandbox, shared_replica):
    """The run's one replica, started again if an earlier test failed while it was down."""
    if not sandbox.component(shared_replica.name).running:
        shared_replica.start()
    wait_for(shared_replica.ready, explain=shared_replica.log_tail)
    return shared_replica
