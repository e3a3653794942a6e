"""Keeps callers from waiting, one after another, for an admission webhook that hangs."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from muster.values.base import Json
from scheduler.kube.errors import ApiError

_HANG_SECONDS = 0.9
"""Just under the shortest timeout that a webhook can have. A quick failure holds nobody up."""
_FORGET_SECONDS = 60.0


class Request(NamedTuple):
    """One call to the API server."""

    method: str
    path: str
    body: Json | None
    params: dict[str, str | int]
    media: str

    @property
    def namespace(self) -> str:
        """Empty for a cluster-wide object."""
        return self.path.partition("/namespaces/")[2].partition("/")[0]

    @property
    def circuit(self) -> tuple[str, ...]:
        """What a webhook's rules tell apart: operation, namespace, resource and subresource."""
        group, _, within = self.path.partition("/namespaces/")
        parts = within.split("/")
        return self.method, group, *parts[:2], *parts[3:]

    def as_dry_run(self) -> "Request":
        """The same write with no effect, and with no version that could end it before admission."""
        body = dict(self.body or {})
        if self.method == "DELETE":
            body["dryRun"] = ["All"]  # Options in a body replace those in the query.
        elif "metadata" in body:
            body["metadata"] = {k: v for k, v in body["metadata"].items() if k != "resourceVersion"}
        return self._replace(body=body, params=self.params | {"dryRun": "All"})


@dataclass
class _OpenCircuit:
    error: ApiError
    latest: Request
    asked_at: float


class CircuitBreaker:
    """Once a webhook has timed out, such writes fail at once until a dry run gets through."""

    def __init__(self, send: Callable[[Request], Awaitable[Json]]) -> None:
        self._send = send
        self._open: dict[tuple[str, ...], _OpenCircuit] = {}
        self._probes: set[asyncio.Task[None]] = set()

    async def write(self, request: Request) -> Json:
        began = time.monotonic()
        if self._open and (circuit := self._open.get(request.circuit)):
            circuit.latest, circuit.asked_at = request, began
            raise ApiError(circuit.error.code, str(circuit.error), circuit.error.reason)
        try:
            return await self._send(request)
        except ApiError as error:
            now = time.monotonic()
            hung = error.webhook_failed and now - began > _HANG_SECONDS
            if hung and request.circuit not in self._open:
                self._open[request.circuit] = _OpenCircuit(error, request, now)
                self._probes.add(probe := asyncio.create_task(self._probe(request.circuit)))
                probe.add_done_callback(self._probes.discard)
            raise

    def close(self) -> None:
        for probe in self._probes:
            probe.cancel()

    async def _probe(self, key: tuple[str, ...]) -> None:
        circuit = self._open[key]
        try:
            while time.monotonic() < circuit.asked_at + _FORGET_SECONDS:
                try:
                    await self._send(circuit.latest.as_dry_run())
                    return
                except ApiError as error:
                    if not error.webhook_failed:
                        return
                    circuit.error = error
                await asyncio.sleep(1)
        finally:
            del self._open[key]
