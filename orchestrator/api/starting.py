"""Answers probes while a replica starts, so that it is not killed for waiting out an outage."""

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from muster.errors import Unavailable
from muster.models.wire import Readiness
from orchestrator.api.problems import problem_response
from orchestrator.health import Problems


class StartingApp:
    """Stands in for the API until `app` is set."""

    def __init__(self) -> None:
        self.app: ASGIApp | None = None
        self.problems: Problems = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self.app or self._answer(scope["path"]))(scope, receive, send)

    def _answer(self, path: str) -> Response:
        problems = self.problems or {"watches": "listing the cluster"}
        if path == "/healthz":
            return PlainTextResponse("ok")
        if path == "/readyz":
            return JSONResponse(Readiness(ready=False, problems=problems).to_json(), 503)
        if path == "/metrics":
            return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
        waits = " and ".join(sorted(self.problems)).title() or "its list of the cluster"
        return problem_response(Unavailable(f"Muster is starting, and waits for {waits}"))
