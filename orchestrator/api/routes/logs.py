"""The route that streams a job's logs."""

from typing import Annotated

from fastapi import Query
from fastapi.responses import StreamingResponse

from orchestrator.api.access import LOGS
from orchestrator.api.context import NAME_PATTERN, JobToRead, TheCaller, TheService, new_router
from orchestrator.backend.logs import LogQuery, open_logs

router = new_router("jobs")


@router.get(
    "/jobs/{namespace}/{name}/logs",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def get_logs(
    job: JobToRead,
    caller: TheCaller,
    service: TheService,
    follow: Annotated[bool, Query(description="Go on until the job ends.")] = False,
    pod: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    container: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    tail: Annotated[
        int | None, Query(ge=0, lt=2**31, description="Earlier lines of each container.")
    ] = None,
    prefix: Annotated[
        bool | None, Query(description="Start lines with `[pod]`. Default: with several pods.")
    ] = None,
) -> StreamingResponse:
    """Where the failed pod has gone, gives the end of its log that the job's status kept."""
    await caller.require("get", LOGS, job.namespace)
    query = LogQuery(*job, follow=follow, pod=pod, container=container, tail=tail, prefix=prefix)
    return StreamingResponse(
        await open_logs(service.jobs, service.context, query),
        media_type="text/plain; charset=utf-8",
        # A browser must not take a log for a page, nor a proxy hold its lines back.
        headers={"X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"},
    )
