"""Has a new leader see every earlier write to a record, such as a claim of an old offer."""

import asyncio
from contextlib import suppress

from scheduler.kube.client import PAGE, KubeClient, version_of
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import POD_GROUP
from scheduler.live.view import ClusterView

EPOCH = "muster.sh/leader-epoch"
_PATIENCE_SECONDS = 2.0


async def catch_up(kube: KubeClient, view: ClusterView, epoch: int) -> None:
    if len(view.jobs) <= PAGE or not await _sees_own_write(kube, view, epoch):
        await view.watches[POD_GROUP].relist()


async def _sees_own_write(kube: KubeClient, view: ClusterView, epoch: int) -> bool:
    """A watch is in order: once it shows this write, it has shown all before. A list takes long."""
    watch = view.watches[POD_GROUP]
    own = (job for job in view.jobs.values() if not (job.adopted or job.deleting or job.fault))
    if (record := next(own, None)) is None:
        return False
    before = watch.version
    # The version makes sure that what comes back is this write, and not an earlier one.
    metadata = {"resourceVersion": str(record.version), "annotations": {EPOCH: str(epoch)}}
    change = {"metadata": metadata}
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            written = version_of(await kube.patch(POD_GROUP, record.namespace, record.name, change))
        is_new = written > max(before, record.version)
        return is_new and await watch.reach(written, _PATIENCE_SECONDS)
    return False
