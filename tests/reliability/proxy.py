"""A proxy between the replicas and the API server, which fails or holds the requests it is told."""

import asyncio
import json
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

GONE = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}
_FORWARDED_HEADERS = ("Authorization", "Content-Type", "Accept")


@dataclass
class Call:
    """One request of one replica."""

    replica: str
    method: str
    path: str
    query: dict
    body: dict
    time: float = field(default_factory=time.monotonic)
    status: int | None = None

    @property
    def watches(self):
        return "watch" in self.query

    @property
    def writes(self):
        return self.method != "GET" and "dryRun" not in self.query


class Refuse:
    """The request never reaches the API server."""

    def __init__(self, code, message="refused by the proxy", reason=""):
        self._status = {"kind": "Status", "code": code, "message": message, "reason": reason}

    async def __call__(self, forward):
        return web.json_response(self._status, status=self._status["code"])


async def lose_reply(forward):
    """The request takes effect, and the connection breaks."""
    await forward()


class Delay:
    """The request takes effect late, even if its sender has died."""

    def __init__(self, seconds):
        self._seconds = seconds

    async def __call__(self, forward):
        await asyncio.sleep(self._seconds)
        return await forward()


class Hold:
    """Keeps a request, or with `after` its reply, until the test releases or drops it."""

    def __init__(self, after=False):
        self._after = after
        self._verdict = None
        self.reached = False

    def release(self):
        self._verdict = self._verdict or "release"

    def drop(self):
        self._verdict = self._verdict or "drop"

    async def __call__(self, forward):
        reply = await forward() if self._after else None
        self.reached = True
        while not self._verdict:
            await asyncio.sleep(0.02)
        if self._verdict == "drop":
            return None
        return reply if self._after else await forward()


class Proxy:
    """Each replica has a loopback port of its own, so every call is known by its sender."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self.calls = []
        self.faults_injected = 0
        self._rules = []
        self._watches = {}
        self._runners = []
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run(self._connect())

    def kubeconfig_for(self, replica):
        port = self._sandbox.port(f"proxy-{replica}")
        self._run(self._listen(replica, port))
        config = json.loads(self._sandbox.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        path = self._sandbox.directory / f"kubeconfig-{replica}"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return str(path)

    @contextmanager
    def applying(self, rule):
        """`rule` takes a Call, on the proxy's thread, and returns a fault or None."""
        self._rules = [*self._rules, rule]
        try:
            yield
        finally:
            self._rules = [other for other in self._rules if other is not rule]

    @contextmanager
    def holding(self, wanted, after=False):
        """Holds every call that `wanted` is true of, until the block ends."""
        hold = Hold(after)
        try:
            with self.applying(lambda call: hold if wanted(call) else None):
                yield hold
        finally:
            hold.release()

    def end_watches(self, gone=False):
        """Cuts every watch in the middle of an event, or ends it with 410 Gone."""

        async def end():
            for relay in list(self._watches):
                self._watches[relay] = json.dumps(GONE) + "\n" if gone else '{"type": "MODIF'
                relay.cancel()

        self._run(end())

    def close(self):
        self.end_watches()
        for runner in self._runners:
            self._run(runner.cleanup())
        self._run(self._upstream.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _connect(self):
        tls = ssl.create_default_context(cafile=self._sandbox.ca_file)
        self._upstream = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0), timeout=aiohttp.ClientTimeout()
        )

    async def _listen(self, replica, port):
        server = web.Server(lambda request: self._answer(replica, request), access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        self._runners.append(runner)

    async def _answer(self, replica, request):
        reply = None
        with suppress(aiohttp.ClientError, OSError):
            data = await request.read()
            body = json.loads(data or "{}")
            call = Call(replica, request.method, request.path, dict(request.query), body)
            self.calls.append(call)
            fault = next(filter(None, [rule(call) for rule in self._rules]), None)
            self.faults_injected += bool(fault)

            def forward():
                return self._forward(call, request, data)

            reply = await (fault(forward) if fault else forward())
        if reply is None and request.transport:
            request.transport.close()
        return web.Response(status=502) if reply is None else reply

    async def _forward(self, call, request, data):
        headers = {n: request.headers[n] for n in _FORWARDED_HEADERS if n in request.headers}
        url = URL(self._sandbox.api_url + request.raw_path, encoded=True)
        async with self._upstream.request(call.method, url, data=data, headers=headers) as reply:
            call.status = reply.status
            if not (call.watches and reply.ok):
                body = await reply.read()
                return web.Response(status=reply.status, body=body, content_type=reply.content_type)
            stream = web.StreamResponse()
            await stream.prepare(request)
            relay = asyncio.create_task(_relay(reply, stream))
            self._watches[relay] = ""
            await asyncio.gather(relay, return_exceptions=True)
            last_words = self._watches.pop(relay)
            await stream.write(last_words.encode())
            return stream if last_words.endswith("\n") else None


async def _relay(reply, stream):
    partial = b""
    async for chunk in reply.content.iter_any():
        events, newline, partial = (partial + chunk).rpartition(b"\n")
        if newline:
            await stream.write(events + newline)
