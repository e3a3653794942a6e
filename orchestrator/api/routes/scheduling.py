"""The dry-run and reason routes of Volcano's proposal, and the snapshot."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import orjson
from fastapi import Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError

from muster.errors import InvalidJob, JobNotFound, MusterError
from muster.models.advice import AdviceReply
from muster.models.reasons import Reader
from muster.models.wire import BadRequest, skipped_objects
from orchestrator.api.access import JOBS, Caller, Resource
from orchestrator.api.bodies import RequestBody
from orchestrator.api.context import NAME_PATTERN, TheCaller, TheService, new_router
from orchestrator.backend.advice.proposal import as_job
from orchestrator.backend.advice.workloads import TYPES, WorkloadType, pods_of, reason_for
from orchestrator.service import Service
from orchestrator.watching import core_settings
from scheduler.core.whatif.assessment import Assessment
from scheduler.kube import kinds
from scheduler.kube.client import key_of
from scheduler.kube.kinds import Kind
from scheduler.records.origin import user_submitter

_Name = Annotated[str, Path(pattern=NAME_PATTERN)]
_BODY = {
    "required": True,
    "description": "`replicas`, `queue` and a pod `template`; or any one job or job manifest.",
    "content": {
        media_type: {"schema": {"type": "object"}}
        for media_type in ("application/json", "application/yaml")
    },
}

router = new_router("scheduling")


class _EnvelopedRoute(router.route_class):  # type: ignore[misc, name-defined]
    """Gives failures the proposal's `code`, with the status that any other route would give."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle: Callable[[Request], Coroutine[Any, Any, Response]] = super().get_route_handler()

        async def enveloped(request: Request) -> Response:
            try:
                return await handle(request)
            except (MusterError, RequestValidationError) as error:
                plain = await request.app.exception_handlers[MusterError](request, error)
                body = {"code": 1, **orjson.loads(plain.body)}
                if isinstance(error, JobNotFound):
                    del body["error"]  # The proposal gives this one body in full.
                headers = {k: v for k, v in plain.headers.items() if k != "content-length"}
                return Response(orjson.dumps(body), plain.status_code, headers)

        return enveloped


@router.get("/snapshot")
async def take_snapshot(caller: TheCaller, service: TheService) -> Response:
    """The cluster as a `List` for `muster simulate`. The caller must be able to list it all."""
    from orchestrator.backend.advice.snapshot import simulator_input  # Slow to import.

    watched = service.view.objects
    for kind in (kinds.POD_GROUP, kinds.POD, *(kind for kind in watched if watched[kind])):
        await caller.require("list", _resource(kind))
    snapshot, records = await service.advisor.snapshot(), list(service.view.jobs.values())
    settings = core_settings(service.settings)
    body = await asyncio.to_thread(
        lambda: orjson.dumps(simulator_input(snapshot, records, settings))
    )
    return Response(body, media_type="application/json")


router.route_class = _EnvelopedRoute


@router.post("/scheduling/dryrun", openapi_extra={"requestBody": _BODY})
async def dry_run(
    request: Request,
    caller: TheCaller,
    service: TheService,
    namespace: Annotated[
        str, Query(pattern=NAME_PATTERN, description="For a job that names none.")
    ] = "default",
) -> AdviceReply:
    """What submitting the job now would do. Changes nothing."""
    body = await RequestBody.of(request, namespace)
    if (count := len(body.jobs)) != 1:
        raise InvalidJob(f"a dry run is for one job, and the request holds {count}")
    body.documents = [(source, as_job(document)) for source, document in body.documents]
    bundle = await body.read(caller)
    if bundle.flows:
        raise InvalidJob("kind: a dry run is for one job; `muster dryrun` tries each of a flow's")
    (job,), warnings = bundle.jobs, [*bundle.warnings, *skipped_objects(bundle.objects)]
    if job.schedule:
        job = await service.schedules.check(job)
        warnings.append("schedule: this answer is for one of its runs, if it were due now")
    advice = await service.advisor.dry_run(job, user_submitter(caller.name))
    advice.warnings = list(dict.fromkeys([*warnings, *advice.warnings]))
    return await _reply(caller, advice)


@router.get("/scheduling/reason/{namespace}/{workload_type}/{name}")
async def reason(
    namespace: _Name, workload_type: str, name: _Name, caller: TheCaller, service: TheService
) -> AdviceReply:
    """Why a job waits. Also for pods, Jobs and Deployments that Muster does not manage."""
    spelt = workload_type.lower()
    known = TYPES.get(spelt) or TYPES.get(spelt.removesuffix("s"))
    if known is None:
        raise BadRequest(f"workload-type: {spelt[:60]!r} is not one of {', '.join(TYPES)}")
    advice = await _reason(caller, service, known, namespace, name)
    if advice is None:
        raise JobNotFound(f"can not find workload {name} in namespace {namespace}")
    return await _reply(caller, advice)


async def _reason(
    caller: Caller, service: Service, known: WorkloadType, namespace: str, name: str
) -> Assessment | None:
    """Looks only where the caller may, so that "not found" gives nothing away."""
    store, kind = service.context.store, known.kind
    reads_jobs = await caller.may("get", JOBS, namespace)
    reads_kind = kind is not None and await caller.may("get", _resource(kind), namespace)
    if not (reads_kind or (reads_jobs and known.may_be_musters)):
        needed = _resource(kind) if kind and not known.may_be_musters else JOBS
        await caller.require("get", needed, namespace)
    if (
        reads_jobs
        and known.may_be_musters
        and (record := await store.inspect(f"{namespace}/{name}"))
    ):
        return await service.advisor.reason(record)
    workload = await service.kube.get(kind, namespace, name) if kind and reads_kind else None
    if workload is None:
        return None
    pods = await pods_of(service.kube, workload)
    # A pod that Muster schedules, for a job of its own or for a controller, waits as its job does.
    for pod in pods if reads_jobs else ():
        job = service.view.job_of_pod(key_of(pod))
        concerned = pod is workload or not pod["spec"].get("nodeName")
        if job and concerned and (record := await store.inspect(job)):
            return await service.advisor.reason(record)
    return await reason_for(service.advisor, workload, pods)


async def _reply(caller: Caller, advice: Assessment) -> AdviceReply:
    """Names only the jobs and queues of namespaces whose jobs the caller may read."""
    readable = await caller.permitted("get", JOBS, advice.namespaces())
    return AdviceReply(data=advice.worded(Reader.of(*readable)))


def _resource(kind: Kind) -> Resource:
    return Resource(kind.api_version.rpartition("/")[0], kind.plural)
