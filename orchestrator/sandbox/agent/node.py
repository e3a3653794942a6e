"""One Node: its registration, its heartbeat, and the room that it has left."""

import asyncio
import logging
import platform
import sys
from collections import Counter

from orchestrator.sandbox.agent.api import AgentClient
from orchestrator.sandbox.agent.objects import Json, precise_timestamp, timestamp
from orchestrator.sandbox.agent.resources import amounts, pod_requests, shortage
from orchestrator.sandbox.nodes import NodeSpec
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError

OWN_NODE_LABEL = "sandbox.muster.sh/node"
NODE_ADDRESS = "127.0.0.1"

_HEARTBEAT_SECONDS = 10
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_HEALTH_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")

log = logging.getLogger(__name__)


class NodeAgent:
    """Plays the kubelet of one sandbox node."""

    def __init__(self, spec: NodeSpec, api: AgentClient, port: int) -> None:
        self.name = spec.name
        self.allocatable: dict[str, str] = {}
        self._spec = spec
        self._api = api
        self._port = port
        self._path = kinds.NODE.path(None, spec.name)
        self._admitted: dict[str, Counter[str]] = {}
        self._used: Counter[str] = Counter()
        self._admission = asyncio.Lock()

    async def register(self) -> None:
        labels = {
            "kubernetes.io/hostname": self.name,
            "kubernetes.io/os": sys.platform,
            "kubernetes.io/arch": _ARCHITECTURE,
            **self._spec.labels,
            OWN_NODE_LABEL: "true",
        }
        await self._api.apply(self._path, self._manifest(labels=labels))
        await self._report_ready()
        await self._remove_health_taints()

    async def beat(self) -> None:
        """As with a kubelet, a Node that someone deletes stays deleted until the next start."""
        while True:
            try:
                if node := await self._refresh():
                    await self._renew_lease(node)
                    conditions = node["status"].get("conditions", [])
                    if any(entry.get("reason") == "NodeStatusUnknown" for entry in conditions):
                        await self._report_ready()
            except ApiError as refusal:
                log.warning("The heartbeat of %s was refused: %s", self.name, refusal)
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def admit(self, pod: Json) -> tuple[str, str] | None:
        """Takes room for the pod, or returns the reason and message of its rejection."""
        requests = pod_requests(pod["spec"])
        async with self._admission:
            if shortage(requests, self._used, amounts(self.allocatable)):
                # Someone may just have added a resource to the Node.
                await self._refresh()
                if rejection := shortage(requests, self._used, amounts(self.allocatable)):
                    return rejection
            self._admitted[pod["metadata"]["uid"]] = requests
            self._used += requests
        return None

    def shrink(self, pod: Json) -> None:
        """Gives back the room that an admitted pod no longer requests, after a resize in place."""
        if admitted := self._admitted.get(pod["metadata"]["uid"]):
            freed = admitted - pod_requests(pod["spec"])
            admitted -= freed
            self._used -= freed

    def release(self, uid: str) -> None:
        self._used -= self._admitted.pop(uid, Counter())

    async def _refresh(self) -> Json | None:
        if node := await self._api.get(kinds.NODE, None, self.name):
            self.allocatable = node["status"].get("allocatable", {})
        return node

    def _manifest(self, **metadata: object) -> Json:
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, **metadata},
        }

    async def _report_ready(self) -> None:
        now = timestamp()
        conditions = [
            {
                "type": kind,
                "status": status,
                "reason": reason,
                "message": "The sandbox runs this node's pods as processes on the host",
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            }
            for kind, status, reason in (
                ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
                ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
                ("PIDPressure", "False", "KubeletHasSufficientPID"),
                ("Ready", "True", "KubeletReady"),
            )
        ]
        status = {
            "capacity": self._spec.capacity(),
            "allocatable": self._spec.capacity(),
            "conditions": conditions,
            "addresses": [
                {"type": "InternalIP", "address": NODE_ADDRESS},
                {"type": "Hostname", "address": self.name},
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._port}},
            "nodeInfo": {
                "operatingSystem": sys.platform,
                "architecture": _ARCHITECTURE,
                "kubeletVersion": "muster-sandbox",
                "containerRuntimeVersion": "process://host",
            },
        }
        node = await self._api.apply(f"{self._path}/status", {**self._manifest(), "status": status})
        self.allocatable = node["status"]["allocatable"]

    async def _remove_health_taints(self) -> None:
        """The node controller would too, but later; and a started sandbox takes pods at once."""
        while node := await self._refresh():
            taints = node["spec"].get("taints", [])
            kept = [taint for taint in taints if taint["key"] not in _HEALTH_TAINTS]
            if kept == taints:
                return
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            change = {"metadata": version, "spec": {"taints": kept}}
            try:
                await self._api.patch(kinds.NODE, None, self.name, change)
            except ApiError as refusal:
                if refusal.code != 409:
                    raise

    async def _renew_lease(self, node: Json) -> None:
        uid = node["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": uid}
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.name, "ownerReferences": [owner]},
            "spec": {
                "holderIdentity": self.name,
                "leaseDurationSeconds": 4 * _HEARTBEAT_SECONDS,
                "renewTime": precise_timestamp(),
            },
        }
        await self._api.apply(kinds.LEASE.path("kube-node-lease", self.name), lease)
