"""Each client method once, free of I/O: it yields requests and is sent their replies."""

import json
import math
import string
import time
import uuid
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from muster.errors import MusterError, Unavailable
from muster.models.history import ListedJob
from muster.models.job import Job
from muster.models.reports import NodeReport, QueueReport
from muster.models.secret_env import values_document
from muster.models.status import JobStatus, Phase, PodResult, ResultPage, with_results
from muster.models.wire import (
    API_ROOT,
    IDEMPOTENCY_KEY,
    MAX_PAGE,
    BadRequest,
    JobPage,
    NodeList,
    QueueList,
    SubmittedJob,
    SubmittedJobs,
    TakenNumbers,
    TooManyRequests,
)
from muster.values.base import Json, Model

_POLL_SECONDS = 25
_REPEAT_SECONDS = 20
OUTAGE_PATIENCE_SECONDS = 300

T = TypeVar("T")
M = TypeVar("M", bound=Model)
S = TypeVar("S", bound=JobStatus)


class WaitTimeout(MusterError):
    """The wait ended before the job did. The job goes on."""

    def __init__(self, status: JobStatus) -> None:
        super().__init__(f"timed out: {status.namespace}/{status.name} is still {status.phase}")
        self.status = status


@dataclass(frozen=True)
class HttpRequest:
    """One request to the API, described so that the sync or the async client can send it."""

    method: str
    path: str
    params: Mapping[str, Any] = field(default_factory=dict)
    body: bytes | None = None
    media_type: str = "application/json"
    extra_seconds: float = 0
    """How long the server may take beyond the client's timeout."""
    delay: float = 0
    headers: Mapping[str, str] = field(default_factory=dict)


Steps = Generator[HttpRequest, bytes, T]


class Scope(Protocol):
    """What an operation needs of its client: the default namespace."""

    namespace: str


def submit(
    scope: Scope,
    job: Job | Json,
    *,
    idempotency_key: str | None = None,
    secret_env: Mapping[str, str] | None = None,
) -> Steps[SubmittedJob]:
    """Submit a job, or one manifest. If the same job is active already, returns its status."""
    reply = yield from submit_all(
        scope, [job], idempotency_key=idempotency_key, secret_env=secret_env
    )
    return reply.items[0]


def submit_all(
    scope: Scope,
    jobs: Iterable[Job | Json] | str | bytes,
    *,
    idempotency_key: str | None = None,
    secret_env: Mapping[str, str] | None = None,
    secret_env_of: str | None = None,
) -> Steps[SubmittedJobs]:
    """Submit jobs, or the text of a YAML or JSON file. All are checked before any is submitted.

    Calls with one `idempotency_key` are one request. Each call has its own unless it is given one.
    `secret_env` has the values of the names in the jobs' `secretEnv`. Any that it lacks are those
    of the job `secret_env_of`.
    """
    secrets = [values_document(secret_env or {}, secret_env_of)] * bool(secret_env or secret_env_of)
    if isinstance(jobs, str | bytes):
        if secrets:
            raise BadRequest("secret values go with a list of jobs, not with a file's text")
        body, media_type = jobs.encode() if isinstance(jobs, str) else jobs, "application/yaml"
    else:
        documents = [*map(_document, jobs), *secrets]
        body, media_type = json.dumps(documents).encode(), "application/json"
    params = {"namespace": scope.namespace, "list": True}
    key = quote(idempotency_key or str(uuid.uuid4()), safe=string.punctuation, errors="replace")
    request = HttpRequest(
        "POST", f"{API_ROOT}/jobs", params, body, media_type, 300, headers={IDEMPOTENCY_KEY: key}
    )
    return parse(SubmittedJobs, (yield from _repeating(request)))


def take_job_numbers(scope: Scope, count: int = 1) -> Steps[int]:
    """The first of `count` numbers in a row that no other job has."""
    params = {"namespace": scope.namespace, "count": count}
    reply = yield from _repeating(HttpRequest("POST", f"{API_ROOT}/job-numbers", params))
    return parse(TakenNumbers, reply).first


