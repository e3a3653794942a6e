"""A pod's status: derived from its containers, and written to the API server."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.sandbox.agent.api import AgentClient
from orchestrator.sandbox.agent.node import NODE_ADDRESS
from orchestrator.sandbox.agent.objects import Json, is_sidecar, timestamp
from orchestrator.sandbox.agent.runtime.container import Container
from scheduler.kube.errors import ApiError

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.1
_STRATEGIC_MERGE = "application/strategic-merge-patch+json"


@dataclass(frozen=True)
class PodFailure:
    """Why the node ended a pod, whatever its containers' exit codes."""

    reason: str
    message: str
    disruption: bool = False


class PodStatus:
    """Builds the `status` of one pod, as a kubelet would."""

    def __init__(
        self, pod: Json, address: str, inits: list[Container], mains: list[Container]
    ) -> None:
        self.failure: PodFailure | None = None
        self.rejected = False
        self.ended = False
        self.initialized = not inits or any(container.has_run for container in mains)
        self._address = address
        self._inits = inits
        self._mains = mains
        self._start_time = pod["status"].get("startTime") or timestamp()
        self._transitions: dict[str, tuple[bool, str]] = {}

    def render(self) -> Json:
        phase = self._phase()
        status: Json = {"phase": phase, "startTime": self._start_time}
        if self.failure:
            status |= {"reason": self.failure.reason, "message": self.failure.message}
        if self.rejected:
            return status
        mains = [container.status(container.running) for container in self._mains]
        inits = [
            container.status(
                container.running if is_sidecar(container.spec) else container.exit_code == 0
            )
            for container in self._inits
        ]
        for entry in inits + mains if not self.initialized else []:
            if entry["state"].get("waiting", {}).get("reason") == "ContainerCreating":
                entry["state"] = {"waiting": {"reason": "PodInitializing"}}
        ready = all(entry["ready"] for entry in inits + mains)
        return status | {
            "hostIP": NODE_ADDRESS,
            "hostIPs": [{"ip": NODE_ADDRESS}],
            "podIP": self._address,
            "podIPs": [{"ip": self._address}],
            "conditions": self._conditions(phase, ready),
            "initContainerStatuses": inits,
            "containerStatuses": mains,
        }

    def _phase(self) -> str:
        if self.ended:
            succeeded = not self.failure and all(main.exit_code == 0 for main in self._mains)
            return "Succeeded" if succeeded else "Failed"
        return "Running" if all(main.has_run for main in self._mains) else "Pending"

    def _conditions(self, phase: str, ready: bool) -> list[Json]:
        unready = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(
            phase, "ContainersNotReady"
        )
        conditions = [
            self._condition("PodReadyToStartContainers", not self.ended, None),
            self._condition("Initialized", self.initialized, "ContainersNotInitialized"),
            self._condition("ContainersReady", ready, unready),
            self._condition("Ready", ready, unready),
            # Without a time, so that the merge keeps the time of the binding.
            {"type": "PodScheduled", "status": "True"},
        ]
        if self.failure and self.failure.disruption:
            cause = {"reason": "TerminationByKubelet", "message": self.failure.message}
            conditions.append(self._condition("DisruptionTarget", True, None) | cause)
        return conditions

    def _condition(self, kind: str, holds: bool, otherwise: str | None) -> Json:
        if kind not in self._transitions or self._transitions[kind][0] != holds:
            self._transitions[kind] = holds, timestamp()
        return {
            "type": kind,
            "status": str(holds),
            "reason": None if holds else otherwise,
            "lastTransitionTime": self._transitions[kind][1],
        }


class StatusWriter:
    """Writes the latest status. Changes that come close together share one write."""

    def __init__(self, api: AgentClient, path: str, uid: str, render: Callable[[], Json]) -> None:
        self._api = api
        self._path = f"{path}/status"
        self._uid = uid
        self._render = render
        self._stale = False
        self._muted = False
        self._urgent = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def changed(self) -> None:
        self._stale = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write())

    def mute(self) -> None:
        """The pod is gone, or someone else has written its final status."""
        self._muted = True

    def repeat(self) -> None:
        """Write the status again, since the API server has an older one."""
        self._muted = False
        self.changed()

    async def flush(self) -> None:
        self._urgent.set()
        self.changed()
        if self._task:
            await self._task

    async def _write(self) -> None:
        while self._stale:
            with suppress(TimeoutError):
                async with asyncio.timeout(_GATHER_SECONDS):
                    await self._urgent.wait()
            if self._muted:
                return
            self._stale = False
            # The UID keeps this off a new pod of the same name.
            change = {"metadata": {"uid": self._uid}, "status": self._render()}
            try:
                await self._api.request("PATCH", self._path, change, media=_STRATEGIC_MERGE)
            except ApiError as refusal:
                if refusal.code != 404:
                    log.warning("%s was refused: %s", self._path, refusal)
