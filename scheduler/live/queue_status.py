"""Writes each Volcano Queue's live status, and keeps fair-share usage across restarts."""

import asyncio
import logging
import time

import orjson

from muster.models.reports import QueueReport
from muster.values.base import Json
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.live.store import JobStore
from scheduler.live.view import ClusterView

log = logging.getLogger(__name__)

USAGE_CONFIG_MAP = "muster-usage"
_STATUS_SECONDS = 2.0
_USAGE_SECONDS = 30.0


async def publish_queue_status(kube: KubeClient, view: ClusterView, store: JobStore) -> None:
    while not store.volcano_installed:
        await asyncio.sleep(_STATUS_SECONDS)
        for report in await view.ask(lambda core: core.queues()):
            queue = None if report.namespace else view.objects[kinds.QUEUE].get(f"/{report.name}")
            if queue and (change := _status_change(queue.get("status") or {}, report)):
                # The version keeps this from reopening a queue that has just been closed.
                version = {"resourceVersion": queue["metadata"]["resourceVersion"]}
                patch = {"metadata": version, "status": change}
                try:
                    await kube.patch(kinds.QUEUE, None, report.name, patch, "status")
                except ApiError as error:
                    log.debug("cannot write the status of queue %s: %s", report.name, error)


def _status_change(stored: Json, report: QueueReport) -> Json:
    """The state is an operator's to set, so it is only filled in."""
    wanted: Json = {
        "state": stored.get("state", "Open"),
        "pending": report.waiting_jobs,
        "running": report.running_jobs,
        "allocated": report.allocated,
    }
    if all(stored.get(field, {}) == value for field, value in wanted.items()):
        return {}
    earlier = stored.get("allocated")
    gone = dict.fromkeys(earlier) if isinstance(earlier, dict) else {}
    return wanted | {"allocated": gone | report.allocated}


async def load_usage(kube: KubeClient, view: ClusterView, namespace: str) -> None:
    stored = await kube.get(kinds.CONFIG_MAP, namespace, USAGE_CONFIG_MAP)
    try:
        if stored:
            usage = orjson.loads(stored["data"]["usage"])
            if fault := await view.ask(lambda core: core.import_usage(usage)):
                raise ValueError(fault)
    except (KeyError, TypeError, ValueError) as error:
        log.error("ConfigMap %s is damaged, so past use starts at 0: %r", USAGE_CONFIG_MAP, error)


async def save_usage(kube: KubeClient, view: ClusterView, namespace: str) -> None:
    saved: Json | None = None
    while True:
        await asyncio.sleep(_USAGE_SECONDS)
        usage = await view.ask(lambda core: core.export_usage(time.time()))
        if saved and usage | {"time": None} == saved | {"time": None}:
            continue
        data = {"usage": orjson.dumps(usage).decode()}
        try:
            if await kube.get(kinds.CONFIG_MAP, namespace, USAGE_CONFIG_MAP):
                await kube.patch(kinds.CONFIG_MAP, namespace, USAGE_CONFIG_MAP, {"data": data})
            else:
                metadata = {"name": USAGE_CONFIG_MAP, "namespace": namespace}
                await kube.create(kinds.CONFIG_MAP, {"metadata": metadata, "data": data})
            saved = usage
        except ApiError as error:
            log.warning("cannot store fair-share usage: %s", error)