def _repeating(request: HttpRequest) -> Steps[bytes]:
    """Sends the request again for a while, if it may have taken effect without an answer."""
    deadline = math.inf
    while True:
        try:
            return (yield request)
        except Unavailable as error:
            never_sent = deadline == math.inf and isinstance(error.__cause__, httpx.ConnectError)
            deadline = min(deadline, time.monotonic() + _REPEAT_SECONDS)
            if never_sent or isinstance(error, TooManyRequests) or time.monotonic() > deadline:
                raise
        request = replace(request, delay=1.0)


def jobs(
    scope: Scope,
    namespace: str | None = None,
    *,
    all_namespaces: bool = False,
    phases: Iterable[Phase] = (),
    queue: str | None = None,
    search: str | None = None,
) -> Steps[list[ListedJob]]:
    """List jobs, oldest first, without their timelines and results."""
    filters = {
        "namespace": None if all_namespaces else namespace or scope.namespace,
        "phase": [str(phase) for phase in phases],
        "queue": queue,
        "search": search,
        "limit": MAX_PAGE,
    }
    found: list[ListedJob] = []
    cursor = None
    while True:
        reply = yield HttpRequest("GET", f"{API_ROOT}/jobs", {**filters, "cursor": cursor})
        page = parse(JobPage, reply)
        found += page.items
        if not (cursor := page.next):
            return found


def status(
    scope: Scope, name: str, *, all_results: bool = True, uid: str | None = None
) -> Steps[JobStatus]:
    """A job's status. Here and elsewhere, `name` may be `namespace/name`.

    A finished job's has every result, unless `all_results` is false. `uid` names an earlier run.
    """
    found = parse(JobStatus, (yield HttpRequest("GET", job_path(scope, name), {"uid": uid})))
    return (yield from _completed(scope, found)) if all_results else found


def _completed(scope: Scope, job: JobStatus) -> Steps[JobStatus]:
    if not (job.phase.final and job.results_omitted):
        return job
    path = job_path(scope, f"{job.namespace}/{job.name}", "results")
    rows: list[PodResult] = []
    number: int | None = 0
    while number is not None:
        request = HttpRequest("GET", path, {"page": number, "uid": job.uid})
        page = parse(ResultPage, (yield from _repeating(request)))
        rows += page.items
        number = page.next
    return with_results(job, rows)


def spec(scope: Scope, name: str, *, uid: str | None = None) -> Steps[Job]:
    """The job in its native form."""
    return parse(Job, (yield HttpRequest("GET", job_path(scope, name, "spec"), {"uid": uid})))


def wait(
    scope: Scope, name: str, timeout: float | None = None, *, all_results: bool = True
) -> Steps[JobStatus]:
    """Return the final status, whatever it is, or raise WaitTimeout. Rides out a restart."""
    ended = yield from wait_at(job_path(scope, name), JobStatus, timeout)
    return (yield from _completed(scope, ended)) if all_results else ended


def wait_at(path: str, model: type[S], timeout: float | None) -> Steps[S]:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    latest = parse(model, (yield HttpRequest("GET", path)))
    answered, delay = time.monotonic(), 0.0
    while not latest.phase.final:
        seconds = round(min(deadline - time.monotonic(), _POLL_SECONDS), 3)
        if seconds <= 0:
            raise WaitTimeout(latest)
        params = {"timeout": seconds}
        try:
            reply = yield HttpRequest(
                "GET", f"{path}/wait", params, extra_seconds=seconds, delay=delay
            )
        except Unavailable:
            if time.monotonic() - answered > OUTAGE_PATIENCE_SECONDS:
                raise
            delay = min(1.0, seconds)
        else:
            latest, answered, delay = parse(model, reply), time.monotonic(), 0.0
    return latest


def logs(
    scope: Scope,
    name: str,
    *,
    pod: str | None = None,
    container: str | None = None,
    attempt: int | None = None,
    task: str | None = None,
    rank: int | None = None,
    index: int | None = None,
    uid: str | None = None,
    tail: int | None = None,
    prefix: bool | None = None,
) -> Steps[str]:
    """What the job's pods have written so far."""
    params = {"pod": pod, "container": container, "tail": tail, "prefix": prefix}
    params |= {"attempt": attempt, "task": task, "rank": rank, "index": index, "uid": uid}
    reply = yield HttpRequest("GET", job_path(scope, name, "logs"), params, extra_seconds=60)
    return reply.decode(errors="replace")


