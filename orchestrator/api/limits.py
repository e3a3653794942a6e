"""Refuses a request body that is too large before it has been read."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.files.listing import BATCH_BYTES
from muster.models.wire import API_ROOT, TooLarge
from orchestrator.api.problems import problem_response

MAX_BODY_BYTES = 8 << 20
_JOBS = (
    MAX_BODY_BYTES,
    f"the request is larger than {MAX_BODY_BYTES >> 20} MiB; send fewer jobs at a time",
)
_FILES = BATCH_BYTES, f"the request is larger than {BATCH_BYTES >> 20} MiB"
_OTHER = 256 << 10, "the request is larger than 256 KiB"
"""FastAPI parses such a body before it knows who sent it."""


def _limit_of(scope: Scope) -> tuple[int, str]:
    path = scope.get("path", "") if scope.get("method") == "POST" else ""
    if path.endswith((f"{API_ROOT}/jobs", f"{API_ROOT}/scheduling/dryrun")):
        return _JOBS
    takes_files = path.startswith((f"{API_ROOT}/uploads/", f"{API_ROOT}/pod-files/"))
    return _FILES if takes_files and path.endswith(("/pieces", "/listing")) else _OTHER


class BodyLimit:
    """ASGI middleware that limits the size of a request's body."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        (limit, refusal), received = _limit_of(scope), 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise TooLarge(refusal)
            return message

        declared = Headers(scope=scope).get("content-length", "") if scope["type"] == "http" else ""
        if declared.isdecimal() and int(declared) > limit:
            await problem_response(TooLarge(refusal))(scope, receive, send)
        else:
            await self._app(scope, counted, send)
