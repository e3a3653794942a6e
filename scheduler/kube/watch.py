"""Keeps a caller up to date with one kind, through disconnects and 410 Gone."""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import orjson

from muster.values.base import Json
from scheduler.kube.client import KubeClient, Params, key_of, version_of
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import Kind

log = logging.getLogger(__name__)

Handler = Callable[[Json, bool], None]
"""Takes an object and whether it was deleted. A deleted one may hold only its identity."""
Transform = Callable[[Json], Json | None]
"""Cuts an object down as soon as it is read. None if the handler has all that it needs of it."""

_WATCH_SECONDS = 120
# Not every server sends bookmarks, but each ends a watch on time: longer silence is a dead link.
_SILENCE = _WATCH_SECONDS + 15
_ABSENT_KIND_PAUSE = 5.0


class Watch:
    """Lists one kind of object, then follows its changes and passes each one on."""

    def __init__(
        self,
        kube: KubeClient,
        kind: Kind,
        handler: Handler,
        selector: Params | None = None,
        transform: Transform = lambda obj: obj,
        namespace: str | None = None,
    ) -> None:
        self._transform = transform
        self.kind = kind
        self._namespace = namespace
        self._selector = selector or {}
        self._kube = kube
        self._handler = handler
        self._known: dict[str, tuple[int, str]] = {}
        self._advanced = asyncio.Event()
        self.version = 0
        """Everything up to this version has been handled."""
        self.newest = 0
        """The version of the latest change to an object. Every replica's watch will reach it."""
        self.listed = asyncio.Event()
        self.connected = False
        self.by_page = False
        """Handle the first list while it arrives, for a caller that waits for `listed`."""
        self.required = False
        """The first list waits for the kind's CRD. Otherwise a missing one means no objects."""

    async def run(self) -> None:
        pause, stale = 0.1, True
        while True:
            try:
                if stale:
                    await self.relist()
                    stale = False
                await self._follow()
                pause = 0.1
            except ApiError as error:
                # The server may come back with a restored etcd. It would then take a watch from
                # a version that it has yet to reach, and silently skip the changes up to that.
                stale = stale or error.code != 429
                awaited = self.required and not self.listed.is_set()
                if error.code == 404 and self.kind.custom and not (self._known or awaited):
                    self.connected = True
                    self.listed.set()
                    pause = _ABSENT_KIND_PAUSE
                elif error.code == 410:
                    self.connected = False
                else:
                    if self.connected or not self.listed.is_set():
                        log.warning("cannot watch %s: %s", self.kind.plural, error)
                    self.connected = False
                    pause = min(pause * 2, 3.0)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def relist(self) -> None:
        """Catch up with everything written before this call."""
        before, known_before = self.version, dict(self._known)
        present = dict.fromkeys(self._known, 0)  # It shares their keys, which may be 150,000.
        changed, version = deque[Json](), 0
        first = self.by_page and not (self.listed.is_set() or self._known)
        async for page, version in self._kube.pages(self.kind, self._namespace, self._selector):  # noqa: B007
            for item in page:
                key = key_of(item)
                present[key] = version_of(item)
                known = self._known.get(key) == (present[key], item["metadata"]["uid"])
                if not known and (news := self._trimmed(item)):
                    changed.append(news)
            while first and changed:
                self._accept(changed.popleft(), deleted=False)
        if before <= version < self.version:
            return  # The watch overtook this list.
        for key in list(self._known):
            seen, uid = self._known[key]
            if seen > version and known_before.get(key) != (seen, uid):
                continue  # A reply brought it while the list was under way.
            if not present.get(key):
                self._forget(key)
            elif seen > present[key]:
                self._known[key] = 0, uid  # etcd was restored, and the older version is the truth.
        if self.newest > version:
            self.newest = 0
        self.newest = max(self.newest, max(present.values(), default=0))
        del present, known_before
        while changed:
            self._accept(changed.popleft(), deleted=False)
        self._advance(version)
        self.listed.set()

    def offer(self, obj: Json) -> None:
        """Take a reply to a request, ahead of its event."""
        if version_of(obj) > self.version and (news := self._trimmed(obj)):
            self._accept(news, deleted=False)

    async def reach(self, version: int, timeout: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.version < version:
                    await self._advanced.wait()
        return self.version >= version

    async def _follow(self) -> None:
        params: dict[str, str | int] = {
            **self._selector,
            "watch": "true",
            "resourceVersion": self.version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
        }
        partial = b""
        async for chunk in self._kube.stream(
            self.kind.path(self._namespace), params, _SILENCE, self._opened
        ):
            *lines, partial = (partial + chunk).split(b"\n")
            for line in filter(None, lines):
                self._on_event(orjson.loads(line))

    def _opened(self) -> None:
        self.connected = True

    def _on_event(self, event: Json) -> None:
        obj = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(obj.get("code", 500), obj.get("message", "the watch failed"))
        version = version_of(obj)
        if version <= self.version:
            return
        if event["type"] != "BOOKMARK":
            deleted = event["type"] == "DELETED"
            if news := self._trimmed(obj, deleted):
                self._accept(news, deleted)
            self.newest = version
        self._advance(version)

    def _trimmed(self, obj: Json, deleted: bool = False) -> Json | None:
        obj["metadata"].pop("managedFields", None)
        try:
            return obj if deleted else self._transform(obj)
        except Exception:  # One odd object must not end the watch.
            log.exception("kept all of %s %s", self.kind.name, key_of(obj))
            return obj

    def _accept(self, obj: Json, deleted: bool) -> None:
        key, version, uid = key_of(obj), version_of(obj), obj["metadata"]["uid"]
        if known := self._known.get(key):
            if known[0] > version or (known[0] == version and not deleted):
                return
            if known[1] != uid:
                self._forget(key)
        if deleted:
            self._known.pop(key, None)
        else:
            self._known[key] = version, uid
        self._handle(obj, deleted)

    def _forget(self, key: str) -> None:
        namespace, name = key.split("/")
        metadata = {"name": name, "uid": self._known.pop(key)[1]}
        if namespace:
            metadata["namespace"] = namespace
        stub = {"apiVersion": self.kind.api_version, "kind": self.kind.name, "metadata": metadata}
        self._handle(stub, True)

    def _handle(self, obj: Json, deleted: bool) -> None:
        try:
            self._handler(obj, deleted)
        except Exception:
            log.exception("skipped %s %s", self.kind.name, key_of(obj))

    def _advance(self, version: int) -> None:
        self.version = version
        self._advanced.set()
        self._advanced.clear()
