"""The routes for probes and for Prometheus. They take no token."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import choose_encoder

from activities.archive.archive import DATABASE, STORE
from muster.models.wire import Readiness
from orchestrator.api.context import TheService
from orchestrator.health import TEMPORAL

router = APIRouter(tags=["health"])


@router.get("/healthz", response_class=PlainTextResponse)
async def healthz() -> str:
    """The process answers. An outage of Temporal or Kubernetes is no reason to restart it."""
    return "ok"


@router.get("/readyz", responses={503: {"model": Readiness}})
async def readyz(service: TheService, response: Response) -> Readiness:
    """Without Temporal or the archive a replica still answers for live jobs, so it is ready."""
    problems = await service.problems()
    ready = problems.keys() <= {TEMPORAL, DATABASE, STORE}
    response.status_code = 200 if ready else 503
    return Readiness(ready=ready, problems=problems)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, service: TheService) -> Response:
    await service.problems()  # It sets the dependencies' gauges.
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(await request.app.state.gauges.scrape()), media_type=media_type)
