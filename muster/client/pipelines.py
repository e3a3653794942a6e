"""The client methods for schedules and flows. `submit` creates both."""

from datetime import datetime

from muster.client.operations import HttpRequest, Scope, Steps, job_path, parse, wait_at
from muster.models.flows import FlowList, FlowStatus
from muster.models.schedules import Backfill, ScheduleList, ScheduleStatus
from muster.models.wire import API_ROOT


def schedules(scope: Scope, *, all_namespaces: bool = False) -> Steps[list[ScheduleStatus]]:
    """List recurring jobs. A new one may take a moment to show."""
    return parse(ScheduleList, (yield _listing(scope, "schedules", all_namespaces))).items


def schedule(scope: Scope, name: str) -> Steps[ScheduleStatus]:
    """One recurring job's schedule."""
    path = job_path(scope, name, kind="schedules")
    return parse(ScheduleStatus, (yield HttpRequest("GET", path)))


def pause_schedule(scope: Scope, name: str) -> Steps[ScheduleStatus]:
    """Start no more runs until it is resumed."""
    path = job_path(scope, name, "pause", kind="schedules")
    return parse(ScheduleStatus, (yield HttpRequest("POST", path)))


def resume_schedule(scope: Scope, name: str) -> Steps[ScheduleStatus]:
    """Runs that fell in the pause are not made up for."""
    path = job_path(scope, name, "resume", kind="schedules")
    return parse(ScheduleStatus, (yield HttpRequest("POST", path)))


def backfill(scope: Scope, name: str, start: datetime, end: datetime) -> Steps[ScheduleStatus]:
    """Start the runs that were due from `start` to `end`, both included."""
    path = job_path(scope, name, "backfill", kind="schedules")
    body = Backfill(start=start, end=end).model_dump_json().encode()
    return parse(ScheduleStatus, (yield HttpRequest("POST", path, body=body)))


def delete_schedule(scope: Scope, name: str) -> Steps[None]:
    """Runs that have started go on."""
    yield HttpRequest("DELETE", job_path(scope, name, kind="schedules"))


def flows(scope: Scope, *, all_namespaces: bool = False) -> Steps[list[FlowStatus]]:
    """List flows, newest first and without their steps."""
    return parse(FlowList, (yield _listing(scope, "flows", all_namespaces))).items


def flow(scope: Scope, name: str) -> Steps[FlowStatus]:
    """A flow's status, with its steps."""
    return parse(FlowStatus, (yield HttpRequest("GET", job_path(scope, name, kind="flows"))))


def wait_for_flow(scope: Scope, name: str, timeout: float | None = None) -> Steps[FlowStatus]:
    """Like `wait`."""
    return wait_at(job_path(scope, name, kind="flows"), FlowStatus, timeout)


def cancel_flow(scope: Scope, name: str) -> Steps[FlowStatus]:
    """Cancel its running jobs, and start no more."""
    return parse(FlowStatus, (yield HttpRequest("DELETE", job_path(scope, name, kind="flows"))))


def _listing(scope: Scope, kind: str, all_namespaces: bool) -> HttpRequest:
    namespace = None if all_namespaces else scope.namespace
    return HttpRequest("GET", f"{API_ROOT}/{kind}", {"namespace": namespace})
