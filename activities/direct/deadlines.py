"""The request that creates a pod with its node set, and the deadline that admission keeps."""

import time

from activities.direct import fence
from muster.values.base import Json
from scheduler.kube import kinds
from scheduler.kube.client import UNCHECKED, KubeClient
from scheduler.kube.errors import ApiError
from scheduler.records.pods import CREATE_BY

_TOO_LATE = "has passed its muster.sh/create-by"
"""From the admission policy's message."""
_IN_TIME = {**UNCHECKED, "timeout": f"{fence.REQUEST_SECONDS}s"}


def due_by(pod: Json, deadline: float) -> Json:
    labels = pod["metadata"]["labels"] | {CREATE_BY: str(int(deadline))}
    return pod | {"metadata": pod["metadata"] | {"labels": labels}}


async def create_in_time(kube: KubeClient, pod: Json) -> Json:
    return await kube.create(kinds.POD, pod, _IN_TIME)


def may_yet_land(error: ApiError) -> bool:
    return error.transient and not error.webhook_failed


async def refuses_late(kube: KubeClient, pod: Json) -> bool:
    """Whether admission would refuse this pod after its deadline, by this replica's clock."""
    began, path = time.time(), kinds.POD.path(pod["metadata"]["namespace"])
    try:
        await kube.dry_run("POST", path, due_by(pod, began - fence.SKEW_SECONDS))
    except ApiError as error:
        return _TOO_LATE in str(error) and time.time() - began < fence.TEST_SECONDS
    return False
