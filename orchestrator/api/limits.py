"""Refuses a request body that is too large before it has been read."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.models.wire import TooLarge
from orchestrator.api.problems import problem_response

MAX_BODY_BYTES = 8 << 20
_TOO_LARGE = f"the request is larger than {MAX_BODY_BYTES >> 20} MiB; send fewer jobs at a time"


class BodyLimit:
    """ASGI middleware that limits the size of a request's body."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise TooLarge(_TOO_LARGE)
            return message

        declared = Headers(scope=scope).get("content-length", "") if scope["type"] == "http" else ""
        if declared.isdecimal() and int(declared) > MAX_BODY_BYTES:
            await problem_response(TooLarge(_TOO_LARGE))(scope, receive, send)
        else:
            await self._app(scope, counted, send)
