"""Runs a server that has no authentication so that only this user can reach it.

Usage: `python owner_only.py GRPC_PORT,HTTP_PORT... PROGRAM ARGUMENT...`

The server gets a network namespace of its own, which hides every port that it opens. A forwarder
listens on the named ports of the machine's loopback, and passes on this user's connections only.
The user's browser acts for any site, so on the HTTP ports it also drops other sites' requests.
The server takes this process's id, so signals and its exit code need no relay.
"""

import ctypes
import fcntl
import os
import re
import resource
import select
import signal
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import h11

PRIVATE_MACHINE = "MUSTER_PRIVATE_MACHINE"

_LOOPBACK = "127.0.0.1"
_OWN_HOST = re.compile(rb"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_CHUNK_BYTES = 1 << 16
# From Linux's headers. Python 3.11 names none of them.
_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_TCP_LISTEN = 10


class SocketOwners:
    """Asks the kernel whose a TCP socket is, in the network namespace where this was made."""

    def __init__(self) -> None:
        self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)

    def of_peer(self, connection: socket.socket) -> int | None:
        """The user id at the other end of a loopback connection, or None if nobody holds it."""
        (peer, peer_port), (own, own_port) = connection.getpeername(), connection.getsockname()
        addresses = socket.inet_aton(peer), socket.inet_aton(own)
        # struct inet_diag_req_v2, for any state, interface and cookie.
        request = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)
        request += struct.pack("!HH16s16s4xq", peer_port, own_port, *addresses, -1)
        header = struct.pack("=IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
        self._kernel.send(header + request)
        reply = self._kernel.recv(4096)
        if struct.unpack_from("=H", reply, 4)[0] != _SOCK_DIAG_BY_FAMILY:
            return None
        state, user, inode = struct.unpack_from("=xB62xII", reply, 16)
        # A closed socket has no inode and counts as root's. With none left at all, the kernel
        # describes a listener on the same port.
        return user if inode and state != _TCP_LISTEN else None


def main(ports: str, *command: str) -> None:
    listeners = [socket.create_server((_LOOPBACK, int(port))) for port in ports.split(",")]
    owner = os.geteuid()
    try:
        if sys.platform != "linux":
            raise OSError("only Linux has network namespaces")
        owners = SocketOwners()
        _leave_the_machines_network()
        _require_known_owners()
    except OSError as error:
        sys.exit(
            f"This system cannot keep other users away from {Path(command[0]).name} ({error}), "
            "and through it they could run commands as you. Allow user namespaces or, if nobody "
            f"else uses this machine, set {PRIVATE_MACHINE}=true."
        )
    server, (server_ended, held_by_server) = os.getpid(), socket.socketpair()
    if os.fork():
        held_by_server.set_inheritable(True)
        os.execv(command[0], command)
    held_by_server.close()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Two for a connection.
    try:
        while server_ended not in (ready := select.select([server_ended, *listeners], [], [])[0]):
            for listener in ready:
                _admit(listener, owners, owner, http=listener is not listeners[0])
    except BaseException:
        os.kill(server, signal.SIGTERM)  # Nobody could reach it, and nobody would know why.
        raise


def _leave_the_machines_network() -> None:
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    user, group = os.geteuid(), os.getegid()
    if unshare(_CLONE_NEWNET):  # An ordinary user may do it only in a user namespace.
        if unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
            raise OSError(f"no network namespace: {os.strerror(ctypes.get_errno())}")
        Path("/proc/self/setgroups").write_bytes(b"deny")
        Path("/proc/self/uid_map").write_bytes(b"%d %d 1" % (user, user))
        Path("/proc/self/gid_map").write_bytes(b"%d %d 1" % (group, group))
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _require_known_owners() -> None:
    """A kernel without socket diagnostics would have the forwarder refuse the owner too."""
    with socket.create_server((_LOOPBACK, 0)) as listener, socket.socket() as client:
        client.connect(listener.getsockname())
        with listener.accept()[0] as connection:
            if SocketOwners().of_peer(connection) != os.geteuid():
                raise OSError("the kernel does not say whose a socket is")


def _admit(listener: socket.socket, owners: SocketOwners, owner: int, http: bool) -> None:
    with suppress(OSError), listener.accept()[0] as client:
        if owners.of_peer(client) == owner:
            threading.Thread(target=_forward, args=[client.dup(), http], daemon=True).start()


def _forward(client: socket.socket, http: bool) -> None:
    """Blocking threads cost two system calls for a message, and no pass of an event loop."""
    with suppress(OSError), client, socket.socket() as server:
        server.connect(client.getsockname())
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sent = _same_site_only(_received(client)) if http else _received(client)
        requests = threading.Thread(target=_copy, args=[sent, server], daemon=True)
        requests.start()
        _copy(_received(server), client)
        requests.join()


def _received(source: socket.socket) -> Iterator[bytes]:
    while data := source.recv(_CHUNK_BYTES):
        yield data


def _same_site_only(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Ends before the head of a request is complete, if another site's page has sent it."""
    parser = h11.Connection(h11.SERVER, _CHUNK_BYTES)
    for data in chunks:
        parser.receive_data(data)
        while (event := parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request) and not _is_same_site(dict(event.headers)):
                return
            if isinstance(event, h11.EndOfMessage):
                rest, parser = parser.trailing_data[0], h11.Connection(h11.SERVER, _CHUNK_BYTES)
                if rest:
                    parser.receive_data(rest)
        yield data


def _is_same_site(headers: dict[bytes, bytes]) -> bool:
    """A name that its site has pointed at loopback shows in Host, and any other page in Origin."""
    host = headers.get(b"host", b"")
    return bool(_OWN_HOST.fullmatch(host)) and headers.get(b"origin") in (None, b"http://" + host)


def _copy(chunks: Iterator[bytes], target: socket.socket) -> None:
    ending = socket.SHUT_WR
    try:
        for data in chunks:
            target.sendall(data)
    except (OSError, h11.ProtocolError):
        ending = socket.SHUT_RDWR  # This also ends the other direction's wait.
    with suppress(OSError):
        target.shutdown(ending)


if __name__ == "__main__":
    main(*sys.argv[1:])
