"""Runs one replica with its HTTP API until a signal stops it."""

import asyncio
import gc
import logging
import signal
import socket
import ssl
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

import uvicorn

from orchestrator.api.app import create_app
from orchestrator.api.starting import StartingApp
from orchestrator.service import running
from orchestrator.settings import Settings
from orchestrator.watching import Watched

_DRAIN_SECONDS = 3
"""Ordinary requests end well within this. Waits and followed logs are cut, and clients retry."""
_LONGEST_WITHOUT_GC_SECONDS = 30
"""A start that waits out an outage makes garbage with each try."""

logger = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again when it has stopped, before the service has."""
        yield


async def serve(
    settings: Settings, watched: Watched, listener: socket.socket, tls: ssl.SSLContext | None
) -> None:
    gc.set_threshold(500_000)
    asyncio.get_running_loop().call_later(_LONGEST_WITHOUT_GC_SECONDS, gc.enable)
    replica = asyncio.create_task(_replica(settings, watched, listener, tls))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, replica.cancel)
    await asyncio.wait([replica])
    if not replica.cancelled():
        replica.result()


async def _replica(
    settings: Settings, watched: Watched, listener: socket.socket, tls: ssl.SSLContext | None
) -> None:
    starting = StartingApp()
    server = _server(starting, settings, tls)
    http = asyncio.create_task(server.serve([listener]))
    logger.info("Listening on %s port %s", *listener.getsockname()[:2])

    async def drain() -> None:
        server.should_exit = True
        await http

    async with AsyncExitStack() as stack:
        stack.push_async_callback(drain)
        service = await stack.enter_async_context(running(settings, watched, starting.problems))
        stack.push_async_callback(drain)  # Requests end before the service that answers them.
        starting.app = create_app(service)
        _tune_gc()
        parts = asyncio.create_task(service.wait())
        stack.callback(parts.cancel)
        await asyncio.wait([http, parts], return_when=asyncio.FIRST_COMPLETED)
        if parts.done():
            parts.result()


def _server(app: StartingApp, settings: Settings, tls: ssl.SSLContext | None) -> _Server:
    config = uvicorn.Config(
        app,
        lifespan="off",
        # httptools, if installed, has no limit on headers and drops the body after an h2c offer.
        http="h11",
        log_config=None,
        access_log=settings.log_level == "DEBUG",
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        # Longer than clients and load balancers keep a connection, so they close it first.
        timeout_keep_alive=75,
    )
    config.load()
    config.ssl = tls
    return _Server(config)


def _tune_gc() -> None:
    # Modules live for ever and watch events are acyclic, so frequent collections only cost time.
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
