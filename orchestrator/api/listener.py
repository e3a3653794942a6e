"""Opens the API's socket."""

import socket

from muster.errors import MusterError


def bind(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        # With the protocol named, asyncio turns Nagle's algorithm off on each connection.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(address)
        except OSError:
            listener.close()
            raise
    except OSError as error:
        raise MusterError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another with MUSTER_LISTEN"
        ) from error
    return listener
