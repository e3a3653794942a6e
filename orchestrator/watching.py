"""Starts a replica's view, whose first list can then run while the rest is imported."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from orchestrator.settings import Settings
from scheduler.core import Scheduler
from scheduler.kube.client import KubeClient
from scheduler.live.view import ClusterView
from scheduler.settings import CoreSettings


class Watched(NamedTuple):
    """A connection to Kubernetes, and the view that `task` feeds from it."""

    kube: KubeClient
    view: ClusterView
    task: asyncio.Task[None]


@asynccontextmanager
async def watching(settings: Settings) -> AsyncIterator[Watched]:
    async with AsyncExitStack() as stack:
        kube = await KubeClient.connect(settings.kubeconfig)
        stack.push_async_callback(kube.close)
        view = ClusterView(kube, Scheduler(core_settings(settings).config()))
        view.scheduler_names = frozenset(settings.scheduler_names)
        task = asyncio.create_task(view.run())
        stack.push_async_callback(stop, task)
        yield Watched(kube, view, task)


def core_settings(settings: Settings) -> CoreSettings:
    return CoreSettings(
        **settings.model_dump(include=set(CoreSettings.model_fields)), gates_lift=True
    )


async def stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
