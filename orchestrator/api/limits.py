"""Refuses a request body that is too large before it has been read."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.models.wire import API_ROOT, TooLarge
from orchestrator.api.problems import problem_response

MAX_BODY_BYTES = 8 << 20
_JOBS = (
    MAX_BODY_BYTES,
    f"the request is larger than {MAX_BODY_BYTES >> 20} MiB; send fewer jobs at a time",
)
_OTHER = 256 << 10, "the request is larger than 256 KiB"
"""FastAPI parses such a body before it knows who sent it."""


class BodyLimit:
    """ASGI middleware that limits the size of a request's body."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        takes_jobs = scope.get("path", "").endswith(
            (f"{API_ROOT}/jobs", f"{API_ROOT}/scheduling/dryrun")
        )
        (limit, refusal), received = (
            _JOBS if takes_jobs and scope["method"] == "POST" else _OTHER,
            0,
        )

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
