"""The archive's objects, in a folder or a bucket."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from activities.archive.health import WriteHealth
from muster.errors import MusterError

T = TypeVar("T")


class FileStore:
    """Objects by path. A job's logs are under `job_folder`."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("", "file", "s3", "gs", "az") or (
            parts.scheme == "file" and parts.netloc
        ):
            raise MusterError("MUSTER_STORE_URL: must be a folder, file:///, s3://, gs:// or az://")
        self._url = url
        self._folder = {"": Path(url), "file": Path(unquote(parts.path))}.get(parts.scheme)
        self.health = WriteHealth("store")

    async def put(self, path: str, data: bytes) -> None:
        await self._call(lambda store: obstore.put_async(store, path, data), writing=True)

    async def read(self, path: str, start: int, end: int) -> bytes | None:
        """None if there is no such object."""

        async def fetch(store: ObjectStore) -> bytes | None:
            try:
                return bytes(await obstore.get_range_async(store, path, start=start, end=end))
            except FileNotFoundError:
                return None

        return await self._call(fetch)

    async def delete(self, path: str) -> None:
        async def remove(store: ObjectStore) -> None:
            try:
                await obstore.delete_async(store, path)
            except FileNotFoundError:
                return

        await self._call(remove)

    async def delete_folder(self, folder: str) -> None:
        async def remove(store: ObjectStore) -> None:
            async for found in obstore.list(store, folder):
                await obstore.delete_async(store, [each["path"] for each in found])

        await self._call(remove)

    async def probe(self) -> None:
        await self.put("heartbeat", b"ok")

    @cached_property
    def _store(self) -> ObjectStore:
        if self._folder:
            for folder in (self._folder.parent, self._folder):  # Parents would not get the mode.
                folder.mkdir(0o700, parents=True, exist_ok=True)
            return LocalStore(self._folder.absolute(), automatic_cleanup=True)
        return from_url(
            self._url,
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
        )

    async def _call(self, call: Callable[[ObjectStore], Awaitable[T]], writing: bool = False) -> T:
        try:
            result = await call(self._store)
        except (BaseError, OSError, ValueError) as error:
            raise self.health.failed(error, writing=writing) from error
        if writing:
            self.health.succeeded()
        return result


def job_folder(job: str) -> str:
    return f"jobs/{job}"
