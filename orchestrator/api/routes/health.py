"""The routes for probes and for Prometheus. They take no token."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import choose_encoder

from muster.models.wire import Readiness
from orchestrator.api.context import TheService

router = APIRouter(tags=["health"])


@router.get("/healthz", response_class=PlainTextResponse)
async def healthz() -> str:
    """The process answers. An outage of Temporal or Kubernetes is no reason to restart it."""
    return "ok"


@router.get("/readyz", responses={503: {"model": Readiness}})
async def readyz(service: TheService, response: Response) -> Readiness:
    problems = await service.readiness()
    response.status_code = 503 if problems else 200
    return Readiness(ready=not problems, problems=problems)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(await request.app.state.gauges.scrape()), media_type=media_type)
