"""Runs the operations over HTTP, once blocking and once on an event loop."""

import asyncio
import ssl
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from muster.client import advice, files, history, operations, pipelines
from muster.client.connection import Connection
from muster.client.logs import LogStream, stream_logs
from muster.client.operations import HttpRequest, Scope, Steps
from muster.errors import MusterError

P = ParamSpec("P")
T = TypeVar("T")


class _Base:
    def __init__(
        self,
        server: str | None = None,
        token: str | None = None,
        *,
        namespace: str = "default",
        timeout: float = 60,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        """`server` and `token` default to MUSTER_SERVER and MUSTER_TOKEN, then to the sandbox."""
        self.namespace = namespace
        self._timeout = timeout
        self._connection = Connection.find(server, token)
        self._open(self._connection.options(verify))

    @property
    def server(self) -> str:
        return str(self._connection.server)

    def _open(self, options: dict[str, Any]) -> None:
        raise NotImplementedError

    def _arguments(self, request: HttpRequest) -> dict[str, Any]:
        media_type = {} if request.body is None else {"Content-Type": request.media_type}
        return {
            "method": request.method,
            "url": request.path,
            "params": {key: value for key, value in request.params.items() if value is not None},
            "content": request.body,
            "headers": {**request.headers, **media_type},
            "timeout": httpx.Timeout(self._timeout, read=self._timeout + request.extra_seconds),
        }

    def _content(self, response: httpx.Response) -> bytes:
        if not response.is_success:
            raise self._connection.error(response)
        # A response and its stream refer to each other, which would keep both bodies in memory
        # until the collector next runs.
        response.stream = httpx.ByteStream(b"")
        return response.content


def _resume(steps: Steps[Any], reply: bytes | MusterError) -> HttpRequest:
    return steps.throw(reply) if isinstance(reply, MusterError) else steps.send(reply)


def _blocking(
    operation: Callable[Concatenate[Scope, P], Steps[T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(operation)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = operation(client, *args, **kwargs)
        try:
            request = next(steps)
            while True:
                request = _resume(steps, client._send(request))
        except StopIteration as end:
            result: T = end.value
            return result

    return method


def _awaitable(
    operation: Callable[Concatenate[Scope, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = operation(client, *args, **kwargs)
        try:
            request = next(steps)
            while True:
                request = _resume(steps, await client._send(request))
        except StopIteration as end:
            result: T = end.value
            return result

    return method


def _blocking_stream(
    build: Callable[Concatenate[Scope, P], LogStream],
) -> Callable[Concatenate["Client", P], Iterator[str]]:
    @wraps(build)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[str]:
        stream = build(client, *args, **kwargs)
        while not stream.ended:
            time.sleep((request := stream.request()).delay)
            arguments = client._arguments(request)
            try:
                with client._connection.failures(), client._http.stream(**arguments) as response:
                    if not response.is_success:
                        response.read()
                        raise client._connection.error(response)
                    yield from filter(None, map(stream.take, response.iter_lines()))
                stream.closed()
            except MusterError as error:
                stream.broke(error)

    return method


def _awaitable_stream(
    build: Callable[Concatenate[Scope, P], LogStream],
) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[str]]:
    @wraps(build)
    async def method(
        client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncIterator[str]:
        stream = build(client, *args, **kwargs)
        while not stream.ended:
            await asyncio.sleep((request := stream.request()).delay)
            try:
                with client._connection.failures():
                    async with client._http.stream(**client._arguments(request)) as response:
                        if not response.is_success:
                            await response.aread()
                            raise client._connection.error(response)
                        async for line in response.aiter_lines():
                            if text := stream.take(line):
                                yield text
                stream.closed()
            except MusterError as error:
                stream.broke(error)

    return method


def _blocking_transfer(
    transfer: Callable[Concatenate[Scope, files.Send, P], T],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(transfer)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return transfer(client, client._send, *args, **kwargs)

    return method


def _awaitable_transfer(
    transfer: Callable[Concatenate[Scope, files.Send, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    """Files are read and written on a thread, which sends its requests through the loop."""

    @wraps(transfer)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        loop, abandoned = asyncio.get_running_loop(), threading.Event()

        def send(request: HttpRequest) -> bytes | MusterError:
            if abandoned.is_set():
                return MusterError("the transfer was cancelled")
            return asyncio.run_coroutine_threadsafe(client._send(request), loop).result()

        try:
            return await asyncio.to_thread(transfer, client, send, *args, **kwargs)
        finally:
            abandoned.set()

    return method


class Client(_Base):
    """Muster's HTTP API. Every failure is raised as a MusterError."""

    submit = _blocking(operations.submit)
    submit_all = _blocking(operations.submit_all)
    jobs = _blocking(operations.jobs)
    status = _blocking(operations.status)
    spec = _blocking(operations.spec)
    wait = _blocking(operations.wait)
    logs = _blocking(operations.logs)
    stream_logs = _blocking_stream(stream_logs)
    upload = _blocking_transfer(files.upload)
    download = _blocking_transfer(files.download)
    take_job_numbers = _blocking(operations.take_job_numbers)
    cancel = _blocking(operations.cancel)
    delete = _blocking(operations.delete)
    hold = _blocking(operations.hold)
    release = _blocking(operations.release)
    requeue = _blocking(operations.requeue)
    checkpoint = _blocking(operations.checkpoint)
    modify = _blocking(operations.modify)
    queues = _blocking(operations.queues)
    nodes = _blocking(operations.nodes)
    put_back = _blocking(operations.put_back)
    dry_run = _blocking(advice.dry_run)
    why = _blocking(advice.why)
    snapshot = _blocking(advice.snapshot)
    pods = _blocking(history.pods)
    usage = _blocking(history.usage)
    history = _blocking(history.history)
    schedules = _blocking(pipelines.schedules)
    schedule = _blocking(pipelines.schedule)
    pause_schedule = _blocking(pipelines.pause_schedule)
    resume_schedule = _blocking(pipelines.resume_schedule)
    backfill = _blocking(pipelines.backfill)
    delete_schedule = _blocking(pipelines.delete_schedule)
    flows = _blocking(pipelines.flows)
    flow = _blocking(pipelines.flow)
    wait_for_flow = _blocking(pipelines.wait_for_flow)
    cancel_flow = _blocking(pipelines.cancel_flow)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _open(self, options: dict[str, Any]) -> None:
        self._http = httpx.Client(**options)

    def _send(self, request: HttpRequest) -> bytes | MusterError:
        time.sleep(request.delay)
        try:
            with self._connection.failures():
                return self._content(self._http.request(**self._arguments(request)))
        except MusterError as error:
            return error


class AsyncClient(_Base):
    """`Client` for asyncio."""

    submit = _awaitable(operations.submit)
    submit_all = _awaitable(operations.submit_all)
    jobs = _awaitable(operations.jobs)
    status = _awaitable(operations.status)
    spec = _awaitable(operations.spec)
    wait = _awaitable(operations.wait)
    logs = _awaitable(operations.logs)
    stream_logs = _awaitable_stream(stream_logs)
    upload = _awaitable_transfer(files.upload)
    download = _awaitable_transfer(files.download)
    take_job_numbers = _awaitable(operations.take_job_numbers)
    cancel = _awaitable(operations.cancel)
    delete = _awaitable(operations.delete)
    hold = _awaitable(operations.hold)
    release = _awaitable(operations.release)
    requeue = _awaitable(operations.requeue)
    checkpoint = _awaitable(operations.checkpoint)
    modify = _awaitable(operations.modify)
    queues = _awaitable(operations.queues)
    nodes = _awaitable(operations.nodes)
    put_back = _awaitable(operations.put_back)
    dry_run = _awaitable(advice.dry_run)
    why = _awaitable(advice.why)
    snapshot = _awaitable(advice.snapshot)
    pods = _awaitable(history.pods)
    usage = _awaitable(history.usage)
    history = _awaitable(history.history)
    schedules = _awaitable(pipelines.schedules)
    schedule = _awaitable(pipelines.schedule)
    pause_schedule = _awaitable(pipelines.pause_schedule)
    resume_schedule = _awaitable(pipelines.resume_schedule)
    backfill = _awaitable(pipelines.backfill)
    delete_schedule = _awaitable(pipelines.delete_schedule)
    flows = _awaitable(pipelines.flows)
    flow = _awaitable(pipelines.flow)
    wait_for_flow = _awaitable(pipelines.wait_for_flow)
    cancel_flow = _awaitable(pipelines.cancel_flow)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    def _open(self, options: dict[str, Any]) -> None:
        # No cap on connections: each job that is waited for keeps one.
        self._http = httpx.AsyncClient(**options, limits=httpx.Limits(max_connections=None))

    async def _send(self, request: HttpRequest) -> bytes | MusterError:
        await asyncio.sleep(request.delay)
        try:
            with self._connection.failures():
                return self._content(await self._http.request(**self._arguments(request)))
        except MusterError as error:
            return error
