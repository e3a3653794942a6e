"""The API's certificate, and when it may do without one."""

import ipaddress
import logging
import ssl
from pathlib import Path

from muster.errors import MusterError
from orchestrator.settings import Settings

logger = logging.getLogger(__name__)


def server_context(settings: Settings) -> ssl.SSLContext | None:
    """None means plain HTTP. Raises if that would put tokens on the network unasked."""
    if settings.tls_cert_file and settings.tls_key_file:
        return _Certificate(settings.tls_cert_file, settings.tls_key_file).context
    if settings.tls_cert_file or settings.tls_key_file:
        raise MusterError("set both MUSTER_TLS_CERT_FILE and MUSTER_TLS_KEY_FILE")
    if not (settings.plain_http or _is_loopback(settings.address[0])):
        raise MusterError(
            f"MUSTER_LISTEN: plain HTTP on {settings.listen} would show callers' tokens to the "
            "network. Set MUSTER_TLS_CERT_FILE and MUSTER_TLS_KEY_FILE or, if something else "
            "encrypts this traffic, MUSTER_PLAIN_HTTP=true"
        )
    return None


class _Certificate:
    """Each handshake gets what the files hold now, or else the last pair that was whole."""

    def __init__(self, chain: Path, key: Path) -> None:
        self._files = chain, key
        self._stamp: object = None
        self._refresh()
        self.context = self._latest
        self.context.sni_callback = self._on_handshake

    def _on_handshake(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        try:
            self._refresh()
        except MusterError as error:
            logger.error("Serving the last good certificate. %s", error)
        connection.context = self._latest

    def _refresh(self) -> None:
        try:
            stamp = [(s.st_ino, s.st_ctime_ns, s.st_size) for s in map(Path.stat, self._files)]
            if stamp != self._stamp:
                self._stamp = stamp
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                # With no password at all, OpenSSL would ask the terminal for one.
                context.load_cert_chain(*self._files, password="")
                self._latest = context
        except OSError as error:
            raise MusterError(
                "MUSTER_TLS_CERT_FILE and MUSTER_TLS_KEY_FILE must be a certificate and its "
                f"unencrypted key, in PEM: {error}"
            ) from error


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
