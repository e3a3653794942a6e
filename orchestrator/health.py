"""Whether a replica's dependencies are in order, and waiting for them when it starts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from activities.archive.archive import DATABASE, STORE
from muster.errors import Unavailable
from orchestrator.settings import Settings
from orchestrator.telemetry import metrics
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError

log = logging.getLogger(__name__)
T = TypeVar("T")

KUBERNETES, TEMPORAL = "kubernetes", "temporal"
Problems = dict[str, str]
"""By component."""

_PATIENCE_SECONDS = 3
_MISCONFIGURED = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.INVALID_ARGUMENT,
)


async def ask_kubernetes(kube: KubeClient) -> None:
    await kube.request("GET", kinds.POD_GROUP.path(), params={"limit": 1})


async def ask_temporal(client: Client) -> None:
    request = DescribeNamespaceRequest(namespace=client.namespace)
    timeout = timedelta(seconds=_PATIENCE_SECONDS)
    await client.workflow_service.describe_namespace(request, timeout=timeout)


async def dependency_problems(kube: KubeClient, client: Client) -> Problems:
    """Asks both at once, and sets the gauge of each."""
    problems: Problems = {}

    async def check(dependency: str, question: Awaitable[None]) -> None:
        try:
            await asyncio.wait_for(question, _PATIENCE_SECONDS)
        except (ApiError, RPCError, TimeoutError) as error:
            problems[dependency] = str(error) or f"no answer within {_PATIENCE_SECONDS} s"
        metrics.DEPENDENCY_UP.labels(dependency).set(dependency not in problems)

    await asyncio.gather(
        check(KUBERNETES, ask_kubernetes(kube)), check(TEMPORAL, ask_temporal(client))
    )
    return problems


async def outlast_outage(problems: Problems, step: Callable[[], Awaitable[T]]) -> T:
    """Repeat a step of the start until it is answered. Meanwhile `problems` says who is down."""

    def note(attempt: RetryCallState) -> None:
        error = attempt.outcome.exception() if attempt.outcome else None
        dependency = KUBERNETES if isinstance(error, ApiError) else TEMPORAL
        if problems.get(dependency) != str(error):
            log.warning("waiting for %s: %s", dependency.title(), error)
        problems[dependency] = str(error)
        metrics.DEPENDENCY_UP.labels(dependency).set(False)

    retrying = AsyncRetrying(
        retry=retry_if_exception(is_outage), wait=wait_exponential(0.25, max=3), before_sleep=note
    )
    async for attempt in retrying:
        with attempt:
            result = await step()
    for dependency in problems.keys() & {KUBERNETES, TEMPORAL}:
        del problems[dependency]
        metrics.DEPENDENCY_UP.labels(dependency).set(True)
    return result


def is_outage(error: BaseException) -> bool:
    """As against a wrong setting, which waiting does not mend."""
    if isinstance(error, RPCError):
        return error.status not in _MISCONFIGURED
    return error.transient if isinstance(error, ApiError) else isinstance(error, Unavailable)


def split_archive(settings: Settings, host: str, leader: str | None) -> Problems:
    """The parts that the leader, whose name starts with its host's, keeps on another disk."""
    if leader is None or leader.rpartition("-")[0] == host:
        return {}
    urls = {DATABASE: settings.database_url, STORE: settings.store_url}
    return {
        part: f"the archive's {part} is on this machine, and the leader {leader} cannot reach it"
        for part, url in urls.items()
        if not url
    }
