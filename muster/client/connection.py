"""Which server a client talks to, with which token, and what its failures mean."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx
from pydantic import ValidationError

from muster.errors import JobNotFound, MusterError, Unavailable
from muster.local_sandbox import running_sandbox
from muster.models.wire import STATUS_CODES, Problem, TooManyRequests

_ERRORS = {error.__name__: error for error in STATUS_CODES}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Connection:
    """The address of a Muster server, and the token to send to it."""

    server: httpx.URL
    token: str | None = field(repr=False)

    @classmethod
    def find(cls, server: str | None, token: str | None) -> "Connection":
        """Arguments win, then MUSTER_SERVER and MUSTER_TOKEN, then the running sandbox."""
        server = server or os.environ.get("MUSTER_SERVER")
        token = (token or os.environ.get("MUSTER_TOKEN", "")).strip()
        sandbox = None if server and token else running_sandbox()
        if server:
            url = _parse(server)
        elif sandbox:
            url = _parse(sandbox.server)
        else:
            raise Unavailable(
                "no sandbox is running: start one with `muster dev`, "
                "or set MUSTER_SERVER and MUSTER_TOKEN"
            )
        if not token and sandbox and url == _parse(sandbox.server):
            token = sandbox.token
        if not re.fullmatch(r"[!-~]*", token):
            raise MusterError("the token holds a space or a character that is not ASCII")
        return cls(url, token or None)

    def options(self, verify: ssl.SSLContext | bool) -> dict[str, Any]:
        """The arguments of an httpx client."""
        return {
            "base_url": self.server,
            "headers": {"Authorization": f"Bearer {self.token}"} if self.token else {},
            # Loading the trusted certificates is most of the cost of a short command.
            "verify": self.server.scheme == "https" and (_trusted() if verify is True else verify),
            # A proxy named in the environment must not see the token of a server on this machine.
            "trust_env": self.server.host not in _LOOPBACK,
        }

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                cause += "; MUSTER_CA_FILE names the authority to trust"
            raise Unavailable(f"Muster at {self.server} did not answer: {cause}") from error

    def error(self, response: httpx.Response) -> MusterError:
        try:
            problem = Problem.model_validate_json(response.content)
        except ValidationError:
            if response.status_code == 404 and response.content.startswith(b'{"code":1,"message"'):
                return JobNotFound(response.json()["message"])  # The reason route's own form.
            # A proxy's or a stranger's answer: its 404 says nothing about a job.
            transient = response.status_code in (408, 429, 502, 503, 504)
            kind = Unavailable if transient else MusterError
            return kind(f"{self.server} answered {response.status_code} {response.reason_phrase}")
        wait = response.headers.get("Retry-After", "")
        if problem.error == TooManyRequests.__name__ and wait.isdecimal():
            return TooManyRequests(problem.message, int(wait))
        return _ERRORS.get(problem.error, MusterError)(problem.message)


def _trusted() -> ssl.SSLContext:
    try:
        if file := os.environ.get("MUSTER_CA_FILE"):
            return ssl.create_default_context(cafile=file)
        return httpx.create_ssl_context()
    except OSError as error:
        setting = "MUSTER_CA_FILE" if file else "SSL_CERT_FILE"
        raise MusterError(f"{setting} is not a file of PEM certificates: {error}") from error


def _parse(server: str) -> httpx.URL:
    try:
        url = httpx.URL(server.rstrip("/") if "://" in server else f"http://{server.rstrip('/')}")
        if "://" not in server and url.host not in _LOOPBACK:
            url = httpx.URL(f"https://{server.rstrip('/')}")  # Plain HTTP must be asked for.
    except httpx.InvalidURL as error:
        raise MusterError(f"the server {server!r} is not a URL: {error}") from error
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise MusterError(f"the server {server!r} is not a URL such as https://muster.example.com")
    return url
