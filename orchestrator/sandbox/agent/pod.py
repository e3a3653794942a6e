"""One pod's life on its node: admit, run init containers, run the rest, stop, finish deleting."""

import asyncio
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.sandbox.agent.api import AgentClient
from orchestrator.sandbox.agent.network import Network
from orchestrator.sandbox.agent.node import NodeAgent
from orchestrator.sandbox.agent.objects import Json, has_ended, is_sidecar, timestamp
from orchestrator.sandbox.agent.runtime.container import Container
from orchestrator.sandbox.agent.runtime.invocation import Invocation, prepare, warnings
from orchestrator.sandbox.agent.runtime.sources import MissingSourceError, Sources
from orchestrator.sandbox.agent.runtime.volumes import refresh_downward
from orchestrator.sandbox.agent.status import PodFailure, PodStatus, StatusWriter
from orchestrator.sandbox.process_registry import ProcessRegistry
from scheduler.kube import kinds
from scheduler.kube.client import version_of
from scheduler.kube.errors import ApiError

SHUTDOWN = PodFailure(
    "Terminated", "Pod was terminated in response to imminent node shutdown.", disruption=True
)
LOST = PodFailure(
    "Terminated", "Pod was lost: its node shut down while it was running.", disruption=True
)
DEADLINE = PodFailure(
    "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
)

_SIDECAR_SECONDS = 2
"""What a kubelet gives a sidecar after the others have used up the grace period."""
_REPEAT_SECONDS = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    """What the pods of all nodes share."""

    api: AgentClient
    network: Network
    registry: ProcessRegistry
    pods_directory: Path


