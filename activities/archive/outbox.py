"""Entries that must leave their PodGroups while the database is down, kept in ConfigMaps."""

import base64
import logging
import uuid
import zlib
from collections.abc import Awaitable, Callable

from activities.archive.history import ArchiveEntry
from muster.values.base import Json
from scheduler.kube.client import KubeClient
from scheduler.kube.kinds import CONFIG_MAP

log = logging.getLogger(__name__)

_LABEL = "muster.sh/outbox"
_PART_BYTES = 900_000
_ENTRIES_AT_ONCE = 50


class Outbox:
    """A queue in Muster's namespace. An entry's first part is written last, and deleted first."""

    def __init__(self, kube: KubeClient, namespace: str) -> None:
        self._kube = kube
        self._namespace = namespace

    async def add(self, entry: ArchiveEntry) -> None:
        name = f"muster-outbox-{uuid.uuid4().hex}"
        text = base64.b64encode(zlib.compress(entry.model_dump_json().encode())).decode()
        parts = [text[start : start + _PART_BYTES] for start in range(0, len(text), _PART_BYTES)]
        for number, part in reversed(list(enumerate(parts))):
            labels = {_LABEL: "rest" if number else "first"}
            metadata = {"name": f"{name}-{number}", "namespace": self._namespace, "labels": labels}
            data = {"part": part, "parts": str(len(parts))}
            await self._kube.create(CONFIG_MAP, {"metadata": metadata, "data": data})

    async def drain(self, store: Callable[[list[ArchiveEntry]], Awaitable[None]]) -> None:
        params: dict[str, str | int] = {"labelSelector": f"{_LABEL}=first"}
        params["limit"] = _ENTRIES_AT_ONCE
        path = CONFIG_MAP.path(self._namespace)
        while firsts := (await self._kube.request("GET", path, params=params))["items"]:
            queued = [await self._parts(first) for first in firsts]
            await store([entry for parts in queued if (entry := _read(parts))])
            for metadata in (part["metadata"] for parts in queued for part in parts):
                await self._kube.delete(
                    CONFIG_MAP, self._namespace, metadata["name"], metadata["uid"]
                )

    async def _parts(self, first: Json) -> list[Json]:
        name, parts = first["metadata"]["name"].removesuffix("-0"), [first]
        for number in range(1, int(first["data"]["parts"])):
            params = {"fieldSelector": f"metadata.name={name}-{number}"}
            parts += (await self._kube.list(CONFIG_MAP, self._namespace, params))[0]
        return parts


def _read(parts: list[Json]) -> ArchiveEntry | None:
    try:
        text = "".join(part["data"]["part"] for part in parts)
        return ArchiveEntry.model_validate_json(zlib.decompress(base64.b64decode(text)))
    except (KeyError, ValueError, zlib.error):
        log.exception("dropped %s, which cannot be read", parts[0]["metadata"]["name"])
        return None
