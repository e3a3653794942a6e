"""The routes that read and change submitted jobs."""

import base64
import operator
from collections import Counter
from typing import Annotated, Literal

from fastapi import Query

from activities.results import read_results
from muster.models.changes import JobChange
from muster.models.job import Job
from muster.models.status import JobStatus, Phase, ResultPage, ResultQuery
from muster.models.wire import MAX_PAGE, MAX_WAIT_SECONDS, BadRequest, JobPage
from orchestrator.api.context import (
    JobToDelete,
    JobToRead,
    JobToUpdate,
    ListedNamespace,
    RunUid,
    TheCaller,
    TheService,
    as_seen_by,
    new_router,
    shown,
    visible,
)
from scheduler.records.record import JobRecord

_JOB = "/jobs/{namespace}/{name}"

router = new_router("jobs")


@router.get("/jobs")
async def list_jobs(
    caller: TheCaller,
    service: TheService,
    namespace: ListedNamespace,
    phase: Annotated[list[Phase] | None, Query()] = None,
    queue: str | None = None,
    search: Annotated[str, Query(description="Part of the name.")] = "",
    key: Annotated[str, Query(description="Part of `namespace/name`.")] = "",
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 500,
    cursor: Annotated[str | None, Query(description="`next` of the page before.")] = None,
    order: Annotated[
        Literal["oldest", "newest"], Query(description="Which come first.")
    ] = "oldest",
) -> JobPage:
    """A job that has just changed may show its earlier state for a moment."""
    found = [
        job
        for job in service.jobs.list(namespace)
        if search in job.name and key in job.key and queue in (None, job.status.queue)
    ]
    if not namespace:
        found = await visible(caller, found, lambda job: job.namespace)
    phases = Counter(job.status.phase for job in found)
    found = rest = [job for job in found if not phase or job.status.phase in phase]
    if cursor:
        last, follows = _read_cursor(cursor), operator.gt if order == "oldest" else operator.lt
        rest = [job for job in found if follows(_position(job), last)]
    page = sorted(rest, key=_position, reverse=order == "newest")[:limit]
    return JobPage(
        items=await as_seen_by(caller, await service.jobs.briefs(page)),
        total=len(found),
        phases=phases,
        next=_cursor_after(page[-1]) if len(rest) > limit else None,
    )


@router.get(_JOB)
async def get_status(
    job: JobToRead, caller: TheCaller, service: TheService, uid: RunUid = None
) -> JobStatus:
    return await shown(caller, await service.jobs.status(*job, uid))


@router.get(f"{_JOB}/spec")
async def get_spec(job: JobToRead, service: TheService, uid: RunUid = None) -> Job:
    """The job in its native form."""
    return await service.jobs.spec(*job, uid)


@router.get(f"{_JOB}/results")
async def get_results(
    job: JobToRead,
    service: TheService,
    page: Annotated[int, Query(ge=0, description="`next` of the page before.")] = 0,
    uid: RunUid = None,
) -> ResultPage:
    """Every result of a finished job, those that its status omits included."""
    query = ResultQuery(namespace=job.namespace, name=job.name, uid=uid, page=page)
    return await read_results(service.context, query)


@router.get(f"{_JOB}/wait")
async def wait(
    job: JobToRead,
    caller: TheCaller,
    service: TheService,
    timeout: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds.")] = 30,
) -> JobStatus:
    """Answers when the job has ended, or after the timeout with its status then."""
    return await shown(caller, await service.jobs.wait(*job, timeout))


@router.delete(_JOB)
async def cancel(job: JobToDelete, caller: TheCaller, service: TheService) -> JobStatus:
    """Stops the job and keeps its status."""
    return await shown(caller, await service.jobs.cancel(*job))


@router.post(f"{_JOB}/cancel-elements")
async def cancel_elements(
    job: JobToDelete,
    caller: TheCaller,
    service: TheService,
    indexes: Annotated[str, Query(min_length=1, description="Such as `3,10-20`.")],
) -> JobStatus:
    """Stops these elements of a sweep, which then count as failed. The others go on."""
    return await shown(caller, await service.jobs.cancel_elements(*job, indexes))


@router.post(f"{_JOB}/purge", status_code=204)
async def purge(job: JobToDelete, service: TheService) -> None:
    """Cancels the job if need be, then removes it with its pods, logs and volumes."""
    await service.jobs.delete(*job)


@router.post(f"{_JOB}/hold")
async def hold(job: JobToUpdate, caller: TheCaller, service: TheService) -> JobStatus:
    return await shown(caller, await service.jobs.hold(*job))


@router.post(f"{_JOB}/release")
async def release(job: JobToUpdate, caller: TheCaller, service: TheService) -> JobStatus:
    return await shown(caller, await service.jobs.release(*job))


@router.post(f"{_JOB}/requeue")
async def requeue(job: JobToUpdate, caller: TheCaller, service: TheService) -> JobStatus:
    """Stops the job's pods and returns it to its queue."""
    return await shown(caller, await service.jobs.requeue(*job))


@router.post(f"{_JOB}/checkpoint")
async def checkpoint(job: JobToUpdate, caller: TheCaller, service: TheService) -> JobStatus:
    """Says that the job has just saved its work, so that an eviction would lose only the rest."""
    return await shown(caller, await service.jobs.checkpoint(*job))


@router.patch(_JOB)
async def modify(
    job: JobToUpdate, change: JobChange, caller: TheCaller, service: TheService
) -> JobStatus:
    """Changes a waiting job's queue, priority or resources."""
    if not change.to_json():
        raise BadRequest("nothing to change: give queue, priority or resources")
    return await shown(caller, await service.jobs.modify(*job, change))


def _position(job: JobRecord) -> tuple[float, str]:
    return job.request.submitted_at, job.key


def _cursor_after(job: JobRecord) -> str:
    """Names a position, not an offset, so jobs that come and go do not shift later pages."""
    return base64.urlsafe_b64encode("{!r} {}".format(*_position(job)).encode()).decode()


def _read_cursor(cursor: str) -> tuple[float, str]:
    try:
        time, key = base64.urlsafe_b64decode(cursor).decode().split(" ")
        return float(time), key
    except ValueError as error:
        raise BadRequest("cursor: not the `next` of an earlier page") from error
