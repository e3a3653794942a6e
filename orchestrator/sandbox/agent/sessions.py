"""Serves `kubectl exec`: a process beside a container's, over Kubernetes' WebSocket protocol."""

import asyncio
import json
import os
import pty
import signal
import sys
import termios
from contextlib import ExitStack, suppress
from functools import partial

from aiohttp import WSMsgType, web

from orchestrator.sandbox.agent.runtime.container import Container
from orchestrator.sandbox.process_registry import ProcessRegistry, signal_group

_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")
_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
# Ctrl-C and job control need a controlling terminal, which only the process itself can take.
_TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


async def run_session(
    request: web.Request, container: Container, registry: ProcessRegistry
) -> web.StreamResponse:
    socket = web.WebSocketResponse(protocols=_PROTOCOLS, compress=False)
    if not socket.can_prepare(request):
        raise web.HTTPBadRequest(text="the sandbox serves exec over WebSockets only")
    if not (container.running and container.invocation):
        raise web.HTTPBadRequest(text=f'container "{container.name}" is not running')
    await socket.prepare(request)
    session = _Session(socket, request)
    with suppress(ConnectionError):
        try:
            status = _status(await session.run(container, registry))
        except (OSError, ValueError) as error:
            status = {"status": "Failure", "message": f"cannot run the command: {error}"}
        await socket.send_bytes(bytes([_STATUS]) + json.dumps(status).encode())
        await socket.close()
    return socket


class _Session:
    def __init__(self, socket: web.WebSocketResponse, request: web.Request) -> None:
        self._socket = socket
        self._command = request.query.getall("command", [])
        self._wanted = {name for name, value in request.query.items() if value in ("1", "true")}
        self._terminal: int | None = None

    async def run(self, container: Container, registry: ProcessRegistry) -> int:
        """The process ends with its container, and when the caller goes."""
        with ExitStack() as stack:
            process, source, outputs = await self._start(container, stack)
            registry.add(process.pid)
            stack.callback(registry.remove, process.pid)
            stack.callback(signal_group, process.pid, signal.SIGKILL)
            copying = [asyncio.create_task(self._copy(*each)) for each in outputs.items()]
            endings = [process.wait(), container.exited.wait(), self._listen(source)]
            watching = [asyncio.create_task(ending) for ending in endings]
            for task in (*copying, *watching):
                stack.callback(task.cancel)
            await asyncio.wait(watching, return_when=asyncio.FIRST_COMPLETED)
            signal_group(process.pid, signal.SIGKILL)
            copied = asyncio.create_task(asyncio.wait(copying))
            await asyncio.wait([copied, *watching[1:]], return_when=asyncio.FIRST_COMPLETED)
            code = await process.wait()
        return code if code >= 0 else 128 - code

    async def _start(
        self, container: Container, stack: ExitStack
    ) -> tuple[asyncio.subprocess.Process, asyncio.StreamWriter, dict[int, asyncio.StreamReader]]:
        """With what writes its input, and what reads each channel of its output."""
        assert container.invocation
        env, command = container.invocation.env, container.invocation.translate(self._command)
        if "tty" in self._wanted:
            self._terminal, theirs = pty.openpty()
            pairs = [(self._terminal, theirs), (os.dup(self._terminal), os.dup(theirs))]
            command = [sys.executable, "-I", "-c", _TAKE_TERMINAL, *command]
            env = {"TERM": "xterm", **env}
        else:
            reading, writing = os.pipe()
            pairs = [(writing, reading), os.pipe(), os.pipe()]
        modes = zip(pairs, ("wb", "rb", "rb"), strict=False)
        ours = [stack.enter_context(open(pair[0], mode, buffering=0)) for pair, mode in modes]  # noqa: SIM115
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                env=env,
                cwd=container.invocation.cwd,
                stdin=pairs[0][1],
                stdout=pairs[1][1],
                stderr=pairs[-1][1],
                start_new_session=self._terminal is None,
            )
        finally:
            for _, theirs in pairs:
                os.close(theirs)
        loop, outputs = asyncio.get_running_loop(), {}
        for channel, file in zip((_STDOUT, _STDERR), ours[1:], strict=False):
            reader = outputs[channel] = asyncio.StreamReader()
            pipe, _ = await loop.connect_read_pipe(
                partial(asyncio.StreamReaderProtocol, reader), file
            )
            stack.callback(pipe.close)
        unused = partial(asyncio.StreamReaderProtocol, asyncio.StreamReader())
        source = asyncio.StreamWriter(*await loop.connect_write_pipe(unused, ours[0]), None, loop)
        stack.callback(source.close)
        if not self._wanted & {"input", "tty"}:
            source.close()
        return process, source, outputs

    async def _copy(self, channel: int, output: asyncio.StreamReader) -> None:
        with suppress(OSError):  # A terminal's end is an error.
            while data := await output.read(1 << 15):
                if ("output" if channel == _STDOUT else "error") in self._wanted:
                    await self._socket.send_bytes(bytes([channel]) + data)

    async def _listen(self, source: asyncio.StreamWriter) -> None:
        async for message in self._socket:
            if message.type is not WSMsgType.BINARY or not message.data:
                continue
            channel, data = message.data[0], message.data[1:]
            with suppress(OSError, ValueError, KeyError):
                if channel == _STDIN and not source.is_closing():
                    source.write(data)
                    await source.drain()
                elif (channel, data) == (_CLOSE, bytes([_STDIN])) and self._terminal is None:
                    source.close()
                elif channel == _RESIZE and self._terminal is not None:
                    size = json.loads(data)
                    termios.tcsetwinsize(self._terminal, (size["Height"], size["Width"]))


def _status(code: int) -> dict[str, object]:
    if code == 0:
        return {"status": "Success"}
    return {
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with exit code {code}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }
