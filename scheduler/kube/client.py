"""A small asyncio Kubernetes client on plain dicts.

The `kubernetes` package supplies credentials. Requests go through aiohttp directly, which costs
half the CPU of the generated client and a tenth for each watch event.
"""

import asyncio
import itertools
import os
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import orjson
from yarl import URL

from muster.errors import MusterError
from muster.values.base import Json
from scheduler.concurrency import Bulkhead
from scheduler.kube.breaker import CircuitBreaker, Request
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import POD, Kind

Params = Mapping[str, str | int]
UNCHECKED: Params = {"fieldValidation": "Ignore"}
"""Saves the API server a second parse, whose only outcome would be a warning that nobody reads."""
MERGE_PATCH = "application/merge-patch+json"
_REQUEST = aiohttp.ClientTimeout(sock_connect=5, sock_read=40)
"""The API server gives up on a write after 34 s, and only its answer says that it did not land."""
_IN_FLIGHT = 96
"""Of reads, and as many again of writes."""
_TRIES_WHEN_THROTTLED, _LONGEST_PAUSE = 10, 30.0
_CREDENTIAL_LIFE = 60.0
_TIME_TO_SEND = 0.001
PAGE = 500
"""A page takes five times its size in memory while it is parsed."""
_LEAST_PAGE, _LEAN_PAGES = 25, 300


def version_of(obj: Json) -> int:
    """Resource versions rise within one kind, which is the only way Muster compares them."""
    return int(obj["metadata"].get("resourceVersion") or 0)


def key_of(obj: Json) -> str:
    metadata = obj["metadata"]
    return f"{metadata.get('namespace', '')}/{metadata['name']}"


