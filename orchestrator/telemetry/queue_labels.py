"""The values of the `queue` label."""

from scheduler.kube import kinds
from scheduler.live.view import ClusterView
from scheduler.protocol import Mode
from scheduler.records.record import JobRecord

NO_QUEUE = "none"


def existing_queues(view: ClusterView) -> list[str]:
    keys = (*view.objects[kinds.QUEUE], *view.objects[kinds.NAMESPACE_QUEUE])
    return [key.removeprefix("/") for key in keys]


def queue_label(view: ClusterView, record: JobRecord) -> str:
    name = record.status.queue or "default"
    if (key := f"{record.namespace}/{name}") in view.objects[kinds.NAMESPACE_QUEUE]:
        return key
    # In the other modes nothing has checked the name, so it could be anything.
    checked = record.mode is Mode.MUSTER or f"/{name}" in view.objects[kinds.QUEUE]
    return name if checked else NO_QUEUE
