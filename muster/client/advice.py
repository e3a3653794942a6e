"""The client methods that ask about scheduling and change nothing."""

import json
from urllib.parse import quote

from muster.client.operations import HttpRequest, Scope, Steps, _document, job_path, parse
from muster.errors import MusterError
from muster.models.advice import Advice, AdviceReply
from muster.models.job import Job
from muster.models.wire import API_ROOT, BadRequest
from muster.values.base import Json


def dry_run(scope: Scope, job: Job | Json) -> Steps[Advice]:
    """What submitting now would do. Takes a job, a manifest, or `replicas` and a `template`."""
    body, params = json.dumps(_document(job)).encode(), {"namespace": scope.namespace}
    return _advice((yield HttpRequest("POST", f"{API_ROOT}/scheduling/dryrun", params, body)))


def why(scope: Scope, name: str, workload_type: str = "job") -> Steps[Advice]:
    """Why a job waits, and when it will start. The type may also be `pod` or `deployment`."""
    if not workload_type.isalpha():
        raise BadRequest(f"{workload_type!r} is not a workload type, such as job or pod")
    *_, namespace, name = job_path(scope, name).split("/")
    path = f"{API_ROOT}/scheduling/reason/{namespace}/{quote(workload_type)}/{name}"
    return _advice((yield HttpRequest("GET", path)))


def snapshot(scope: Scope) -> Steps[Json]:
    """The live cluster as a `List` that `muster simulate` reads."""
    reply = yield HttpRequest("GET", f"{API_ROOT}/snapshot", extra_seconds=120)
    try:
        cluster: Json = json.loads(reply)
    except ValueError as error:
        raise MusterError(f"the server's answer is not a snapshot: {error}") from error
    return cluster


def _advice(reply: bytes) -> Advice:
    envelope = parse(AdviceReply, reply)
    if envelope.data is None:
        raise MusterError(f"the server's answer has no data: {envelope.message}")
    return envelope.data
