"""The agent's client of the API server: calls that outlast outages, and watches that resume."""

import asyncio
import logging
import ssl
from collections.abc import Callable, Iterator, Mapping

import aiohttp
import orjson

from orchestrator.sandbox.agent.objects import Json

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"

_CALLS_IN_FLIGHT = 32
_WATCH_SECONDS = 300
_OUTAGES = (aiohttp.ClientError, OSError, TimeoutError)

log = logging.getLogger(__name__)


class RefusedError(Exception):
    """The API server answered, and asking again will not change the answer."""

    def __init__(self, status: int, body: bytes) -> None:
        try:
            message = orjson.loads(body)["message"]
        except (ValueError, KeyError):
            message = body.decode(errors="replace")
        super().__init__(message)
        self.status = status


class Api:
    """The node agent's connection to the API server."""

    def __init__(self, url: str, token: str, tls: ssl.SSLContext) -> None:
        self._session = aiohttp.ClientSession(
            url,
            headers={"Authorization": f"Bearer {token}", "User-Agent": "muster-sandbox-agent"},
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            timeout=aiohttp.ClientTimeout(total=90),
        )
        self._slots = asyncio.Semaphore(_CALLS_IN_FLIGHT)

    async def close(self) -> None:
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        content_type: str = "application/json",
        params: Mapping[str, str] | None = None,
    ) -> Json:
        """Tries until the API server accepts or refuses."""
        data = None if body is None else orjson.dumps(body)
        headers = {"Content-Type": content_type}
        pauses = _pauses()
        while True:
            try:
                async with (
                    self._slots,
                    self._session.request(
                        method, path, data=data, headers=headers, params=params
                    ) as response,
                ):
                    answer = await response.read()
                if response.ok:
                    return dict(orjson.loads(answer))
                if response.status < 500 and response.status != 429:
                    raise RefusedError(response.status, answer)
                log.info("%s %s: %s %s", method, path, response.status, answer[:300])
            except _OUTAGES as error:
                log.debug("%s %s: %r", method, path, error)
            await asyncio.sleep(next(pauses))

    async def get(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except RefusedError as refusal:
            if refusal.status != 404:
                raise
            return None

    async def items(self, path: str, **params: str) -> list[Json]:
        return list((await self.call("GET", path, params=params))["items"])

    async def apply(self, path: str, body: Json) -> Json:
        params = {"fieldManager": "muster-sandbox-agent", "force": "true"}
        return await self.call("PATCH", path, body, content_type=APPLY, params=params)

    async def follow(
        self,
        path: str,
        selector: Mapping[str, str],
        on_list: Callable[[list[Json]], None],
        on_event: Callable[[str, Json], None],
    ) -> None:
        """Lists, then watches for ever. Lists again whenever events may have been missed."""
        while True:
            listed = await self.call("GET", path, params=selector)
            on_list(listed["items"])
            version: str | None = listed["metadata"]["resourceVersion"]
            while version is not None:
                version = await self._watch(path, selector, version, on_event)
                await asyncio.sleep(0.05 if version else 0.5)

    async def _watch(
        self,
        path: str,
        selector: Mapping[str, str],
        version: str,
        on_event: Callable[[str, Json], None],
    ) -> str | None:
        """Returns the version to resume from, or None if a new list is needed."""
        params = {
            **selector,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        timeout = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 60)
        try:
            async with self._session.get(path, params=params, timeout=timeout) as response:
                if not response.ok:
                    return None
                unfinished = b""
                async for chunk in response.content.iter_any():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for event in map(orjson.loads, lines):
                        if event["type"] == "ERROR":
                            return None
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            on_event(event["type"], event["object"])
        except _OUTAGES as error:
            log.info("The watch of %s broke: %r", selector, error)
            return None
        return version


def _pauses() -> Iterator[float]:
    yield from (0.1, 0.2, 0.5)
    while True:
        yield 1
