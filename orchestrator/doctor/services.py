"""Checks of what runs: Temporal, Muster's workers, its API and its metrics."""

from datetime import UTC, datetime, timedelta

import httpx
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.archive.archive import DATABASE, STORE
from muster.client.connection import Connection
from muster.errors import MusterError
from muster.models.wire import Readiness
from orchestrator.doctor.finding import Finding
from orchestrator.settings import Settings
from orchestrator.setup import missing_search_attributes
from orchestrator.temporal.client import connect

_TIMEOUT = timedelta(seconds=10)
_POLL_LIFE = timedelta(minutes=2)
"""A poll lasts a minute, and Temporal remembers a poller for five."""
_START = "Start `muster serve`, or give its address with --server."
_MEND_THE_ARCHIVE = (
    "Check MUSTER_DATABASE_URL, MUSTER_STORE_URL and their free space. Jobs go on meanwhile."
)


async def temporal_server(settings: Settings) -> list[Finding]:
    where = f"namespace {settings.temporal_namespace} at {settings.temporal_host}"
    fix = "Check TEMPORAL_HOST and the MUSTER_TEMPORAL_ settings, and that Temporal runs."
    try:
        client = await connect(settings)
        request = DescribeNamespaceRequest(namespace=client.namespace)
        await client.workflow_service.describe_namespace(request, timeout=_TIMEOUT)
    except (MusterError, RPCError) as error:
        if isinstance(error, RPCError) and error.status is RPCStatusCode.NOT_FOUND:
            return [Finding.failed("temporal", f"there is no {where}", "Run `muster setup`.")]
        return [Finding.failed("temporal", str(error), fix)]
    return [await _attributes(client, where), await _workers(client, settings.task_queue)]


async def api(server: str, verify: bool) -> list[Finding]:
    try:
        readiness = Readiness.model_validate_json((await _get(server, "/readyz", verify)).content)
    except MusterError as error:
        return [Finding.failed("api", str(error), _START)]
    except ValidationError:
        return [Finding.failed("api", f"what answers at {server} is not Muster", _START)]
    fix = "The replica recovers by itself once that is fixed. Its log has the errors."
    return [
        Finding.failed("archive", problem, _MEND_THE_ARCHIVE)
        if part in (DATABASE, STORE)
        else Finding.failed("api", f"the replica has a problem with {part}: {problem}", fix)
        for part, problem in readiness.problems.items()
    ] or [Finding.ok("api", f"ready at {server}")]


async def metrics(server: str, verify: bool) -> list[Finding]:
    try:
        text = (await _get(server, "/metrics", verify)).text
        names = {family.name for family in text_string_to_metric_families(text)}
    except MusterError as error:
        return [Finding.failed("metrics", str(error), _START)]
    except ValueError:
        names = set()
    if "muster_leader" not in names:
        fix = "Scrape each replica itself, or let /metrics through what stands in front of it."
        return [Finding.failed("metrics", f"{server}/metrics has none of Muster's", fix)]
    return [Finding.ok("metrics", f"{len(names)} families at {server}/metrics")]


async def _attributes(client: Client, where: str) -> Finding:
    fix = "Run `muster setup`, then restart the replicas. Jobs run without them."
    try:
        missing = await missing_search_attributes(client)
    except RPCError as error:
        message = f"{where} does not list its search attributes: {error.message}"
        return Finding.warning("temporal", message, "Nothing is needed: jobs run without them.")
    if missing:
        return Finding.warning("temporal", f"{where} lacks {', '.join(missing)}", fix)
    return Finding.ok("temporal", where)


async def _workers(client: Client, task_queue: str) -> Finding:
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    reply = await client.workflow_service.describe_task_queue(request, timeout=_TIMEOUT)
    since = datetime.now(UTC) - _POLL_LIFE
    recent = [each for each in reply.pollers if each.last_access_time.ToDatetime(UTC) > since]
    if not recent:
        fix = "Start `muster serve` with this TEMPORAL_NAMESPACE and MUSTER_TASK_QUEUE."
        return Finding.failed("workers", f"nobody polls the task queue {task_queue}", fix)
    return Finding.ok("workers", f"{len(recent)} polled the task queue {task_queue} lately")


async def _get(server: str, path: str, verify: bool) -> httpx.Response:
    connection = Connection(Connection.find(server, "unused").server, token=None)
    with connection.failures():
        async with httpx.AsyncClient(**connection.options(verify), timeout=15) as client:
            return await client.get(path)
