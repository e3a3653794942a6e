"""Compares pods, as admission has changed them, with the room that their job was granted."""

from collections.abc import Iterable

from activities.context import Context
from activities.payloads import Launch, Setback, Ticket
from activities.pods.members import template_of
from muster.values.base import Json
from scheduler.core import pod_requests, scheduling_view
from scheduler.records.record import Edit, JobRecord


class GrantedSizes:
    """What a slot of each of a job's tasks has room for."""

    def __init__(self, record: JobRecord) -> None:
        self._requests = {task.name: pod_requests(task.template) for task in record.gang.tasks}

    def fits(self, task: str, pod: Json) -> bool:
        granted = self._requests[task]
        return all(amount <= granted.get(name, 0) for name, amount in pod_requests(pod).items())


async def correct_outgrown(
    context: Context, ticket: Ticket, record: JobRecord, pods: Iterable[tuple[Launch, Json]]
) -> Setback | None:
    """If admission made a pod bigger than its slot, store its real size for the next try."""
    sizes = GrantedSizes(record)
    bigger = {launch.task: pod for launch, pod in pods if not sizes.fits(launch.task, pod)}
    if not bigger:
        return None
    tasks = [
        task.model_copy(update={"template": _corrected(task.template, bigger[task.name])})
        if task.name in bigger
        else task
        for task in record.gang.tasks
    ]
    gang = scheduling_view(record.gang.model_copy(update={"tasks": tasks}))
    await context.update(ticket, lambda _: Edit(gang=gang))
    names = ", ".join(bigger)
    message = f"Admission made the pods of task {names} bigger than the room granted to them."
    return Setback(reason="ShapeCorrected", message=message)


def _corrected(template: Json, pod: Json) -> Json:
    """The pod's template, still pinned to a node if the job's was."""
    corrected = template_of(pod)
    if node := template["spec"].get("nodeName"):
        corrected["spec"]["nodeName"] = node
    return corrected
