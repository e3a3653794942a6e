"""One simulated job: the part that its workflow and its pods play in a real cluster."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.models.status import Phase
from scheduler.core import Demand, Slot
from scheduler.core.model.resources import ANY_GPU, Amounts, with_any_gpu
from scheduler.simulator.workload import Submission


class GpuWork(NamedTuple):
    """A stretch of time for which some GPUs worked, and whether that work was kept or lost."""

    start: float
    end: float
    thousandths: int
    kept: bool


@dataclass(slots=True, eq=False)
class SimulatedJob:
    """The state of one job during a simulation."""

    submission: Submission
    sequence: int
    queue: str = ""
    priority: int = 0
    phase: Phase = Phase.HELD
    blocked_by: str | None = "It has not been submitted yet."
    """Why the core has not been given it."""
    first_start: float | None = None
    last_start: float = 0.0
    ended_at: float | None = None
    stopped_at: float | None = None
    attempt: int = 0
    evicted: int = 0
    timed_out: bool = False
    indexes: dict[Slot, tuple[int, float]] = field(default_factory=dict)
    """Where pods run in turn: the index that each slot is running, and since when."""
    pending: dict[str, deque[int]] | None = None
    """Where pods run in turn: each task's indexes that have yet to start."""
    use: list[tuple[float, int, Amounts]] = field(default_factory=list)
    """Each change in what it holds: the time, the pods and the amounts."""
    saved: float = 0.0
    """The seconds of its work that checkpoints have kept."""
    unsaved_since: dict[Slot, float] = field(default_factory=dict)
    """For each running pod that has GPUs: since when an eviction would lose its work."""
    gpu_work: list[GpuWork] = field(default_factory=list)

    def __post_init__(self) -> None:
        job = self.submission.job
        if job.sweep or any(len(job.indexes(task)) != task.replicas for task in job.tasks):
            self.pending = {task.name: deque(job.indexes(task)) for task in job.tasks}

    @property
    def key(self) -> str:
        return self.submission.gang.key

    @property
    def gpus(self) -> dict[str, int]:
        """The thousandths of a GPU that a pod of each task has."""
        tasks = self.submission.gang.tasks
        return {task.name: with_any_gpu(task.shape.amounts).get(ANY_GPU, 0) for task in tasks}

    def begin_work(self, slots: Iterable[Slot], now: float) -> None:
        if any((gpus := self.gpus).values()):
            self.unsaved_since |= {slot: now for slot in slots if gpus[slot.task]}

    def end_work(self, slots: Iterable[Slot], now: float, *, kept: bool | None) -> None:
        """Work that a run limit cuts short is neither kept nor lost to an eviction."""
        gpus, by_start = self.gpus, Counter[float]()
        for slot in self.unsaved_since.keys() & slots if self.unsaved_since else ():
            by_start[self.unsaved_since.pop(slot)] += gpus[slot.task]
        if kept is not None:
            self.gpu_work += [GpuWork(start, now, n, kept) for start, n in by_start.items()]

    def pod_name(self, slot: Slot) -> str:
        index = self.indexes[slot][0] if slot in self.indexes else slot.number
        return f"{self.submission.job.name}-{slot.task}-{index}"

    def demand(self) -> dict[str, Demand] | None:
        """The slots that the remaining indexes could use. None is the whole job."""
        if self.pending is None:
            return None
        demand = {}
        for task in self.submission.gang.tasks:
            busy = {slot.number for slot in self.indexes if slot.task == task.name}
            idle = [number for number in range(task.replicas) if number not in busy]
            slots = busy.union(idle[: len(self.pending[task.name])])
            demand[task.name] = Demand(slots, min(task.minimum, len(slots)))
        return demand
