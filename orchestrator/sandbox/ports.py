"""Free loopback ports, the same ones again after a restart where possible."""

import json
import random
import socket
from collections.abc import Container
from pathlib import Path

from orchestrator.sandbox.errors import SandboxError
from orchestrator.sandbox.files import write_private

# Both lie below the range that the kernel gives to outgoing connections, which could otherwise
# take a port between our choosing it and a program's listening on it.
COMPONENT_PORTS = range(10300, 20000)
POD_PORTS = range(20000, 32768)

_random = random.SystemRandom()


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_port(among: range, taken: Container[int]) -> int:
    first = _random.randrange(len(among))
    for offset in range(len(among)):
        port = among[(first + offset) % len(among)]
        if port not in taken and is_free(port):
            return port
    raise SandboxError(f"No port from {among[0]} to {among[-1]} is free")


class PortBook:
    """Ports by purpose, remembered in a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._confirmed: set[str] = set()
        try:
            self._ports: dict[str, int] = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            self._ports = {}

    def port(self, purpose: str) -> int:
        if purpose not in self._confirmed:
            if purpose not in self._ports or not is_free(self._ports[purpose]):
                self._ports[purpose] = free_port(COMPONENT_PORTS, self._ports.values())
                write_private(self._path, json.dumps(self._ports))
            self._confirmed.add(purpose)
        return self._ports[purpose]
