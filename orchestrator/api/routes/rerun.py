"""The route that runs a finished job again."""

from typing import Annotated

import orjson
from fastapi import Query, Response

from activities.results import read_results
from muster.manifests.rerun import rerun_document
from muster.models.secret_env import values_document
from muster.models.status import JobStatus, PodResult, ResultQuery, with_results
from muster.models.wire import SubmittedJob
from orchestrator.api.bodies import RequestBody
from orchestrator.api.context import JobToRead, RunUid, TheCaller, TheService, new_router
from orchestrator.api.routes.submission import RequestKey, submit_body
from orchestrator.service import Service

router = new_router("jobs")


@router.post("/jobs/{namespace}/{name}/rerun", status_code=201)
async def rerun(
    job: JobToRead,
    response: Response,
    caller: TheCaller,
    service: TheService,
    failed: Annotated[bool, Query(description="Only a sweep's failed elements.")] = False,
    uid: RunUid = None,
    key: RequestKey = "",
) -> SubmittedJob:
    """Submits a finished job again under a new name, as the caller's."""
    status = await service.jobs.status(*job, uid)
    spec = await service.jobs.spec(*job, status.uid)
    if failed and status.phase.final:
        status = await _with_all_results(service, status)
    document, warnings = rerun_document(spec, status, failed)
    secrets = [values_document({}, copy_of=spec.name)] if spec.secret_env else []
    body = await RequestBody.parse(orjson.dumps([document, *secrets]), job.namespace)
    (submitted,) = (await submit_body(body, response, caller, service, key)).items
    submitted.warnings = [*warnings, *submitted.warnings]
    return submitted


async def _with_all_results(service: Service, status: JobStatus) -> JobStatus:
    rows: list[PodResult] = []
    number = 0 if status.results_omitted else None
    while number is not None:
        query = ResultQuery(
            namespace=status.namespace, name=status.name, uid=status.uid, page=number
        )
        page = await read_results(service.context, query)
        rows += page.items
        number = page.next
    return with_results(status, rows)
