"""The command line and readiness check of each of the sandbox's programs."""

import json
import os
import socket
import ssl
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import httpx

from orchestrator.sandbox import owner_only
from orchestrator.sandbox.children import Command, python_module
from orchestrator.sandbox.credentials import Credentials
from orchestrator.sandbox.files import private_directory, write_private
from orchestrator.sandbox.nodes import NodeSpec
from orchestrator.sandbox.ports import PortBook

TEMPORAL_NAMESPACE = "default"

# Each stage starts together, once the stage before it is ready. Temporal needs nothing else, so
# it starts first and is waited for last.
KUBERNETES_STAGES = (
    ("etcd",),
    ("kube-apiserver",),
    ("kube-controller-manager", "kube-scheduler", "agent"),
)
COMPONENTS = ("temporal", *(name for stage in KUBERNETES_STAGES for name in stage))

# etcd listens on sockets in a private folder, so no other user can reach it. It wants their names
# to look like host:port, and relative names escape the limit on a socket path's length.
_ETCD_CLIENT = "unix://client:0"
_ETCD_PEER = "unix://peer:0"

_TEMPORAL_DYNAMIC_CONFIG = (
    "history.transferProcessorMaxPollRPS=1000",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
)


@dataclass(frozen=True)
class Components:
    """Builds the commands of the sandbox's programs from its directory, ports and keys."""

    directory: Path
    programs: Mapping[str, Path]
    credentials: Credentials
    ports: PortBook
    nodes: list[NodeSpec]
    kubeconfig: Path

    @property
    def api_url(self) -> str:
        return f"https://127.0.0.1:{self.ports.port('kube-apiserver')}"

    def commands(self) -> dict[str, Command]:
        return {
            "temporal": self._temporal(),
            "etcd": self._etcd(),
            "kube-apiserver": self._api_server(),
            "kube-controller-manager": self._controller_manager(),
            "kube-scheduler": Command(self._controller_command("kube-scheduler"), grace=0),
            "agent": self._agent(),
        }

    def _temporal(self) -> Command:
        purposes = ("temporal", "temporal-ui", "temporal-metrics")
        ports = port, ui_port, metrics_port = [*map(self.ports.port, purposes)]
        command = [
            str(self.programs["temporal"]),
            "server",
            "start-dev",
            "--ip=127.0.0.1",
            f"--port={port}",
            f"--ui-port={ui_port}",
            f"--metrics-port={metrics_port}",
            "--db-filename=temporal.db",
            "--sqlite-pragma=journal_mode=WAL",
            "--sqlite-pragma=synchronous=NORMAL",
            *(f"--dynamic-config-value={setting}" for setting in _TEMPORAL_DYNAMIC_CONFIG),
        ]
        # It has no authentication, and whoever can start a workflow can run commands.
        if os.environ.get(owner_only.PRIVATE_MACHINE, "").lower() not in ("1", "true", "yes", "on"):
            command[:0] = [sys.executable, "-I", owner_only.__file__, ",".join(map(str, ports))]
        namespace_url = f"http://127.0.0.1:{ui_port}/api/v1/namespaces/{TEMPORAL_NAMESPACE}"
        return Command(
            command,
            env={"GOGC": "400"},
            cwd=private_directory(self.directory / "temporal"),
            ready=lambda: self._get(f"{namespace_url}/workflow-count") is not None,
            grace=3,
        )

    def _etcd(self) -> Command:
        home = private_directory(self.directory / "etcd")
        client, peer = (home / url.removeprefix("unix://") for url in (_ETCD_CLIENT, _ETCD_PEER))
        command = [
            str(self.programs["etcd"]),
            "--data-dir=data",
            f"--listen-client-urls={_ETCD_CLIENT}",
            f"--advertise-client-urls={_ETCD_CLIENT}",
            f"--listen-peer-urls={_ETCD_PEER}",
            f"--initial-advertise-peer-urls={_ETCD_PEER}",
            f"--initial-cluster=default={_ETCD_PEER}",
            "--logger=zap",
            "--log-level=error",
        ]
        return Command(command, cwd=home, ready=client.exists, grace=3, leftovers=[client, peer])

    def _api_server(self) -> Command:
        keys = self.credentials
        command = [
            str(self.programs["kube-apiserver"]),
            f"--etcd-servers={_ETCD_CLIENT}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self.ports.port('kube-apiserver')}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={keys.server_certificate}",
            f"--tls-private-key-file={keys.server_key}",
            f"--token-auth-file={keys.tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={keys.service_account_key}",
            f"--service-account-signing-key-file={keys.service_account_key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged=true",
            "--kubelet-preferred-address-types=InternalIP",
            # The agent serves exec over WebSockets, which would otherwise reach it as SPDY.
            "--feature-gates=TranslateStreamCloseWebsocketRequests=false",
            f"--kubelet-certificate-authority={keys.ca}",
            f"--kubelet-client-certificate={keys.client_certificate}",
            f"--kubelet-client-key={keys.client_key}",
        ]
        return Command(
            command,
            cwd=self.directory / "etcd",
            ready=lambda: self._get_api("/readyz") is not None,
            # It keeps no state, and a polite stop waits a minute for open watches.
            grace=0,
        )

    def _controller_manager(self) -> Command:
        command = [
            *self._controller_command("kube-controller-manager"),
            f"--service-account-private-key-file={self.credentials.service_account_key}",
            f"--root-ca-file={self.credentials.ca}",
            f"--flex-volume-plugin-dir={private_directory(self.directory / 'volume-plugins')}",
            # Endpoints cannot hold the loopback addresses that pods have here.
            "--controllers=*,-endpoints-controller,-endpointslice-controller",
            # A busy or suspended machine must not look like a dead node.
            "--node-monitor-grace-period=1h",
            "--node-startup-grace-period=1h",
        ]
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        return Command(command, ready=lambda: self._get_api(account) is not None, grace=0)

    def _agent(self) -> Command:
        port = self.ports.port("agent")
        config = {
            "api_url": self.api_url,
            "credentials": str(self.credentials.directory),
            "port": port,
            "nodes": [asdict(node) for node in self.nodes],
        }
        home = private_directory(self.directory / "agent")
        path = write_private(home / "config.json", json.dumps(config, indent=2))
        command = python_module("orchestrator.sandbox.agent", str(path))
        return replace(command, ready=lambda: _is_listening(port))

    def _controller_command(self, name: str) -> list[str]:
        return [
            str(self.programs[name]),
            f"--kubeconfig={self.kubeconfig}",
            # A leader that is slow to renew its lease exits.
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            "--secure-port=0",
        ]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.credentials.ca)

    def _get_api(self, path: str) -> httpx.Response | None:
        return self._get(self.api_url + path, {"Authorization": f"Bearer {self.credentials.token}"})

    def _get(self, url: str, headers: dict[str, str] | None = None) -> httpx.Response | None:
        try:
            response = httpx.get(url, headers=headers, verify=self._tls, trust_env=False)
        except httpx.TransportError:
            return None
        return response if response.is_success else None


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
