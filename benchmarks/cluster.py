"""A fresh real stack for one measurement, and what all measurements on it need."""

import asyncio
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import httpx
import psutil

from muster.values.base import Json
from orchestrator.sandbox import NodeSpec, Sandbox
from orchestrator.settings import Settings
from orchestrator.setup import run_setup
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient, version_of

CLIENTS = 16
"""Requests in flight from the submitter, for Muster and for the peer alike."""

_UNTHROTTLED = ["--kube-api-qps=5000", "--kube-api-burst=5000"]
_ROOT = str(Path(__file__).parents[1])


def pod_template(cpu: str = "1", command: Sequence[str] = ("true",)) -> Json:
    container = {
        "name": "main",
        "image": "busybox",
        "command": list(command),
        "resources": {"requests": {"cpu": cpu, "memory": "64Mi"}},
    }
    return {"spec": {"containers": [container], "restartPolicy": "Never"}}


def native_job(name: str, pods: int = 1, cpu: str = "1", **fields: object) -> Json:
    task = {"name": "main", "replicas": pods, "template": pod_template(cpu)}
    return {"name": name, "tasks": [task], **fields}


@dataclass
class Cluster:
    sandbox: Sandbox
    kube: KubeClient
    http: aiohttp.ClientSession
    urls: dict[str, str] = field(default_factory=dict)

    def is_ready(self, name: str) -> bool:
        with contextlib.suppress(httpx.TransportError):
            # It is plain HTTP, and loading the trusted certificates is most of the call's cost.
            return httpx.get(f"{self.urls[name]}/readyz", trust_env=False, verify=False).is_success
        return False

    def serve(self, name: str = "muster", wait: bool = True) -> None:
        listen = f"127.0.0.1:{self.sandbox.port(name)}"
        self.urls[name] = f"http://{listen}"
        env = {
            "MUSTER_LISTEN": listen,
            "MUSTER_LOG_LEVEL": "WARNING",
            "MUSTER_WRITE_RATE_LIMIT": "0",
            "PYTHONPATH": os.pathsep.join(filter(None, [_ROOT, os.environ.get("PYTHONPATH")])),
        }
        command = [sys.executable, "-m", "orchestrator", "serve"]
        self.sandbox.spawn(name, command, env=env, ready=lambda: not wait or self.is_ready(name))

    async def call(self, method: str, path: str, body: object = None) -> Json:
        while True:
            url = f"{self.urls['muster']}/api/v1{path}"
            async with self.http.request(method, url, json=body) as reply:
                answer: Json = await reply.json()
                if reply.ok:
                    return answer
                if reply.status not in (429, 503):
                    raise RuntimeError(f"{method} {path}: {answer}")
            await asyncio.sleep(0.1)

    async def add_idle_nodes(self, count: int) -> None:
        """Nodes with no kubelet: pods are bound to them and never start."""
        room = {"cpu": "32", "memory": "128Gi", "pods": "110"}
        ready = [{"type": "Ready", "status": "True"}]

        async def add(number: int) -> None:
            name = f"idle-{number}"
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
            status = {"capacity": room, "allocatable": room, "conditions": ready}
            await self.kube.create(kinds.NODE, {"metadata": metadata, "status": status})

        await map_concurrently(add, range(count))

    async def settle(self) -> None:
        """Wait until the stack has digested its set-up, and is nearly idle."""
        for _ in range(50):
            before = sum(self.cpu_seconds().values())
            await asyncio.sleep(0.4)
            if sum(self.cpu_seconds().values()) - before < 0.1:
                return

    def cpu_seconds(self) -> dict[str, float]:
        names = ["temporal", "etcd", "kube-apiserver", "kube-controller-manager"]
        used = {}
        for name in [*names, "kube-scheduler", "agent", *self.urls]:
            with contextlib.suppress(Exception):  # Not every run has every component.
                if (child := self.sandbox.component(name)).running:
                    process = psutil.Process(child.pid)
                    forwarder = process.children() if name == "temporal" else []
                    used[name] = sum(sum(each.cpu_times()[:2]) for each in [process, *forwarder])
        return used

    def cpu_since(self, before: dict[str, float]) -> dict[str, float]:
        return {name: round(now - before[name], 2) for name, now in self.cpu_seconds().items()}

    async def watch_bindings(self, pods: int) -> "asyncio.Task[dict[str, float]]":
        """The task returns when `pods` more are bound, with the time of each."""
        page = await self.kube.request("GET", kinds.POD.path("default"), params={"limit": 1})
        params = {"watch": "true", "fieldSelector": "spec.nodeName!="}

        async def follow() -> dict[str, float]:
            bound: dict[str, float] = {}
            version, partial = version_of(page), b""
            while len(bound) < pods:
                events = self.kube.stream(kinds.POD.path(), {**params, "resourceVersion": version})
                async with contextlib.aclosing(events):  # type: ignore[type-var]
                    async for chunk in events:
                        *lines, partial = (partial + chunk).split(b"\n")
                        for line in lines:
                            bound.setdefault(_field(line, b"name"), time.perf_counter())
                            version = int(_field(line, b"resourceVersion"))
                        if len(bound) >= pods:
                            break
                partial = b""
            return bound

        return asyncio.create_task(follow())


def _field(event: bytes, name: bytes) -> str:
    """The first such field is the metadata's. Parsing whole pods would load the machine."""
    return event.split(b'"' + name + b'":"', 1)[1].split(b'"', 1)[0].decode()


@contextlib.asynccontextmanager
async def cluster(
    idle_nodes: int = 0, real_nodes: Sequence[NodeSpec] = (), muster: bool = True
) -> AsyncIterator[Cluster]:
    flags = {"kube-scheduler": _UNTHROTTLED, "kube-controller-manager": _UNTHROTTLED}
    if idle_nodes:  # Nothing would lift the taint that new nodes get.
        flags["kube-apiserver"] = ["--disable-admission-plugins=TaintNodesByCondition"]
    without = [*([] if real_nodes else ["agent"]), *([] if muster else ["temporal"])]
    with (
        tempfile.TemporaryDirectory(prefix="muster-bench-") as folder,
        Sandbox(folder, nodes=real_nodes, flags=flags, without=without) as sandbox,
    ):
        kube = await KubeClient.connect(str(sandbox.kubeconfig))
        headers = {"Authorization": f"Bearer {sandbox.token}"}
        try:
            async with aiohttp.ClientSession(headers=headers) as http:
                stack = Cluster(sandbox, kube, http)
                if muster:
                    await run_setup(Settings.model_validate(sandbox.env))
                    stack.serve(wait=False)
                    # Its garbage collector would meet the CRDs mid-run, and read every owner.
                    sandbox.stop_component("kube-controller-manager")
                    sandbox.start_component("kube-controller-manager")
                await stack.add_idle_nodes(idle_nodes)
                while muster and not stack.is_ready("muster"):
                    sandbox.check()
                    await asyncio.sleep(0.1)
                await stack.settle()
                yield stack
        finally:
            await kube.close()
