"""Keeps one namespace's stuck steps from using up the worker, or their workflows' histories."""

import asyncio
from collections import Counter
from datetime import timedelta
from typing import Any

from temporalio import activity, worker
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.payloads import job_of
from muster.errors import Unavailable
from scheduler.kube.client import KubeClient

_PATIENCE_SECONDS = 2.0
_STUCK_PER_NAMESPACE = 4
_TRIES_AT_USUAL_PACE, _LONGEST_PAUSE = 30, 300.0


class NamespaceIsolation(worker.Interceptor):
    """A local activity holds one of the worker's few places for workflow tasks while it runs.

    So only a few of a namespace's may wait for a slow write. The rest are tried again later.
    """

    def __init__(self, kube: KubeClient) -> None:
        self._kube = kube
        self._stuck = Counter[str]()

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _IsolatedStep(next, self._kube, self._stuck)


class _IsolatedStep(worker.ActivityInboundInterceptor):
    def __init__(
        self, next: worker.ActivityInboundInterceptor, kube: KubeClient, stuck: Counter[str]
    ) -> None:
        super().__init__(next)
        self._slow_writes = kube.writes.slow
        self._stuck = stuck

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        info, job = activity.info(), job_of(input.args[0] if input.args else None)
        if not (info.is_local and job):
            return await super().execute_activity(input)
        try:
            return await self._unless_crowded(input, job.partition("/")[0])
        except (Unavailable, ApplicationError) as error:
            final = isinstance(error, ApplicationError) and error.non_retryable
            if final or info.attempt < _TRIES_AT_USUAL_PACE:
                raise
            # Each try adds events, and Temporal ends a workflow that has too many.
            pause = timedelta(seconds=min(info.attempt / 3, _LONGEST_PAUSE))
            raise ApplicationError(str(error), next_retry_delay=pause) from None

    async def _unless_crowded(self, input: worker.ExecuteActivityInput, namespace: str) -> Any:
        loop, counted = asyncio.get_running_loop(), False

        def crowded() -> bool:
            return (
                self._slow_writes[namespace] > 0 and self._stuck[namespace] >= _STUCK_PER_NAMESPACE
            )

        def review() -> None:
            nonlocal counted
            if crowded():
                limit.reschedule(loop.time())
            else:
                counted = True
                self._stuck[namespace] += 1

        if not crowded():
            timer = loop.call_later(_PATIENCE_SECONDS, review)
            try:
                async with asyncio.timeout(None) as limit:
                    return await super().execute_activity(input)
            except TimeoutError:
                if not limit.expired():
                    raise
            finally:
                timer.cancel()
                if counted:
                    self._stuck -= Counter([namespace])
        raise ApplicationError(
            f"Kubernetes is slow to answer writes in namespace {namespace}",
            type="NotYet",
            category=ApplicationErrorCategory.BENIGN,
            next_retry_delay=timedelta(seconds=_PATIENCE_SECONDS),
        )