def cancel(scope: Scope, name: str, *, indexes: str | None = None) -> Steps[JobStatus]:
    """Stop the job and keep its status. With `indexes`, such as `3,10-20`, only those elements."""
    if indexes is not None:
        path = job_path(scope, name, "cancel-elements")
        return parse(JobStatus, (yield HttpRequest("POST", path, {"indexes": indexes})))
    return parse(JobStatus, (yield HttpRequest("DELETE", job_path(scope, name))))


def delete(scope: Scope, name: str) -> Steps[None]:
    """Cancel the job if need be, then remove it, its logs and the volumes that it created."""
    yield HttpRequest("POST", job_path(scope, name, "purge"), extra_seconds=300)


def hold(scope: Scope, name: str) -> Steps[JobStatus]:
    """Hold the job until it is released. If it is running, its pods stop."""
    return parse(JobStatus, (yield HttpRequest("POST", job_path(scope, name, "hold"))))


def release(scope: Scope, name: str) -> Steps[JobStatus]:
    """Let a held job start."""
    return parse(JobStatus, (yield HttpRequest("POST", job_path(scope, name, "release"))))


def requeue(scope: Scope, name: str) -> Steps[JobStatus]:
    """Stop the job's pods and return it to its queue."""
    return parse(JobStatus, (yield HttpRequest("POST", job_path(scope, name, "requeue"))))


def checkpoint(scope: Scope, name: str) -> Steps[JobStatus]:
    """Say that the running job has just saved its work."""
    return parse(JobStatus, (yield HttpRequest("POST", job_path(scope, name, "checkpoint"))))


def modify(
    scope: Scope,
    name: str,
    *,
    queue: str | None = None,
    priority: int | None = None,
    resources: dict[str, Json] | None = None,
) -> Steps[JobStatus]:
    """Change a waiting job. `resources` is by task: `{"worker": {"requests": {"cpu": "2"}}}`."""
    fields = {"queue": queue, "priority": priority, "resources": resources}
    body = json.dumps({key: value for key, value in fields.items() if value is not None})
    return parse(JobStatus, (yield HttpRequest("PATCH", job_path(scope, name), body=body.encode())))


def queues(scope: Scope) -> Steps[list[QueueReport]]:
    """Every queue's settings and use."""
    return parse(QueueList, (yield HttpRequest("GET", f"{API_ROOT}/queues"))).items


def nodes(scope: Scope) -> Steps[list[NodeReport]]:
    """Every node's size and use."""
    return parse(NodeList, (yield HttpRequest("GET", f"{API_ROOT}/nodes"))).items


def put_back(scope: Scope, node: str) -> Steps[NodeReport]:
    """Let jobs use a node that was set aside, and forget its failures."""
    if node in ("", ".", "..") or "/" in node:
        raise BadRequest(f"{node!r} is not a node's name")
    path = f"{API_ROOT}/nodes/{quote(node, safe='')}/put-back"
    return parse(NodeList, (yield HttpRequest("POST", path))).items[0]


def job_path(scope: Scope, name: str, *rest: str, kind: str = "jobs") -> str:
    parts = name.split("/") if "/" in name else [scope.namespace, name]
    if len(parts) != 2 or any(part in ("", ".", "..") or "/" in part for part in parts):
        raise BadRequest(f"{'/'.join(parts)!r} is not a job's name or namespace/name")
    quoted = (quote(part, safe="", errors="replace") for part in parts)
    return "/".join([API_ROOT, kind, *quoted, *rest])


def parse(model: type[M], reply: bytes) -> M:
    try:
        return model.model_validate_json(reply)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise MusterError(f"the server's answer is not a {model.__name__}: {cause}") from error


def _document(job: Job | Json) -> Json:
    if not isinstance(job, Job):
        return job
    # A job that was given no namespace takes the client's.
    unset = set() if "namespace" in job.model_fields_set else {"namespace"}
    return {key: value for key, value in job.to_json().items() if key not in unset}