class PodRunner:
    """Runs one pod's containers as processes of this machine."""

    def __init__(self, manifest: Json, node: NodeAgent, host: Host) -> None:
        metadata, spec, reported = manifest["metadata"], manifest["spec"], manifest["status"]
        self.uid: str = metadata["uid"]
        self.key: tuple[str, str] = (metadata["namespace"], metadata["name"])
        self.node = node
        self.registry = host.registry
        # Set when no process is left and the API server has the final status.
        self.reported = asyncio.Event()
        self._manifest = manifest
        self._host = host
        self._path = kinds.POD.path(*self.key)
        self._home = host.pods_directory / self.uid
        self._address = host.network.address(manifest)
        self._writer = StatusWriter(host.api, self._path, self.uid, lambda: self._status.render())
        self._inits = self._build(spec.get("initContainers"), reported.get("initContainerStatuses"))
        self._mains = self._build(spec["containers"], reported.get("containerStatuses"))
        self._sidecars = [init for init in self._inits if is_sidecar(init.spec)]
        self.containers = {container.name: container for container in self._inits + self._mains}
        self._status: PodStatus = PodStatus(manifest, self._address, self._inits, self._mains)
        self._began = asyncio.get_running_loop().time()
        self._deadline: asyncio.TimerHandle | None = None
        self._stopping = False
        self._deleting = asyncio.Event()
        self._gone = asyncio.Event()

    async def live(self) -> None:
        """Returns when the pod is gone from the API server, and its processes and files too."""
        self.update(self._manifest)
        if not has_ended(self._manifest):
            try:
                await self._admit_and_run()
            except Exception as error:
                # One pod's trouble, such as a full disk, must not take the other pods down.
                log.exception("Pod %s/%s failed in the agent", *self.key)
                self._status.failure = PodFailure("SandboxError", f"The sandbox failed: {error!r}")
            await self._report_end()
        self.reported.set()
        await self._repeat_until_shown()
        await self._deleting.wait()
        if not self._gone.is_set():
            await self._finish_deletion()
        await self._gone.wait()
        self._host.network.leave(self.uid)
        await asyncio.to_thread(shutil.rmtree, self._home, ignore_errors=True)

    def update(self, manifest: Json) -> None:
        metadata = manifest["metadata"]
        went_back = version_of(manifest) < version_of(self._manifest)
        self._manifest = manifest
        self.node.shrink(manifest)
        for volume in manifest["spec"].get("volumes", ()):
            with suppress(MissingSourceError, OSError):
                refresh_downward(volume, self._home / "volumes" / volume["name"], self._sources())
        if has_ended(manifest):
            self._abandon()
        elif went_back or self.reported.is_set():
            self._writer.repeat()  # etcd may have been restored to before the last report.
        if "deletionTimestamp" in metadata:
            self._deleting.set()
            self.stop(metadata.get("deletionGracePeriodSeconds", 0))
        if self._deadline:
            self._deadline.cancel()
        if (seconds := manifest["spec"].get("activeDeadlineSeconds")) and not self._stopping:
            self._deadline = asyncio.get_running_loop().call_at(
                self._began + seconds, self.stop, None, DEADLINE
            )

    def vanish(self) -> None:
        """The API server no longer has it."""
        self._abandon()
        self._deleting.set()
        self._gone.set()

    def stop(self, grace: float | None = None, failure: PodFailure | None = None) -> None:
        """SIGTERM now, sidecars last; SIGKILL after `grace` seconds, by default the pod's own."""
        if self._status.ended:
            return
        if failure and not self._stopping:
            self._status.failure = failure
        self._stopping = True
        if grace is None:
            grace = self._manifest["spec"].get("terminationGracePeriodSeconds", 30)
        kill_at = asyncio.get_running_loop().time() + grace
        for container in self.containers.values():
            if container in self._sidecars:
                container.halt(kill_at + (_SIDECAR_SECONDS if grace else 0))
            else:
                container.halt(kill_at)
                container.terminate()

    def _abandon(self) -> None:
        # The schedulers already count its room as free.
        self._writer.mute()
        self.node.release(self.uid)
        self.stop(0)

    async def _admit_and_run(self) -> None:
        # The folder is made before any process starts, so it shows what an earlier agent began.
        if self._home.exists() or "startTime" in self._manifest["status"]:
            self._status.failure = LOST
        elif self._stopping:
            return
        elif rejection := await self.node.admit(self._manifest):
            self._status.failure, self._status.rejected = PodFailure(*rejection), True
            await self._warn(*rejection)
        else:
            self._home.mkdir()
            for reason, message in warnings(self._manifest).items():
                await self._warn(reason, message)
            if self._has_commands():
                await self._run_containers()

    def _has_commands(self) -> bool:
        for container in self.containers.values():
            if not container.spec.get("command"):
                message = (
                    f"Container {container.name!r} has no command. The sandbox runs commands on "
                    "the host and ignores images, so it cannot use an entrypoint: set `command`."
                )
                container.fail_to_start(message)
                self._status.failure = PodFailure("NoCommand", message)
                return False
        return True

    async def _run_containers(self) -> None:
        policy = self._manifest["spec"].get("restartPolicy", "Always")
        async with asyncio.TaskGroup() as tasks:

            def run(container: Container, policy: str) -> asyncio.Task[None]:
                return tasks.create_task(container.run(policy, self._prepare, self._host.registry))

            sidecars = []
            for init in self._inits:
                if init in self._sidecars:
                    sidecars.append((init, run(init, "Always")))
                    await init.settled.wait()
                else:
                    await run(init, "Never" if policy == "Never" else "OnFailure")
                if self._stopping or (init not in self._sidecars and init.exit_code != 0):
                    break
            else:
                self._status.initialized = True
                await asyncio.wait([run(main, policy) for main in self._mains])
            if sidecars:
                self.stop()
            for sidecar, task in reversed(sidecars):
                sidecar.terminate()
                await task

    def _sources(self) -> Sources:
        return Sources(self._manifest, self._address, self.node.allocatable, self._host.api.get)

    async def _prepare(self, container: Json) -> Invocation:
        peers = await self._host.network.join(self._manifest)
        return await prepare(container, self._sources(), peers, self._home)

    async def _report_end(self) -> None:
        status = self._status
        status.ended = self._stopping = True
        if self._deadline:
            self._deadline.cancel()
        for container in self.containers.values():
            container.close(mark_unstarted=status.initialized and not status.rejected)
        self.node.release(self.uid)
        await self._writer.flush()

    async def _repeat_until_shown(self) -> None:
        """A restore of etcd can undo a report before the watch has shown it, and so unnoticed."""
        while not (has_ended(self._manifest) or self._deleting.is_set()):
            try:
                await asyncio.wait_for(self._deleting.wait(), _REPEAT_SECONDS)
            except TimeoutError:
                if not has_ended(self._manifest):
                    self._writer.repeat()

    async def _finish_deletion(self) -> None:
        while not self._gone.is_set():
            try:
                await self._host.api.delete(kinds.POD, *self.key, self.uid, grace=0)
                return
            except ApiError as refusal:
                log.warning("Deleting %s was refused: %s", self._path, refusal)
                await asyncio.sleep(5)

    async def _warn(self, reason: str, message: str) -> None:
        namespace, name = self.key
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name}
        event = {
            "metadata": {"generateName": f"{name[:50].rstrip('.-')}-"},
            "involvedObject": {**subject, "uid": self.uid},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "sandbox-agent", "host": self.node.name},
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
            "count": 1,
        }
        # A namespace that is being deleted takes no Events.
        with suppress(ApiError):
            await self._host.api.request("POST", kinds.EVENT.path(namespace), event)

    def _build(self, specs: list[Json] | None, reported: list[Json] | None) -> list[Container]:
        statuses = {status["name"]: status for status in reported or []}
        return [
            Container(spec, self._home, statuses.get(spec["name"], {}), self._writer.changed)
            for spec in specs or []
        ]
