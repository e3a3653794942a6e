"""How a snapshot tells the simulator that a job was submitted, or started, before second 0."""

from collections import Counter
from typing import Annotated, Self

from pydantic import Field, ValidationError

from muster.errors import InvalidJob
from muster.models.job import Job
from muster.values.base import Json, Spec
from scheduler.core import Members, Place, Slot, Standing

ANNOTATION = "muster.sh/sim-state"
USAGE: Json = {"kind": "ConfigMap", "metadata": {"name": "muster-usage"}}
"""The object whose `data.usage` is fair share's past use."""

_Seconds = Annotated[float, Field(ge=0, lt=1e10)]


class Pods(Spec):
    """Running pods of one task on one node."""

    task: str
    node: str
    count: int = Field(default=1, ge=1)
    gpus: tuple[int, ...] = ()


class HeadStart(Spec):
    """How long a job had waited and run, and where, when the simulation begins."""

    waited: _Seconds = Field(default=0.0, description="Since it was submitted.")
    ran: _Seconds = Field(default=0.0, description="Since its present attempt started.")
    running: list[Pods] = Field(default_factory=list)
    preemptions: int = Field(default=0, ge=0)
    preempted_seconds: _Seconds = 0.0

    @classmethod
    def of(cls, standing: Standing, *, waited: float, ran: float) -> Self:
        counts = Counter((slot.task, place) for slot, place in sorted(standing.members.items()))
        return cls(
            waited=round(max(0.0, waited), 3),
            ran=round(max(0.0, ran), 3),
            running=[
                Pods(task=task, node=place.node, count=count, gpus=place.gpus)
                for (task, place), count in counts.items()
            ],
            preemptions=standing.preemptions,
            preempted_seconds=standing.preempted_seconds,
        )

    @property
    def members(self) -> Members:
        members: dict[Slot, Place] = {}
        taken: Counter[str] = Counter()
        for pods in self.running:
            numbers = range(taken[pods.task], taken[pods.task] + pods.count)
            members |= {Slot(pods.task, n): Place(pods.node, pods.gpus) for n in numbers}
            taken[pods.task] += pods.count
        return members


def head_start_of(job: Job) -> HeadStart | None:
    text = (job.annotations or {}).get(ANNOTATION)
    if text is None:
        return None
    where = f"annotations[{ANNOTATION}]"
    try:
        head_start = HeadStart.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
        raise InvalidJob(f"{where}: {cause}") from error
    spare = Counter({task.name: task.replicas for task in job.tasks})
    for pods in head_start.running:
        spare[pods.task] -= pods.count
        if spare[pods.task] < 0:
            raise InvalidJob(f"{where}: more pods of task {pods.task!r} run than it has replicas")
    if head_start.running and (job.sweep or any(t.total != t.replicas for t in job.tasks)):
        raise InvalidJob(f"{where}: a job whose pods run in turn cannot start part of the way in")
    return head_start
