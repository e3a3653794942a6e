"""The routes that stream a job's logs."""

import json
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Query
from fastapi.responses import StreamingResponse

from muster.models.wire import LogFrame, LogProgress
from orchestrator.api.access import LOGS
from orchestrator.api.context import (
    NAME_PATTERN,
    JobToRead,
    RunUid,
    TheCaller,
    TheService,
    new_router,
)
from orchestrator.backend.log_query import LogPiece, LogQuery
from orchestrator.backend.logs import open_logs

_LOGS = "/jobs/{namespace}/{name}/logs"
_FRAMES = "application/x-ndjson"
# A browser must not take a log for a page, nor a proxy hold its lines back.
_HEADERS = {"X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}

router = new_router("jobs")


async def _query(
    job: JobToRead,
    caller: TheCaller,
    follow: Annotated[bool, Query(description="Go on until the job ends.")] = False,
    pod: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    container: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    attempt: Annotated[int | None, Query(ge=1, description="Default: all.")] = None,
    task: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    rank: Annotated[int | None, Query(ge=0)] = None,
    index: Annotated[int | None, Query(ge=0, description="In its task or sweep.")] = None,
    uid: RunUid = None,
    tail: Annotated[
        int | None, Query(ge=0, lt=2**31, description="Earlier lines of each container.")
    ] = None,
    prefix: Annotated[
        bool | None, Query(description="Start lines with `[pod]`. Default: with several pods.")
    ] = None,
) -> LogQuery:
    await caller.require("get", LOGS, job.namespace)
    return LogQuery(
        *job, follow, pod, container, attempt, task, rank, index, tail, prefix, LogProgress(uid=uid)
    )


TheQuery = Annotated[LogQuery, Depends(_query)]


@router.get(
    _LOGS,
    response_class=StreamingResponse,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def get_logs(query: TheQuery, service: TheService) -> StreamingResponse:
    """Of every attempt, interleaved by time, whether or not the pods still exist."""
    pieces = await open_logs(service.jobs, service.context, query)
    text = (piece.text async for piece in pieces if piece.text)
    return StreamingResponse(text, media_type="text/plain; charset=utf-8", headers=_HEADERS)


@router.post(_LOGS, response_class=StreamingResponse, responses={200: {"model": LogFrame}})
async def resume_logs(
    query: TheQuery, progress: LogProgress, service: TheService
) -> StreamingResponse:
    """The same as lines of JSON. After a break, send their `uid` and `positions` to any replica."""
    progress.uid = progress.uid or query.progress.uid
    pieces = await open_logs(service.jobs, service.context, replace(query, progress=progress))
    return StreamingResponse(_frames(pieces), media_type=_FRAMES, headers=_HEADERS)


async def _frames(pieces: AsyncIterator[LogPiece]) -> AsyncIterator[str]:
    async for piece in pieces:
        text = piece.text.decode(errors="replace")
        positions = piece.positions or {}
        yield _line(LogFrame(text=text, attempt=piece.attempt, uid=piece.uid, positions=positions))
    yield _line(LogFrame(end=True))


def _line(frame: LogFrame) -> str:
    """In ASCII, because readers end lines at Unicode's separators too."""
    return json.dumps(frame.model_dump(exclude_defaults=True)) + "\n"
