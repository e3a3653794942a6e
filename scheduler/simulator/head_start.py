"""How a snapshot tells the simulator that a job was submitted, or started, before second 0."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, ValidationError

from muster.errors import InvalidJob
from muster.models.job import Job
from muster.values.base import Spec
from scheduler.core import Members, Place, Slot, Standing
from scheduler.core.model.plan import DeviceUse
from scheduler.core.model.resources import PodSize

ANNOTATION = "muster.sh/sim-state"

_Amount = Annotated[int, Field(ge=0)]
_Seconds = Annotated[float, Field(ge=0, lt=1e10)]


class Pods(Spec):
    """Running pods of one task on one node."""

    task: str
    node: str
    count: int = Field(default=1, ge=1)
    gpus: tuple[int, ...] = ()
    devices: tuple[DeviceUse, ...] = ()
    size: tuple[_Amount, _Amount, _Amount, _Amount] | None = Field(
        default=None, description="If resized: requests, then limits, in millicores and bytes."
    )


class HeadStart(Spec):
    """How long a job had waited and run, and where, when the simulation begins."""

    waited: _Seconds = Field(default=0.0, description="Since it was submitted.")
    ran: _Seconds = Field(default=0.0, description="Since its present attempt started.")
    saved: _Seconds = Field(default=0.0, description="How much of that a checkpoint keeps.")
    running: list[Pods] = Field(default_factory=list)
    preemptions: int = Field(default=0, ge=0)
    preempted_seconds: _Seconds = 0.0

    @classmethod
    def of(cls, standing: Standing, now: float) -> Self:
        ran = now - standing.started_at if standing.members and standing.started_at else 0.0
        saved = ran - (now - standing.checkpointed_at) if standing.checkpointed_at else 0.0
        counts = Counter(
            (slot.task, place, standing.resized.get(slot))
            for slot, place in sorted(standing.members.items())
        )
        return cls(
            waited=round(max(0.0, now - standing.submitted_at), 3),
            ran=round(max(0.0, ran), 3),
            saved=round(max(0.0, saved), 3),
            running=[
                Pods(
                    task=task,
                    node=place.node,
                    count=count,
                    gpus=place.gpus,
                    devices=place.devices,
                    size=size,
                )
                for (task, place, size), count in counts.items()
            ],
            preemptions=standing.preemptions,
            preempted_seconds=standing.preempted_seconds,
        )

    @property
    def members(self) -> Members:
        return {slot: Place(pods.node, pods.gpus, pods.devices) for slot, pods in self._slots()}

    @property
    def resized(self) -> dict[Slot, PodSize]:
        return {slot: PodSize(*pods.size) for slot, pods in self._slots() if pods.size}

    def _slots(self) -> Iterator[tuple[Slot, Pods]]:
        taken: Counter[str] = Counter()
        for pods in self.running:
            for number in range(taken[pods.task], taken[pods.task] + pods.count):
                yield Slot(pods.task, number), pods
            taken[pods.task] += pods.count


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return ": ".join([*map(str, problem["loc"]), problem["msg"]])


def head_start_of(job: Job) -> HeadStart | None:
    text = (job.annotations or {}).get(ANNOTATION)
    if text is None:
        return None
    where = f"annotations[{ANNOTATION}]"
    try:
        head_start = HeadStart.model_validate_json(text)
    except ValidationError as error:
        raise InvalidJob(f"{where}: {first_problem(error)}") from error
    spare = Counter({task.name: task.replicas for task in job.tasks})
    for pods in head_start.running:
        spare[pods.task] -= pods.count
        if spare[pods.task] < 0:
            raise InvalidJob(f"{where}: more pods of task {pods.task!r} run than it has replicas")
    if head_start.running and (job.sweep or any(t.total != t.replicas for t in job.tasks)):
        raise InvalidJob(f"{where}: a job whose pods run in turn cannot start part of the way in")
    return head_start
