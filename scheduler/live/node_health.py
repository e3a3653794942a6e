"""The ConfigMap in which the leader keeps what it knows of bad nodes, and every replica reads."""

import asyncio
import logging
import uuid
import zlib
from typing import TypeVar

from pydantic import Field

from muster.errors import JobNotFound, Unavailable
from muster.values.base import Json, Model
from scheduler.compression import pack, unpack
from scheduler.core.policy.exclusions import NodeExclusions
from scheduler.health.judge import JudgeState
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.watch import Watch
from scheduler.live.view import ClusterView

log = logging.getLogger(__name__)
M = TypeVar("M", bound=Model)

NODES_CONFIG_MAP = "muster-nodes"
_TRIES = 5
_PATIENCE_SECONDS, _PAUSE_SECONDS = 20.0, 0.1


class PutBackRequests(Model):
    """What operators have asked for. The leader empties it in the write that shows the result."""

    nodes: dict[str, str] = Field(default_factory=dict)
    """By the request's id."""


class NodeHealthStore:
    """Follows the ConfigMap, and tells this replica's view of its exclusions."""

    def __init__(self, kube: KubeClient, view: ClusterView, namespace: str) -> None:
        self._kube = kube
        self._view = view
        self._namespace = namespace
        selector = {"fieldSelector": f"metadata.name={NODES_CONFIG_MAP}"}
        self.watch = Watch(kube, kinds.CONFIG_MAP, self._on_change, selector, namespace=namespace)
        self.stored: Json | None = None
        self._leading = False

    def lead(self, leading: bool) -> None:
        """The leader's view is ahead of what is stored."""
        self._leading = leading
        self._follow()

    async def refresh(self) -> None:
        if found := await self._kube.get(kinds.CONFIG_MAP, self._namespace, NODES_CONFIG_MAP):
            self.watch.offer(found)

    def state(self) -> JudgeState:
        return self._read("state", JudgeState)

    def requests(self) -> PutBackRequests:
        return self._read("putBack", PutBackRequests)

    async def save(self, state: JudgeState, exclusions: NodeExclusions) -> None:
        """The caller has acted on every request in `stored`. Raises on a conflict."""
        await self._write({"state": pack(state), "exclusions": pack(exclusions), "putBack": "{}"})

    async def put_back(self, node: str) -> None:
        """From any replica. Returns once the leader has done it."""
        if f"/{node}" not in self._view.objects[kinds.NODE]:
            raise JobNotFound(f"there is no node named {node[:253]!r}")
        await self._ask_to_put_back(node)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while node in self.requests().nodes.values():
                    await asyncio.sleep(_PAUSE_SECONDS)
        except TimeoutError:
            raise Unavailable(f"node {node} will be put back once a replica leads") from None

    async def _ask_to_put_back(self, node: str) -> None:
        request = uuid.uuid4().hex
        for tries_left in reversed(range(_TRIES)):
            await self.refresh()
            others = {key: name for key, name in self.requests().nodes.items() if name != node}
            try:
                await self._write(
                    {"putBack": pack(PutBackRequests(nodes=others | {request: node}))}
                )
                return
            except ApiError as error:
                if error.code != 409 or not tries_left:
                    raise

    async def _write(self, data: dict[str, str]) -> None:
        name, namespace = NODES_CONFIG_MAP, self._namespace
        if self.stored:
            version = {"resourceVersion": self.stored["metadata"]["resourceVersion"]}
            change = {"metadata": version, "data": data}
            written = await self._kube.patch(kinds.CONFIG_MAP, namespace, name, change)
        else:
            new = {"metadata": {"name": name, "namespace": namespace}, "data": data}
            written = await self._kube.create(kinds.CONFIG_MAP, new)
        self.watch.offer(written)

    def _on_change(self, obj: Json, deleted: bool) -> None:
        self.stored = None if deleted else obj
        self._follow()

    def _follow(self) -> None:
        if not self._leading:
            self._view.set_exclusions(self._read("exclusions", NodeExclusions))

    def _read(self, key: str, model: type[M]) -> M:
        text = ((self.stored or {}).get("data") or {}).get(key, "{}")
        try:
            return model.model_validate_json(unpack(text))
        except (ValueError, zlib.error) as error:
            log.error("ignored the damaged %s of ConfigMap %s: %s", key, NODES_CONFIG_MAP, error)
            return model()
