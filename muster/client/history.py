"""The client methods that read the archive."""

import sys
from collections.abc import Iterable
from datetime import datetime

from muster.client.operations import HttpRequest, Scope, Steps, job_path, parse
from muster.models.history import (
    MAX_HISTORY_PAGE,
    HistoryPage,
    ListedJob,
    PodPage,
    PodSummary,
    UsageReport,
    UsageRow,
)
from muster.models.status import Phase
from muster.models.wire import API_ROOT, MAX_PAGE


def history(
    scope: Scope,
    namespace: str | None = None,
    *,
    all_namespaces: bool = False,
    user: str | None = None,
    queue: str | None = None,
    phases: Iterable[Phase] = (),
    since: datetime | None = None,
    until: datetime | None = None,
    search: str | None = None,
    labels: Iterable[str] = (),
    limit: int | None = 100,
) -> Steps[list[ListedJob]]:
    """Runs that have ended, the latest first. A label is `key=value`, or a key."""
    filters = {
        "namespace": None if all_namespaces else namespace or scope.namespace,
        "user": user,
        "queue": queue,
        "phase": [str(phase) for phase in phases],
        "search": search,
        "label": list(labels),
        **_span(since, until),
    }
    found: list[ListedJob] = []
    cursor = None
    while (left := (sys.maxsize if limit is None else limit) - len(found)) > 0:
        params = {**filters, "limit": min(left, MAX_HISTORY_PAGE), "cursor": cursor}
        page = parse(HistoryPage, (yield HttpRequest("GET", f"{API_ROOT}/history", params)))
        found += page.items
        if not (cursor := page.next):
            break
    return found


def usage(
    scope: Scope,
    by: str = "queue",
    *,
    namespace: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Steps[list[UsageRow]]:
    """What jobs held, by `queue`, `user`, `namespace`, `group` or `project`."""
    params = {"by": str(by), "namespace": namespace, **_span(since, until)}
    return parse(UsageReport, (yield HttpRequest("GET", f"{API_ROOT}/usage", params))).items


def pods(scope: Scope, name: str, *, uid: str | None = None) -> Steps[list[PodSummary]]:
    """The pods of all the job's attempts, with their nodes."""
    found: list[PodSummary] = []
    offset: int | None = 0
    while offset is not None:
        params = {"uid": uid, "offset": offset, "limit": MAX_PAGE}
        page = parse(PodPage, (yield HttpRequest("GET", job_path(scope, name, "pods"), params)))
        found += page.items
        offset = page.next
    return found


def _span(since: datetime | None, until: datetime | None) -> dict[str, str | None]:
    """A time with no zone is this machine's."""
    times = {"since": since, "until": until}
    return {key: time.astimezone().isoformat() if time else None for key, time in times.items()}
