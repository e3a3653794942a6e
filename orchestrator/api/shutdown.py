"""Tells callers whose requests a shutdown cuts short to try again."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.errors import Unavailable
from orchestrator.api.problems import problem_response


class RetryAfterShutdown:
    """ASGI middleware that answers 503 to the requests that a shutdown cancels.

    uvicorn cancels what outlasts its grace period, and would answer 500 with a traceback.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answering = False

        async def watched(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        try:
            await self._app(scope, receive, watched)
        except asyncio.CancelledError:
            # A stream is left unfinished, so that its reader does not take it for complete.
            if not answering:
                stopping = Unavailable("this replica is stopping; try again")
                await problem_response(stopping)(scope, receive, send)
