"""Gives a reader the archive's part of a job's logs."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from activities.archive.archive import Archive
from activities.archive.health import ArchiveUnavailable
from activities.archive.identity import ContainerRun, PodIdentity
from activities.archive.log_chunks import (
    START,
    LogPlace,
    StoredLog,
    attempts_with_pods,
    logs_of,
    pods_lacking_logs,
)
from activities.archive.log_reader import LogReader, interleave, start_of_tail
from muster.models.wire import LogPosition
from orchestrator.backend.history import FoundRun
from orchestrator.backend.log_query import LogPiece, labelled
from scheduler.concurrency import map_concurrently
from scheduler.records.pods import JobPod

_PIECE_BYTES = 64 << 10
_PATIENCE_SECONDS = 5.0
_LOSSES = "PodEvicted", "NodeLost"


class Unread(NamedTuple):
    """What went while no replica was reading, and so left not even the start of a log."""

    pods: Sequence[PodIdentity] = ()
    attempts: Sequence[int] = ()
    """Those of which no pod is known at all."""


async def stored_logs(archive: Archive, job: FoundRun, pods: Sequence[JobPod]) -> list[StoredLog]:
    """The job's logs, with these pods' brought up to date."""
    if not job.has_logs:
        return []
    await archive.collector.catch_up(job.id, pods)
    try:
        logs = await asyncio.wait_for(archive.database.read(logs_of, job.id), _PATIENCE_SECONDS)
    except TimeoutError as error:
        raise archive.database.health.failed(error, writing=False) from error
    return sorted(
        logs, key=lambda log: (log.pod.attempt, log.pod.task, log.pod.index, log.first_time)
    )


async def unread_of(
    archive: Archive, job: FoundRun, present: Collection[str], known: Collection[PodIdentity]
) -> Unread:
    """`present` has the UIDs of the pods that exist, and `known` also the pods that have logs."""
    if job.has_logs and not archive.database.health.problem:
        with suppress(ArchiveUnavailable, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                pods = [
                    pod
                    for pod, ran in await archive.database.read(pods_lacking_logs, job.id)
                    if pod.uid not in present
                    and (ran or pod.uid not in archive.collector.unstarted)
                ]
                blank = set(range(1, job.status.attempts)) - {pod.attempt for pod in known}
                if not (blank and any(entry.reason in _LOSSES for entry in job.status.timeline)):
                    return Unread(pods)
                blank -= await archive.database.read(attempts_with_pods, job.id)
                return Unread(pods, sorted(blank))
    return Unread()


async def stored_pieces(
    archive: Archive,
    logs: Sequence[StoredLog],
    positions: Mapping[str, LogPosition],
    tail: int | None,
    label: Callable[[PodIdentity, ContainerRun], bytes],
) -> AsyncIterator[LogPiece]:
    """The lines that follow `positions`, interleaved by time."""

    async def open_log(log: StoredLog) -> LogReader:
        place = START
        if given := positions.get(log.run.key):
            place = given.time, sys.maxsize if given.offset is None else given.offset
        elif tail is not None:
            place = await start_of_tail(archive.database, archive.store, log, tail)
        return LogReader(archive.database, archive.store, log, place)

    readers = await map_concurrently(open_log, logs, limit=8)
    labels = {reader: label(reader.log.pod, reader.log.run) for reader in readers}
    if tail is not None:
        yield _piece([], {r.log.run.key: r.place for r in readers if START < r.place <= r.log.end})
    texts: list[bytes] = []
    size, attempt = 0, None
    places: dict[str, LogPlace] = {}
    async for reader, text in interleave([r for r in readers if r.place < r.log.end]):
        if texts and (size >= _PIECE_BYTES or reader.log.pod.attempt != attempt):
            yield _piece(texts, places, attempt)
            texts, size, places = [], 0, {}
        texts.append(labelled(labels[reader], text))
        size, attempt = size + len(texts[-1]), reader.log.pod.attempt
        places[reader.log.run.key] = reader.place
    if texts:
        yield _piece(texts, places, attempt)


def _piece(texts: list[bytes], places: dict[str, LogPlace], attempt: int | None = None) -> LogPiece:
    positions = {key: LogPosition(time=time, offset=end) for key, (time, end) in places.items()}
    return LogPiece(b"".join(texts), positions, attempt=attempt)
