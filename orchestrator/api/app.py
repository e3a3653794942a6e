"""Puts the API together. A new area is one router file and one line here."""

from fastapi import FastAPI

from orchestrator.api import problems
from orchestrator.api.access import Access
from orchestrator.api.limits import BodyLimit
from orchestrator.api.routes import (
    cluster,
    files,
    flows,
    health,
    history,
    jobs,
    logs,
    rerun,
    schedules,
    scheduling,
    schemas,
    submission,
    web,
)
from orchestrator.api.shutdown import RetryAfterShutdown
from orchestrator.service import Service
from orchestrator.telemetry.gauges import Gauges
from orchestrator.telemetry.http_requests import ObservedRequests

# FastAPI prepares a router when a request first gets as far, so the first requests' come first.
_ROUTERS = (
    health.router,
    submission.router,
    jobs.router,
    logs.router,
    files.router,
    files.pod_router,
    history.router,
    rerun.router,
    schedules.router,
    flows.router,
    cluster.router,
    schemas.router,
    scheduling.router,
    web.router,
)


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Muster",
        summary="Gang scheduling for Kubernetes, with every job a Temporal workflow",
        version="v1",
        # FastAPI's documentation pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    rates = service.settings.read_rate_limit, service.settings.write_rate_limit
    app.state.access = Access(service.kube, *rates)
    app.state.gauges = Gauges(service.view, service.election)
    app.add_middleware(BodyLimit)
    app.add_middleware(RetryAfterShutdown)
    app.add_middleware(ObservedRequests, tracing=service.tracing)
    problems.install(app)
    for router in _ROUTERS:
        app.include_router(router)
    return app
