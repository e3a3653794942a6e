"""Runs a task in this pod, or in another pod of the job through that pod's agent.

An agent greets each connection with a random challenge, and starts a task only for a request that
is signed, together with that challenge, with the job's own key.
"""

from __future__ import annotations

import glob
import hmac
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

STDIN, STDOUT, STDERR, _CHALLENGE, _REQUEST, _SIGNAL, _EXIT = range(7)
_HEADER = struct.Struct("!BI")
_LARGEST_FRAME = 4 << 20
_SECONDS_FOR_A_HOST = 900
"""Its pod may still be pulling the image."""
_OWN_VARIABLES = (
    *("HOSTNAME", "MUSTER_POD_IP", "MUSTER_RANK", "MUSTER_TASK", "MUSTER_INDEX"),
    *("MUSTER_TERMINATION_LOG", "NVIDIA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE"),
)


def in_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def leave(code: int) -> None:
    """Exits at once: a daemon thread that wakes while Python winds up can crash it."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)


class LocalTask:
    """A command in a process group of its own. `emit` gets its output, with the stream's number."""

    def __init__(self, request: dict[str, Any], emit: Callable[[int, bytes], None]) -> None:
        own = {name: os.environ[name] for name in _OWN_VARIABLES if name in os.environ}
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'exec "$@"', "muster", *request["command"]],
            env={**request["env"], **own},
            cwd=request["cwd"] if os.path.isdir(request["cwd"]) else None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._stopping = False
        streams = {STDOUT: self._process.stdout, STDERR: self._process.stderr}
        self._copiers = [in_thread(_copy, pipe, number, emit) for number, pipe in streams.items()]

    def feed(self, data: bytes) -> None:
        """Empty data ends the input."""
        assert self._process.stdin
        with suppress(OSError, ValueError):
            self._process.stdin.write(data) if data else self._process.stdin.close()

    def send(self, number: int) -> None:
        if number == signal.SIGTERM and self._stopping:
            return  # It comes both from this pod's kubelet and from the launcher.
        self._stopping = self._stopping or number == signal.SIGTERM
        ends = number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP)
        for pid in self._members():
            with suppress(OSError):
                if ends or _handles(pid, number):
                    os.kill(pid, number)

    def wait(self) -> int:
        code = self._process.wait()
        while self._stopping and self._members():
            time.sleep(0.2)
        for copier in self._copiers:
            copier.join()
        return 128 - code if code < 0 else code

    def _members(self) -> list[int]:
        found = []
        for path in glob.glob("/proc/[0-9]*/stat"):
            with suppress(OSError, ValueError), open(path, "rb") as file:
                state, _, group = file.read().rpartition(b") ")[2].split()[:3]
                if int(group) == self._process.pid and state != b"Z":
                    found.append(int(path.split("/")[2]))
        return found


def _copy(pipe: IO[bytes], number: int, emit: Callable[[int, bytes], None]) -> None:
    with suppress(OSError), pipe:
        for data in iter(lambda: pipe.read(65536), b""):
            emit(number, data)


def _handles(pid: int, number: int) -> bool:
    with open(f"/proc/{pid}/status", "rb") as file:
        masks = [line.split()[1] for line in file if line.startswith((b"SigCgt", b"SigBlk"))]
    return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)


class _Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._reader = connection.makefile("rb")
        self._lock = threading.RLock()

    def send(self, kind: int, data: bytes) -> None:
        with self._lock:
            self._connection.sendall(_HEADER.pack(kind, len(data)) + data)

    def receive(self) -> tuple[int, bytes]:
        header = self._reader.read(_HEADER.size)
        if len(header) == _HEADER.size:
            kind, size = _HEADER.unpack(header)
            data = self._reader.read(size) if size <= _LARGEST_FRAME else b""
            if len(data) == size:
                return kind, data
        raise ConnectionError("the connection was closed")


def _signature(challenge: bytes, request: bytes) -> bytes:
    return hmac.new(os.environb[b"MUSTER_AGENT_KEY"], challenge + request, "sha256").digest()


class RemoteTask:
    """A `LocalTask` in another pod."""

    def __init__(
        self, host: str, request: dict[str, Any], emit: Callable[[int, bytes], None]
    ) -> None:
        self._channel, self._emit = _Channel(_connect(host)), emit
        body = json.dumps(request).encode()
        self._channel.send(_REQUEST, _signature(self._channel.receive()[1], body) + body)

    def feed(self, data: bytes) -> None:
        with suppress(OSError):
            self._channel.send(STDIN, data)

    def send(self, number: int) -> None:
        with suppress(OSError):
            self._channel.send(_SIGNAL, bytes([number]))

    def wait(self) -> int:
        while True:
            kind, data = self._channel.receive()
            if kind == _EXIT:
                return data[0]
            self._emit(kind, data)


def _connect(host: str) -> socket.socket:
    deadline = time.monotonic() + _SECONDS_FOR_A_HOST
    while True:
        try:
            connection = socket.create_connection((host, int(os.environ["MUSTER_AGENT_PORT"])), 10)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
        else:
            connection.settimeout(None)
            return connection


def serve() -> None:
    """Start tasks for the job's other pods, until SIGTERM and the end of those tasks."""
    tasks: set[LocalTask] = set()
    address = (os.environ["MUSTER_POD_IP"], int(os.environ["MUSTER_AGENT_PORT"]))
    listener = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(address)
    listener.listen(1024)
    signal.signal(signal.SIGTERM, lambda *_: listener.close())
    with suppress(OSError):
        while True:
            in_thread(_attend, listener.accept()[0], tasks)
    for task in list(tasks):
        task.send(signal.SIGTERM)
    while tasks:
        time.sleep(0.2)
    leave(128 + signal.SIGTERM)


def _attend(connection: socket.socket, tasks: set[LocalTask]) -> None:
    with suppress(OSError), connection:
        connection.settimeout(30)
        channel, challenge = _Channel(connection), os.urandom(32)
        channel.send(_CHALLENGE, challenge)
        data = channel.receive()[1]
        if not hmac.compare_digest(data[:32], _signature(challenge, data[32:])):
            return
        connection.settimeout(None)
        task = LocalTask(json.loads(data[32:]), channel.send)
        tasks.add(task)
        try:
            obeying = in_thread(_obey, channel, task)
            channel.send(_EXIT, bytes([task.wait()]))
            obeying.join(5)  # Closing with input unread could reset the connection.
        finally:
            tasks.discard(task)


def _obey(channel: _Channel, task: LocalTask) -> None:
    with suppress(OSError):
        while True:
            kind, data = channel.receive()
            task.feed(data) if kind == STDIN else task.send(data[0])
    task.send(signal.SIGTERM)  # Its launcher has gone.
