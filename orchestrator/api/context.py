"""What a route can ask for: the service, the caller, and a job that the caller may act on."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.routing import APIRoute
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from muster.models.status import JobStatus
from muster.models.wire import API_ROOT, Unauthorized
from orchestrator.api.access import JOBS, LOGS, Access, Caller
from orchestrator.api.problems import DOCUMENTED
from orchestrator.backend.job_numbers import job_named
from orchestrator.service import Service

NAME_PATTERN = r"^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$"
_BEARER = HTTPBearer(auto_error=False, description="A Kubernetes token.")

T = TypeVar("T")
Status = TypeVar("Status", bound=JobStatus)


class JobKey(NamedTuple):
    """The namespace and name of the job in a request's path."""

    namespace: str
    name: str


# These are coroutines because FastAPI would run plain functions in a thread.
async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> Caller:
    if bearer is None:
        raise Unauthorized("send a Kubernetes token as `Authorization: Bearer` (MUSTER_TOKEN)")
    access: Access = request.app.state.access
    caller = await access.identify(bearer.credentials)
    (access.reads if request.method in ("GET", "HEAD") else access.writes).admit(caller.name)
    return caller


TheService = Annotated[Service, Depends(_service)]
TheCaller = Annotated[Caller, Depends(_caller)]
_Name = Annotated[str, Path(pattern=NAME_PATTERN)]


RunUid = Annotated[
    str | None,
    Query(pattern=r"^[-0-9a-z]{1,64}$", description="One run of the name. Default: the latest."),
]


class _CompactRoute(APIRoute):
    """Leaves out empty fields, as `Model.to_json` does."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{**options, "response_model_exclude_none": True})


def new_router(tag: str) -> APIRouter:
    """For routes under /api/v1. None of them answers without a valid token."""
    return APIRouter(
        prefix=API_ROOT,
        tags=[tag],
        dependencies=[Depends(_caller)],
        responses=DOCUMENTED,
        route_class=_CompactRoute,
    )


def _job_for(verb: str) -> Callable[..., Awaitable[JobKey]]:
    async def authorised(
        namespace: _Name, name: _Name, caller: TheCaller, service: TheService
    ) -> JobKey:
        await caller.require(verb, JOBS, namespace)
        return JobKey(namespace, await job_named(service.context, namespace, name))

    return authorised


JobToRead = Annotated[JobKey, Depends(_job_for("get"))]
JobToUpdate = Annotated[JobKey, Depends(_job_for("update"))]
JobToDelete = Annotated[JobKey, Depends(_job_for("delete"))]


async def _listed_namespace(
    caller: TheCaller,
    namespace: Annotated[
        str | None, Query(pattern=NAME_PATTERN, description="Default: all that the caller may see.")
    ] = None,
) -> str | None:
    if namespace:
        await caller.require("list", JOBS, namespace)
    return namespace


ListedNamespace = Annotated[str | None, Depends(_listed_namespace)]


async def visible(caller: Caller, items: list[T], namespace_of: Callable[[T], str]) -> list[T]:
    """Those in namespaces whose jobs the caller may list."""
    permitted = await caller.permitted("list", JOBS, map(namespace_of, items))
    return [item for item in items if namespace_of(item) in permitted]


async def shown(caller: Caller, status: Status) -> Status:
    return (await as_seen_by(caller, [status]))[0]


async def as_seen_by(caller: Caller, statuses: Sequence[Status]) -> list[Status]:
    """A failure's log tail is a log, so it takes the right to read logs."""
    with_logs = {job.namespace for job in statuses if job.failure and job.failure.log_tail}
    hidden = with_logs - await caller.permitted("get", LOGS, with_logs)
    return [
        job.model_copy(update={"failure": job.failure.model_copy(update={"log_tail": ""})})
        if job.failure and job.namespace in hidden
        else job
        for job in statuses
    ]
