"""The pods bound to the agent's nodes, kept in step with the API server."""

import asyncio
import shutil
from contextlib import suppress
from functools import partial

from orchestrator.sandbox.agent.node import NodeAgent
from orchestrator.sandbox.agent.objects import Json
from orchestrator.sandbox.agent.pod import SHUTDOWN, Host, PodRunner
from scheduler.kube import kinds
from scheduler.kube.watch import Watch

_SHUTDOWN_GRACE_SECONDS = 2
_SHUTDOWN_PATIENCE_SECONDS = 5


class Roster:
    """Starts a runner for each pod that is bound to a sandbox node, and tells it of changes."""

    def __init__(self, host: Host, nodes: list[NodeAgent], tasks: asyncio.TaskGroup) -> None:
        self._host = host
        self._nodes = nodes
        self._tasks = tasks
        self._by_uid: dict[str, PodRunner] = {}
        self._by_name: dict[tuple[str, str], PodRunner] = {}
        self._shutting_down = False

    async def start(self) -> None:
        """Returns when every node's pods are known."""
        leftovers = list(self._host.pods_directory.iterdir())
        # A watch per node, so that pods on other people's nodes cost nothing here.
        watches = [
            Watch(
                self._host.api,
                kinds.POD,
                partial(self._on_change, node),
                selector={"fieldSelector": f"spec.nodeName={node.name}"},
            )
            for node in self._nodes
        ]
        for watch in watches:
            self._tasks.create_task(watch.run())
        for watch in watches:
            await watch.listed.wait()
        for home in leftovers:
            if home.name not in self._by_uid:
                await asyncio.to_thread(shutil.rmtree, home, ignore_errors=True)

    def find(self, namespace: str, name: str) -> PodRunner | None:
        return self._by_name.get((namespace, name))

    async def shut_down(self) -> None:
        """Stops every pod. One that cannot be reported now is reported lost at the next start."""
        self._shutting_down = True
        pods = list(self._by_uid.values())
        for pod in pods:
            pod.stop(_SHUTDOWN_GRACE_SECONDS, SHUTDOWN)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_PATIENCE_SECONDS):
                for pod in pods:
                    await pod.reported.wait()

    def _on_change(self, node: NodeAgent, manifest: Json, deleted: bool) -> None:
        pod = self._by_uid.get(manifest["metadata"]["uid"])
        if deleted:
            if pod:
                self._remove(pod)
        elif pod:
            pod.update(manifest)
        elif not self._shutting_down:
            pod = PodRunner(manifest, node, self._host)
            self._by_uid[pod.uid] = self._by_name[pod.key] = pod
            self._tasks.create_task(pod.live())

    def _remove(self, pod: PodRunner) -> None:
        del self._by_uid[pod.uid]
        if self._by_name.get(pod.key) is pod:
            del self._by_name[pod.key]
        pod.vanish()
