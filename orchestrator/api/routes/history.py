"""The routes that read the archive: history, usage, and a job's pods."""

import base64
import time
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import Query

from activities.archive import usage
from activities.archive.history import HistoryFilter, Position, list_runs
from muster.models.history import MAX_HISTORY_PAGE, HistoryPage, PodPage, UsageKey, UsageReport
from muster.models.status import Phase
from muster.models.wire import MAX_PAGE, BadRequest
from muster.values.ranges import parse_ranges
from orchestrator.api.access import JOBS, Caller
from orchestrator.api.context import (
    NAME_PATTERN,
    JobToRead,
    RunUid,
    TheCaller,
    TheService,
    as_seen_by,
    new_router,
)
from orchestrator.backend.history import find_job, present_pods
from orchestrator.service import Service
from scheduler.kube import kinds

router = new_router("history")

_Namespace = Annotated[
    str | None, Query(pattern=NAME_PATTERN, description="Default: all that the caller may see.")
]
_Time = Annotated[datetime | None, Query(description="With no zone, UTC.")]
_STEPS = {"hour": usage.HOUR, "day": usage.DAY, None: None}


@router.get("/history")
async def list_history(
    caller: TheCaller,
    service: TheService,
    namespace: _Namespace = None,
    user: Annotated[str | None, Query(description="The submitter.")] = None,
    queue: str | None = None,
    phase: Annotated[list[Phase] | None, Query()] = None,
    since: _Time = None,
    until: _Time = None,
    search: Annotated[str, Query(description="Part of `namespace/name`.")] = "",
    label: Annotated[
        list[str] | None, Query(max_length=16, description="`key=value`, or a key.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_HISTORY_PAGE)] = 100,
    cursor: Annotated[str | None, Query(description="`next` of the page before.")] = None,
) -> HistoryPage:
    """Every run that has ended, the latest first. `since` and `until` are about its end."""
    wanted = HistoryFilter(
        namespace=namespace,
        namespace_uids=await _visible(caller, service, namespace),
        user=user,
        queue=queue,
        phases=phase or (),
        since=_seconds(since),
        until=_seconds(until),
        search=search,
        labels=label or (),
    )
    after = _read_cursor(cursor) if cursor else None
    await service.archiver.catch_up()
    items, last = await service.context.archive.database.read(list_runs, wanted, after, limit)
    following = last and base64.urlsafe_b64encode("{!r} {}".format(*last).encode()).decode()
    return HistoryPage(items=await as_seen_by(caller, items), next=following)


@router.get("/usage")
async def get_usage(
    caller: TheCaller,
    service: TheService,
    by: UsageKey = UsageKey.QUEUE,
    namespace: _Namespace = None,
    since: _Time = None,
    until: _Time = None,
    step: Annotated[Literal["hour", "day"] | None, Query(description="A row for each.")] = None,
) -> UsageReport:
    """What pods held, running ones included, in the namespaces whose jobs the caller may list."""
    start, end = _seconds(since) or 0, _seconds(until)
    if end is not None and end < start:
        raise BadRequest("until: it is before `since`")
    visible = await _visible(caller, service, namespace)
    await service.archiver.catch_up(charge=True)
    rows = await service.context.archive.database.read(
        usage.report_usage,
        by,
        start,
        time.time() if end is None else end,
        step=_STEPS[step],
        namespace=namespace,
        namespace_uids=visible,
    )
    return UsageReport(items=rows)


@router.get("/jobs/{namespace}/{name}/pods")
async def list_pods(
    job: JobToRead,
    service: TheService,
    uid: RunUid = None,
    attempt: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
    indexes: Annotated[
        str | None, Query(pattern=r"^\d{1,9}([-,]\d{1,9})*$", description="Such as `0-49,70`.")
    ] = None,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 500,
) -> PodPage:
    """The pods of every attempt that have had a node, those that have gone included."""
    run = await find_job(service.context, *job, uid)
    await service.archiver.catch_up()
    present = {pod.uid for pod in present_pods(service.context, run)}
    return await service.context.archive.database.read(
        usage.list_pods, run.id, present, offset, limit, attempt, _indexes(indexes)
    )


def _indexes(text: str | None) -> list[int] | None:
    try:
        if len(indexes := parse_ranges(text or "")) > MAX_PAGE:
            raise ValueError(f"at most {MAX_PAGE:,} at a time")
    except ValueError as error:
        raise BadRequest(f"indexes: {error}") from error
    return indexes or None


async def _visible(caller: Caller, service: Service, namespace: str | None) -> list[str] | None:
    """The UIDs of the namespaces that the caller may see, or None for all that ever were."""
    if await caller.may("list", JOBS):
        return None
    if namespace:
        await caller.require("list", JOBS, namespace)
    present = (each["metadata"]["name"] for each in service.view.objects[kinds.NAMESPACE].values())
    names = [namespace] if namespace else await caller.permitted("list", JOBS, present)
    return [uid for name in names if (uid := service.context.archive.namespace_uid(name))]


def _seconds(moment: datetime | None) -> float | None:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


def _read_cursor(cursor: str) -> Position:
    try:
        finished, job = base64.urlsafe_b64decode(cursor).decode("ascii").split(" ")
        if not job.isprintable():
            raise ValueError(job)
        return float(finished), job
    except ValueError as error:
        raise BadRequest("cursor: not the `next` of an earlier page") from error
