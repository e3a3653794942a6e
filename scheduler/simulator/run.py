"""One simulated job: the part that its workflow and its pods play in a real cluster."""

from collections import deque
from dataclasses import dataclass, field

from muster.models.status import Phase
from scheduler.core import Demand, Slot
from scheduler.core.model.resources import Amounts
from scheduler.simulator.workload import Submission


@dataclass(slots=True, eq=False)
class SimulatedJob:
    """The state of one job during a simulation."""

    submission: Submission
    sequence: int
    queue: str = ""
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

    def __post_init__(self) -> None:
        job = self.submission.job
        if job.sweep or any(len(job.indexes(task)) != task.replicas for task in job.tasks):
            self.pending = {task.name: deque(job.indexes(task)) for task in job.tasks}

    @property
    def key(self) -> str:
        return self.submission.gang.key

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