class KubeClient:
    """A connection to the Kubernetes API server. A request that fails raises `ApiError`."""

    def __init__(self, configuration: Any, loader: Any) -> None:
        self._configuration = configuration
        self._loader = loader
        self._loaded_at = time.monotonic()
        self.host: str = configuration.host.rstrip("/")
        context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        # Many clusters' certificates predate the checks that Python 3.13 turned on.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if configuration.cert_file:
            context.load_cert_chain(configuration.cert_file, configuration.key_file)
        if not configuration.verify_ssl:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        # Followed logs, and writes that wait for a webhook, must not use up the pool for reads.
        self._reads, self._unpooled = (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=context, limit=limit),
                # Inside a cluster, compressing a list costs both ends more than sending it does.
                headers={"User-Agent": "muster", "Accept-Encoding": "identity"},
                cookie_jar=aiohttp.DummyCookieJar(),
            )
            for limit in (_IN_FLIGHT, 0)
        )
        self.writes = Bulkhead(_IN_FLIGHT)
        self._breaker = CircuitBreaker(self._write)

    @classmethod
    async def connect(cls, kubeconfig: str | None = None) -> "KubeClient":
        """Use `kubeconfig`, else the pod's service account, else the user's default file."""
        from kubernetes.aio import client, config  # Slow to import.

        configuration, loader = client.Configuration(), None
        try:
            if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(client_configuration=configuration)
            else:
                loader = await config.load_kube_config(
                    kubeconfig, client_configuration=configuration, persist_config=False
                )
        except (config.ConfigException, OSError) as error:
            raise MusterError(
                f"cannot load Kubernetes credentials from {kubeconfig or 'the default places'}: "
                f"{str(error).rstrip('.')}. Set KUBECONFIG, or run `muster dev` for a sandbox."
            ) from error
        return cls(configuration, loader)

    async def close(self) -> None:
        self._breaker.close()
        await asyncio.gather(self._reads.close(), self._unpooled.close())

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Json | None:
        try:
            return await self.request("GET", kind.path(namespace, name))
        except ApiError as error:
            if error.object_missing:
                return None
            raise

    async def list(
        self, kind: Kind, namespace: str | None = None, params: Params | None = None
    ) -> tuple[list[Json], int]:
        """Return every item, and the version at which they were read."""
        items: list[Json] = []
        async for page, version in self.pages(kind, namespace, params):  # noqa: B007
            items += page
        return items, version

    async def pages(
        self, kind: Kind, namespace: str | None = None, params: Params | None = None
    ) -> AsyncIterator[tuple[Sequence[Json], int]]:
        """The same a page at a time. There is at least one, and all have the same version."""
        path, params = kind.path(namespace), params or {}
        # A watch keeps little of most pods, so a page must be a small part of all to cost little.
        lean = kind is POD and not (namespace or params)
        limit = _LEAST_PAGE if lean else PAGE
        first = {"limit": limit, **params}
        page, ahead = await self.request("GET", path, params=first), None
        try:
            while True:
                if token := page["metadata"].get("continue"):
                    # The API server prepares the next page while the caller deals with this one.
                    left = page["metadata"].get("remainingItemCount", 0)
                    limit = min(max(limit, left // _LEAN_PAGES), PAGE)
                    rest = {"limit": limit, **params, "continue": token}
                    ahead = asyncio.create_task(self.request("GET", path, params=rest))
                    await asyncio.sleep(_TIME_TO_SEND)
                items = page["items"] or []
                for item in items:
                    item["apiVersion"], item["kind"] = kind.api_version, kind.name
                yield items, version_of(page)
                if not (token and ahead):
                    return
                items.clear()  # Or two pages would be in memory at once.
                page = await ahead
        finally:
            if ahead:
                ahead.cancel()

    async def create(self, kind: Kind, obj: Json, params: Params | None = None) -> Json:
        body = {"apiVersion": kind.api_version, "kind": kind.name, **obj}
        path = kind.path(obj["metadata"].get("namespace"))
        created = await self.request("POST", path, body, params or UNCHECKED)
        created.get("metadata", {}).pop("managedFields", None)  # Half of a pod's memory.
        return created

    async def patch(
        self, kind: Kind, namespace: str | None, name: str, change: Json, sub: str = ""
    ) -> Json:
        """Merge `change` in. With `metadata.resourceVersion` it is a compare-and-swap."""
        path = kind.path(namespace, name, sub)
        return await self.request("PATCH", path, change, UNCHECKED, MERGE_PATCH)

    async def delete(
        self, kind: Kind, namespace: str | None, name: str, uid: str, grace: int | None = None
    ) -> Json | None:
        """Delete exactly that object. Returns None if it had gone already."""
        options: Json = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        if grace is not None:
            options["gracePeriodSeconds"] = grace
        try:
            return await self.request("DELETE", kind.path(namespace, name), options)
        except ApiError as error:
            if error.object_missing or error.object_replaced:
                return None
            raise

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        params: Params | None = None,
        media: str = "application/json",
    ) -> Json:
        request = Request(method, path, body, dict(params or {}), media)
        if method == "GET":
            return await self._send(self._reads, request)
        return await self._breaker.write(request)

    async def dry_run(
        self, method: str, path: str, body: Json | None = None, media: str = "application/json"
    ) -> Json:
        """Put a write through admission, and store nothing."""
        return await self._breaker.write(Request(method, path, body, {}, media).as_dry_run())

    async def stream(
        self,
        path: str,
        params: Params,
        idle_timeout: float | None = None,
        on_open: Callable[[], None] = lambda: None,
    ) -> AsyncIterator[bytes]:
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=idle_timeout)
        request = Request("GET", path, None, dict(params), "")
        async with self._open(self._unpooled, request, timeout) as reply:
            on_open()
            async for chunk in reply.content.iter_any():
                yield chunk

    async def _write(self, request: Request) -> Json:
        async with self.writes.place(request.namespace):
            return await self._send(self._unpooled, request)

    async def _send(self, session: aiohttp.ClientSession, request: Request) -> Json:
        async with self._open(session, request, _REQUEST) as reply:
            result: Json = orjson.loads(await reply.read())
            return result

    @asynccontextmanager
    async def _open(
        self, session: aiohttp.ClientSession, request: Request, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A request that was throttled has had no effect, so it is sent again."""
        try:
            for tries in itertools.count(1):
                headers = await self._authorization()
                if request.body is not None:
                    headers["Content-Type"] = request.media
                async with session.request(
                    request.method,
                    URL(self.host + request.path, encoded=True),
                    data=None if request.body is None else orjson.dumps(request.body),
                    params=request.params,
                    headers=headers,
                    timeout=timeout,
                    proxy=self._configuration.proxy,
                    server_hostname=self._configuration.tls_server_name,
                ) as reply:
                    if reply.status < 300:
                        yield reply
                        return
                    answer = await reply.read()
                if reply.status != 429 or tries == _TRIES_WHEN_THROTTLED:
                    raise _error(reply.status, answer)
                await asyncio.sleep(_pause(reply.headers.get("Retry-After", ""), tries))
        except (aiohttp.ClientError, OSError, orjson.JSONDecodeError) as error:
            cause = str(error) or type(error).__name__
            raise ApiError(0, f"Kubernetes did not answer: {cause}") from error

    async def _authorization(self) -> dict[str, str]:
        if self._loader and time.monotonic() - self._loaded_at > _CREDENTIAL_LIFE:
            self._loaded_at = time.monotonic()
            await self._loader.load_and_set(self._configuration)  # Exec plugins' tokens expire.
        token = await self._configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token} if token else {}


def _pause(retry_after: str, tries: int) -> float:
    """With some jitter, so that requests that were throttled together do not return together."""
    seconds = float(retry_after) if retry_after.isdecimal() else min(0.05 * 2.0**tries, 1)
    return min(seconds, _LONGEST_PAUSE) * random.uniform(1, 1.25)


def _error(code: int, body: bytes) -> ApiError:
    try:
        status = orjson.loads(body)
        return ApiError(code, status["message"], status.get("reason", ""))
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return ApiError(code, f"HTTP {code}: {body[:200].decode(errors='replace').strip()}")
