"""The routes that move files: for users with their own token, and for pods with their job's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import APIRouter, Depends, Header, Path, Query, Request
from fastapi.responses import PlainTextResponse, StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from activities.archive.files.artifacts import note_problem
from activities.archive.files.uploads import upload_scope
from muster.errors import InvalidJob, Unavailable
from muster.files.listing import BATCH_PIECES, DIGEST
from muster.files.transfer import split_frames
from muster.models.files import FileSets, PodFiles, UploadLimits
from muster.models.wire import API_ROOT, BadRequest
from orchestrator.api.access import JOBS, LOGS
from orchestrator.api.context import (
    NAME_PATTERN,
    JobToRead,
    RunUid,
    TheCaller,
    TheService,
    new_router,
)
from orchestrator.backend.files import CallingPod
from orchestrator.backend.history import FoundRun, find_job
from scheduler.kube import kinds

_TRANSFERS_PER_NAMESPACE = 4
"""Each holds a batch in memory. A slow one keeps only its own namespace waiting."""
_BODY_SECONDS = 300
_WRITE_BYTES = 256 << 10
_turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

_Name = Annotated[str, Path(pattern=NAME_PATTERN)]
_Source = Annotated[str, Query(pattern=r"^[-a-z0-9/]{1,200}$")]

router = new_router("files")
pod_router = APIRouter(prefix=API_ROOT + "/pod-files/{namespace}/{name}", include_in_schema=False)


async def _upload_scope(namespace: _Name, caller: TheCaller, service: TheService) -> str:
    await caller.require("create", JOBS, namespace)
    service.context.tenancy.policy(namespace)
    if uid := service.context.archive.namespace_uid(namespace):
        return upload_scope(uid)
    if made := await service.kube.get(kinds.NAMESPACE, None, namespace):
        return upload_scope(made["metadata"]["uid"])
    raise InvalidJob(f"namespace: there is no namespace {namespace}")


async def _run(
    job: JobToRead, caller: TheCaller, service: TheService, uid: RunUid = None
) -> FoundRun:
    await caller.require("get", LOGS, job.namespace)
    return await find_job(service.context, *job, uid)


async def _pod(
    namespace: _Name,
    name: _Name,
    service: TheService,
    authorization: Annotated[str, Header()] = "",
    muster_pod: Annotated[str, Header(pattern=r"^[-.a-z0-9/]{0,300}$")] = "",
) -> CallingPod:
    token = authorization.removeprefix("Bearer ")
    return await service.files.identify(namespace, name, muster_pod, token)


_Scope = Annotated[str, Depends(_upload_scope)]
_Run = Annotated[FoundRun, Depends(_run)]
_Pod = Annotated[CallingPod, Depends(_pod)]


@router.get("/uploads/{namespace}")
async def upload_limits(_: _Scope, service: TheService) -> UploadLimits:
    return UploadLimits(max_size=service.context.archive.uploads.max_size)


@router.post("/uploads/{namespace}/listing", response_class=PlainTextResponse)
async def upload_listing(scope: _Scope, request: Request, service: TheService) -> str:
    """Answers with the digests of the missing pieces. With none, a job can name its SHA-256."""
    async with _body(request) as data:
        return "\n".join(await service.context.archive.uploads.add_listing(scope, bytes(data)))


@router.post("/uploads/{namespace}/pieces", status_code=204)
async def upload_pieces(scope: _Scope, request: Request, service: TheService) -> None:
    """Each piece follows its length, in four bytes with the highest first."""
    async with _body(request) as data:
        await service.context.archive.uploads.add_pieces(scope, split_frames(data))


@router.get("/jobs/{namespace}/{name}/files")
async def list_files(
    run: _Run,
    service: TheService,
    task: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    index: Annotated[int | None, Query(ge=0)] = None,
) -> FileSets:
    """What each of the job's pods has kept."""
    return await service.files.kept(run, task, index)


@router.post("/jobs/{namespace}/{name}/files/content", response_class=StreamingResponse)
async def read_files(
    run: _Run, source: _Source, request: Request, service: TheService
) -> StreamingResponse:
    """The listing or the pieces whose digests are in the body, one after another."""
    return _Content(await service.files.read_kept(run.id, source, await _digests(request)))


@pod_router.post("/start", response_model_exclude_none=True)
async def start_pod(pod: _Pod, service: TheService) -> PodFiles:
    return await service.files.start(pod)


@pod_router.post("/content")
async def read_as_pod(
    pod: _Pod, source: _Source, request: Request, service: TheService
) -> StreamingResponse:
    return _Content(await service.files.read_as(pod, source, await _digests(request)))


@pod_router.post("/pieces", status_code=204)
async def keep_pieces(pod: _Pod, request: Request, service: TheService) -> None:
    kept = service.context.archive.artifacts
    async with _body(request) as data:
        await kept.add_pieces(pod.owner, pod.identity.uid, split_frames(data))


@pod_router.post("/listing", response_class=PlainTextResponse)
async def keep_listing(
    pod: _Pod, request: Request, service: TheService, final: bool = False, problem: str = ""
) -> str:
    kept = service.context.archive.artifacts
    async with _body(request) as data:
        missing = await kept.add_listing(pod.owner, pod.identity.uid, bytes(data), final, problem)
    return "\n".join(missing)


@pod_router.post("/problem", status_code=204)
async def report_problem(pod: _Pod, service: TheService, text: str) -> None:
    await service.context.archive.database.write(note_problem, pod.owner, pod.identity.uid, text)


def _turn(request: Request, direction: str) -> asyncio.Semaphore:
    """Reads take turns of their own, so that a starting gang delays no stopping pod's save."""
    key = f"{direction} {request.path_params['namespace']}"
    return _turns.setdefault(key, asyncio.Semaphore(_TRANSFERS_PER_NAMESPACE))


@asynccontextmanager
async def _body(request: Request) -> AsyncIterator[bytearray]:
    async with _turn(request, "in"):
        data = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for part in request.stream():
                    data += part
        except (TimeoutError, ClientDisconnect):
            raise Unavailable("the request's body did not come in time") from None
        yield data


async def _digests(request: Request) -> list[str]:
    digests = (await request.body()).decode(errors="replace").split()
    if not (0 < len(digests) <= BATCH_PIECES and all(map(DIGEST.fullmatch, digests))):
        raise BadRequest(f"the body is not 1 to {BATCH_PIECES:,} SHA-256 digests")
    return digests


class _Content(StreamingResponse):
    """Sent in its turn and in small writes, so that waiting readers cost no memory."""

    def __init__(self, content: AsyncIterator[bytes]) -> None:
        parts = (
            data[start : start + _WRITE_BYTES]
            async for data in content
            for start in range(0, len(data), _WRITE_BYTES)
        )
        super().__init__(parts, media_type="application/octet-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with _turn(Request(scope), "out"), asyncio.timeout(_BODY_SECONDS):
            await super().__call__(scope, receive, send)
