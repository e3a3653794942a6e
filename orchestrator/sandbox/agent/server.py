"""The part of a kubelet's API that serves logs and exec. Only the API server may call it."""

import ssl
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta

from aiohttp import web

from orchestrator.sandbox.agent.node import NODE_ADDRESS
from orchestrator.sandbox.agent.pod import PodRunner
from orchestrator.sandbox.agent.runtime.logs import LogOptions
from orchestrator.sandbox.agent.sessions import run_session
from orchestrator.sandbox.credentials import Credentials


async def serve(
    port: int, credentials: Credentials, find_pod: Callable[[str, str], PodRunner | None]
) -> web.AppRunner:
    async def container_logs(request: web.Request) -> web.StreamResponse:
        names = request.match_info
        return await _stream(request, find_pod(names["namespace"], names["pod"]))

    async def execute(request: web.Request) -> web.StreamResponse:
        names = request.match_info
        pod = find_pod(names["namespace"], names["pod"])
        if pod is None or names["container"] not in pod.containers:
            raise web.HTTPNotFound(text=f'pod "{names["pod"]}" does not exist')
        return await run_session(request, pod.containers[names["container"]], pod.registry)

    async def unsupported(_: web.Request) -> web.StreamResponse:
        raise web.HTTPBadRequest(text="the sandbox's pods are host processes: use logs or exec")

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", container_logs)
    app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", execute)
    app.router.add_route("*", "/{anything:.*}", unsupported)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=credentials.ca)
    tls.load_cert_chain(credentials.server_certificate, credentials.server_key)
    tls.verify_mode = ssl.CERT_REQUIRED
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    await web.TCPSite(runner, NODE_ADDRESS, port, ssl_context=tls).start()
    return runner


async def _stream(request: web.Request, pod: PodRunner | None) -> web.StreamResponse:
    pod_name, name = request.match_info["pod"], request.match_info["container"]
    if pod is None or name not in pod.containers:
        raise web.HTTPNotFound(text=f'pod "{pod_name}" does not exist')
    container, previous = pod.containers[name], request.query.get("previous") == "true"
    log = container.log(previous)
    if log is None and previous:
        raise web.HTTPBadRequest(
            text=f'previous terminated container "{name}" in pod "{pod_name}" not found'
        )
    if log is None:
        reason = container.state["waiting"]["reason"]
        raise web.HTTPBadRequest(
            text=f'container "{name}" in pod "{pod_name}" is waiting to start: {reason}'
        )
    remaining = int(request.query["limitBytes"]) if "limitBytes" in request.query else None
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    with suppress(ConnectionError):
        await response.prepare(request)
        async with aclosing(log.read(_query(request.query))) as blocks:
            async for block in blocks:
                await response.write(block[:remaining])
                if remaining is not None and (remaining := remaining - len(block)) <= 0:
                    break
    return response


def _query(options: Mapping[str, str]) -> LogOptions:
    since = None
    if "sinceSeconds" in options:
        since = datetime.now(UTC) - timedelta(seconds=int(options["sinceSeconds"]))
    elif "sinceTime" in options:
        since = datetime.fromisoformat(options["sinceTime"]).astimezone(UTC)
    return LogOptions(
        follow=options.get("follow") == "true",
        tail_lines=int(options["tailLines"]) if "tailLines" in options else None,
        timestamps=options.get("timestamps") == "true",
        since=since.strftime("%Y-%m-%dT%H:%M:%S.%f").encode() if since else b"",
    )
