"""The pods that jobs had, and the sums of what those held."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, Executable, RowMapping, func, literal, select, union_all
from sqlalchemy.dialects import postgresql, sqlite

from activities.archive.database import in_batches
from activities.archive.identity import PodIdentity
from activities.archive.tables import AMOUNTS, AMOUNTS_LOST, pods, usage
from muster.models.history import PodPage, PodSummary, UsageKey, UsageRow

PREEMPTED = "Preempted"
DAY, HOUR, MINUTE = WIDTHS = 86400, 3600, 60
_SUMS = (*AMOUNTS, *AMOUNTS_LOST)


class UsageAccount(NamedTuple):
    """Whom a job's use is put down to."""

    namespace: str
    namespace_uid: str
    queue: str
    user: str
    group: str
    project: str


@dataclass(frozen=True)
class PodUse:
    """A pod that has held these CPUs, GiB and GPUs from `started` until `until`."""

    identity: PodIdentity
    node: str
    state: str
    exit_code: int | None
    started: float
    until: float
    ended: bool
    holds: dict[str, float]
    shared_gpus: tuple[tuple[float, int], ...] = ()
    """The claims that it pays for on behalf of other pods: since when, and how many GPUs."""


class UsageSums:
    """Additions to the table of usage."""

    def __init__(self) -> None:
        self._rows: defaultdict[tuple[int, int, UsageAccount], dict[str, float]] = defaultdict(
            lambda: dict.fromkeys(_SUMS, 0.0)
        )

    def count(self, account: UsageAccount, time: float, **amounts: float) -> None:
        for width in WIDTHS:
            row = self._rows[width, int(time // width * width), account]
            for name, amount in amounts.items():
                row[name] += amount

    def spread(self, account: UsageAccount, since: float, until: float, **rates: float) -> None:
        for width in WIDTHS if until > since else ():
            for start in range(int(since // width * width), math.ceil(until), width):
                row = self._rows[width, start, account]
                seconds = min(until, start + width) - max(since, start)
                for name, rate in rates.items():
                    row[name] += rate * seconds

    def store(self, connection: Connection) -> None:
        rows = [
            {"width": width, "start": start, "account": _digest(account)}
            | account._asdict()
            | amounts
            for (width, start, account), amounts in self._rows.items()
        ]
        if rows:
            connection.execute(_adding_usage(connection.dialect.name), rows)


@cache
def _adding_usage(dialect: str) -> Executable:
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(usage)
    added = {name: usage.c[name] + insert.excluded[name] for name in _SUMS}
    upsert: Executable = insert.on_conflict_do_update(index_elements=usage.primary_key, set_=added)
    return upsert


def charge_pods(connection: Connection, uses: Sequence[tuple[str, UsageAccount, PodUse]]) -> None:
    """Store each job's pod, and add the time that it has not been charged for yet."""
    sums = UsageSums()
    for batch in in_batches(uses):
        stored = select(pods).where(pods.c.uid.in_([use.identity.uid for *_, use in batch]))
        known = {row.uid: row for row in connection.execute(stored)}
        rows = []
        for job, account, use in batch:
            before = known.get(use.identity.uid)
            if before and before.ended:
                continue
            started = before.started if before else use.started
            charged = before.charged_until if before else started
            until = max(use.until, charged)
            state = PREEMPTED if before and before.state == PREEMPTED else use.state
            sums.spread(account, charged, until, **use.holds)
            if use.ended and state == PREEMPTED:
                lost = {f"lost_{name}": amount for name, amount in use.holds.items()}
                sums.spread(account, started, until, **lost)
            for since, gpus in use.shared_gpus:
                sums.spread(account, max(since, charged), until, gpu=gpus)
                if use.ended and state == PREEMPTED:
                    sums.spread(account, since, until, lost_gpu=gpus)
            rows.append(
                use.identity._asdict()
                | {"job": job, "node": use.node, "state": state, "exit_code": use.exit_code}
                | {"started": started, "charged_until": until, "ended": use.ended}
            )
        if replaced := [row["uid"] for row in rows if row["uid"] in known]:
            connection.execute(pods.delete().where(pods.c.uid.in_(replaced)))
        if rows:
            connection.execute(pods.insert(), rows)
    sums.store(connection)


def list_pods(
    connection: Connection,
    job: str,
    live: Collection[str],
    offset: int,
    limit: int,
    attempt: int | None = None,
    indexes: Collection[int] | None = None,
) -> PodPage:
    """`live` has the UIDs of those that have not ended. Any other went while nobody watched."""
    own = pods.c.job == job
    if attempt is not None:
        own &= pods.c.attempt == attempt
    if indexes is not None:
        own &= pods.c["index"].in_(indexes)
    order = pods.c.attempt, pods.c.task, pods.c["index"], pods.c.started, pods.c.uid
    rows = connection.execute(select(pods).where(own).order_by(*order).offset(offset).limit(limit))
    items = [_summary(row, row["uid"] in live) for row in rows.mappings()]
    total = connection.scalar(select(func.count()).where(own)) or 0
    return PodPage(
        items=items, total=total, next=offset + limit if offset + limit < total else None
    )


def report_usage(
    connection: Connection,
    by: UsageKey,
    since: float,
    until: float,
    *,
    step: int | None = None,
    namespace: str | None = None,
    namespace_uids: Collection[str] | None = None,
) -> list[UsageRow]:
    """The span is widened to whole minutes. `step` is HOUR or DAY."""
    filters = [usage.c.namespace == namespace] if namespace else []
    if namespace_uids is not None:
        filters.append(usage.c.namespace_uid.in_(namespace_uids))
    first, last = int(since // MINUTE * MINUTE), math.ceil(until / MINUTE) * MINUTE
    widths = [width for width in WIDTHS if width <= (step or DAY)]
    parts = [
        select(usage).where(
            usage.c.width == width, usage.c.start >= start, usage.c.start < end, *filters
        )
        for width, start, end in _cover(first, last, widths)
    ]
    if not parts:
        return []
    rows = union_all(*parts).subquery()
    period = (rows.c.start - rows.c.start % step if step else literal(0)).label("period")
    name, sums = rows.c[by.value], (func.sum(rows.c[each]).label(each) for each in _SUMS)
    query = select(name.label("name"), period, *sums).group_by(name, *["period"] * bool(step))
    found = [_usage_row(row, bool(step)) for row in connection.execute(query).mappings()]
    return sorted(found, key=lambda row: (row.start or 0, row.name))


def _cover(start: int, end: int, widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The fewest rows that make up a span, as ranges of one width."""
    if start >= end:
        return
    width, *finer = widths
    first, last = math.ceil(start / width) * width, end // width * width
    if first >= last:
        yield from _cover(start, end, finer)
        return
    yield from _cover(start, first, finer)
    yield width, first, last
    yield from _cover(last, end, finer)


def _usage_row(row: RowMapping, stepped: bool) -> UsageRow:
    hours = {name: round(row[name] / HOUR, 9) for name in _SUMS}
    return UsageRow(
        name=row["name"],
        start=datetime.fromtimestamp(row["period"], UTC) if stepped else None,
        jobs=round(row["jobs"]),
        cpu_hours=hours["cpu"],
        memory_gib_hours=hours["memory"],
        gpu_hours=hours["gpu"],
        mean_wait_seconds=round(row["wait"] / (row["jobs"] or 1), 3),
        preemptions=round(row["preemptions"]),
        lost_cpu_hours=hours["lost_cpu"],
        lost_memory_gib_hours=hours["lost_memory"],
        lost_gpu_hours=hours["lost_gpu"],
    )


def _summary(row: RowMapping, live: bool) -> PodSummary:
    ended = row["ended"] or not live
    unseen = ended and not row["ended"] and row["state"] != PREEMPTED
    return PodSummary(
        **{name: row[name] for name in (*PodIdentity._fields, "node", "exit_code")}
        | {"containers": row["containers"].split(",")},
        state="Stopped" if unseen else row["state"],
        started_at=datetime.fromtimestamp(row["started"], UTC),
        finished_at=datetime.fromtimestamp(row["charged_until"], UTC) if ended else None,
    )


def _digest(account: UsageAccount) -> bytes:
    return hashlib.sha256(ascii(tuple(account)).encode()).digest()[:16]
