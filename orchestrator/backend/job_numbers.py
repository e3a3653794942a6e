"""The numbers of jobs from `bsub` and `sbatch`: handing them out, and finding a job by one."""

import asyncio
import random
from contextlib import suppress

from activities.archive.health import ArchiveUnavailable
from activities.archive.history import name_meant
from activities.context import Context
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError

_COUNTER = "muster-job-numbers"
_LARGEST = 999_999_999


async def take_numbers(context: Context, count: int) -> int:
    """Returns the first of `count` numbers in a row. The counter moves by compare-and-swap."""
    while True:
        try:
            return await _advance(context, count)
        except ApiError as error:
            if error.code != 409:
                raise
        await asyncio.sleep(random.uniform(0, 0.2))


async def _advance(context: Context, count: int) -> int:
    kube, namespace = context.kube, context.system_namespace
    stored = await kube.get(kinds.CONFIG_MAP, namespace, _COUNTER)
    text = ((stored or {}).get("data") or {}).get("last", "")
    in_use = (job.status.number or 0 for job in context.view.jobs.values())
    last = int(text) if text.isdecimal() else max(in_use, default=0)
    last = last if last + count <= _LARGEST else 0
    data = {"last": str(last + count)}
    if stored:
        version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
        await kube.patch(kinds.CONFIG_MAP, namespace, _COUNTER, {"metadata": version, "data": data})
    else:
        metadata = {"name": _COUNTER, "namespace": namespace}
        await kube.create(kinds.CONFIG_MAP, {"metadata": metadata, "data": data})
    return last + 1


async def job_named(context: Context, namespace: str, word: str) -> str:
    """The job of that name, else of that number, else the latest with that title."""
    view = context.view
    if f"{namespace}/{word}" in view.jobs:
        return word
    matches = [
        (str(job.status.number) == word, job.request.submitted_at, job.name)
        for job in view.jobs.values()
        if job.namespace == namespace and word in (str(job.status.number), job.status.title)
    ]
    if matches:
        return max(matches)[-1]
    if await context.store.inspect(f"{namespace}/{word}"):  # The view may lag.
        return word
    with suppress(ArchiveUnavailable):
        uid = context.archive.namespace_uid(namespace)
        return await context.archive.database.read(name_meant, namespace, uid, word)
    return word
