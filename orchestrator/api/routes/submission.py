"""The route that submits jobs."""

import uuid
from collections.abc import Iterator
from typing import Annotated

from fastapi import Header, Query, Request, Response

from activities.pods.secret_env import SecretData
from muster.errors import InvalidJob, MusterError
from muster.models import dependencies
from muster.models.job import Job
from muster.models.wire import (
    IDEMPOTENCY_KEY,
    STATUS_CODES,
    SubmittedJob,
    SubmittedJobs,
    TakenNumbers,
    TooLarge,
    skipped_objects,
)
from orchestrator.api.access import JOBS, Caller
from orchestrator.api.bodies import ADVICE, MAX_JOBS, RequestBody
from orchestrator.api.context import NAME_PATTERN, TheCaller, TheService, as_seen_by, new_router
from orchestrator.api.deferred import Deferred
from orchestrator.backend.job_numbers import take_numbers
from orchestrator.backend.jobs import Jobs
from orchestrator.backend.secret_values import take_secrets
from orchestrator.service import Service
from scheduler.concurrency import map_concurrently
from scheduler.records.origin import Origin, digest, user_submitter

_JOB = {"$ref": "#/components/schemas/Job"}
_BODY = {
    "required": True,
    "description": "Native jobs or supported manifests: one, a list, or several YAML documents.",
    "content": {
        media_type: {"schema": {"anyOf": [_JOB, {"type": "array", "items": _JOB}]}}
        for media_type in ("application/json", "application/yaml")
    },
}

RequestKey = Annotated[
    str,
    Header(
        alias=IDEMPOTENCY_KEY,
        max_length=1024,
        description="Repeating a request with the same key starts nothing twice.",
    ),
]

router = new_router("jobs")


@router.post("/job-numbers")
async def take_job_numbers(
    caller: TheCaller,
    service: TheService,
    namespace: Annotated[str, Query(pattern=NAME_PATTERN)] = "default",
    count: Annotated[int, Query(ge=1, le=MAX_JOBS)] = 1,
) -> TakenNumbers:
    """Numbers in a row, for the `number` of jobs that are about to be submitted."""
    await caller.require("create", JOBS, namespace)
    return TakenNumbers(first=await take_numbers(service.context, count))


@router.post(
    "/jobs",
    status_code=201,
    responses={200: {"model": SubmittedJob | SubmittedJobs, "description": "Nothing was new."}},
    openapi_extra={"requestBody": _BODY},
)
async def submit(
    request: Request,
    response: Response,
    caller: TheCaller,
    service: TheService,
    namespace: Annotated[
        str, Query(pattern=NAME_PATTERN, description="For jobs that name none.")
    ] = "default",
    as_list: Annotated[
        bool, Query(alias="list", description="Answer with a list even for one job.")
    ] = False,
    key: RequestKey = "",
) -> SubmittedJob | SubmittedJobs:
    """Every job is checked before any is submitted."""
    body = await RequestBody.of(request, namespace)
    submitted = await submit_body(body, response, caller, service, key)
    return submitted.items[0] if len(submitted.items) == 1 and not as_list else submitted


async def submit_body(
    body: RequestBody, response: Response, caller: Caller, service: Service, key: str
) -> SubmittedJobs:
    """Sets the response's code to 200 if nothing was new."""
    submitter = user_submitter(caller.name)
    origin = Origin(submitter=submitter, request_id=digest(submitter, key or uuid.uuid4().hex))
    if (count := len(body.jobs)) > MAX_JOBS:
        raise TooLarge(f"the request holds {count:,} jobs, and the limit is {MAX_JOBS:,}; {ADVICE}")
    bundle = await body.read(caller, seed=origin.request_id)
    if not (bundle.jobs or bundle.flows):
        raise InvalidJob("; ".join(["the request holds no job", *skipped_objects(bundle.objects)]))
    caller.access.writes.charge(caller.name, len(bundle.jobs) + len(bundle.flows) - 1)
    deferred = Deferred(service, origin)
    await deferred.take(bundle, caller)
    secrets = await take_secrets(service.context, bundle)
    warnings = list(dict.fromkeys([*bundle.warnings, *skipped_objects(bundle.unused)]))
    if len(bundle.jobs) == 1:
        (job,) = bundle.jobs
        status, created = await service.jobs.submit(job, origin, warnings, secrets.get(job.key))
        items = [SubmittedJob(**dict(status), created=created)]
    else:
        items = await _submit_several(service.jobs, bundle.jobs, origin, secrets)
    items = await as_seen_by(caller, [*items, *await deferred.submit()])
    if len(items) == 1:  # The answer may then be this item alone.
        items[0].warnings = list(dict.fromkeys([*warnings, *items[0].warnings]))
    if not any(item.created for item in items):
        response.status_code = 200
    return SubmittedJobs(items=items, warnings=warnings)


async def _submit_several(
    jobs: Jobs, batch: list[Job], origin: Origin, secrets: dict[str, SecretData]
) -> list[SubmittedJob]:
    async def check(job: Job) -> None:
        try:
            await jobs.check(job, origin)
        except MusterError as error:
            raise _reworded(error, job, "no job was submitted") from error

    await map_concurrently(check, batch, limit=8)
    submitted: dict[str, SubmittedJob] = {}
    # One at a time, so that they queue in order.
    for job in _dependencies_first(batch):
        try:
            status, created = await jobs.submit(job, origin, secret=secrets.get(job.key))
        except MusterError as error:
            outcome = f"the {len(submitted)} jobs before it were submitted, and none after it"
            raise _reworded(error, job, outcome) from error
        submitted[job.key] = SubmittedJob(**dict(status), created=created)
    return [submitted[job.key] for job in batch]


def _dependencies_first(batch: list[Job]) -> Iterator[Job]:
    """As written, except that a job follows those it names, or it would meet their last runs."""
    left = {job.key: job for job in batch}
    while left:
        path = [left.pop(next(iter(left)))]
        while path:
            job = path[-1]
            named = dependencies.parse(job.depends_on).jobs(job.namespace) if job.depends_on else ()
            if awaited := [key for key in left if key in named]:
                path.append(left.pop(awaited[0]))
            else:
                yield path.pop()


def _reworded(error: MusterError, job: Job, outcome: str) -> MusterError:
    kind = next((kind for kind in STATUS_CODES if isinstance(error, kind)), MusterError)
    return kind(f"{job.key}: {error} ({outcome})")
