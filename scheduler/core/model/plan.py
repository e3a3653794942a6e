"""What goes into the core about a job's state, and what comes out as a plan."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.models.job import QueueScope
from muster.models.reasons import Text
from scheduler.core.model.disruption import PodHealth
from scheduler.core.model.resources import PodSize
from scheduler.core.model.scale_up import ScaleUp


class Slot(NamedTuple):
    """Room for one pod of a task. In a sweep, one slot runs many pods in turn."""

    task: str
    number: int


class DeviceUse(NamedTuple):
    """One device, given to a request of a resource claim."""

    claim: str
    """Its name in the pod's spec or, for a claim that pods share, its `namespace/name`."""
    request: str
    device_class: str
    pool: str
    """`driver/pool`."""
    device: str

    @property
    def shared(self) -> bool:
        return "/" in self.claim

    @classmethod
    def of(cls, stored: object) -> "DeviceUse":
        """From a JSON list. Raises ValueError."""
        if not (isinstance(stored, list) and list(map(type, stored)) == [str] * len(cls._fields)):
            raise ValueError("is not a device of a claim")
        return cls(*stored)


class Place(NamedTuple):
    """Where one pod goes: a node, and perhaps some GPUs or other devices."""

    node: str
    gpus: tuple[int, ...] = ()
    """Indexes into the node's `muster.sh/gpus`, for devices that Muster assigns itself."""
    devices: tuple[DeviceUse, ...] = ()


Members = Mapping[Slot, Place]


class Demand(NamedTuple):
    """What one task still needs."""

    slots: Collection[int]
    """Every slot that it could use, those that it has included."""
    minimum: int


@dataclass(frozen=True, slots=True)
class Standing:
    """Where a job stands. All of it is stored in Kubernetes, so a restart loses nothing."""

    submitted_at: float
    eligible: bool = True
    """False while held, backing off or stopping: still charged, but granted nothing."""
    demand: Mapping[str, Demand] | None = None
    """By task. None is the whole job as submitted."""
    minimum: int | None = None
    """The fewest slots in all, to start with or to shrink to. None is the job's own minimum."""
    members: Members = field(default_factory=dict)
    """Granted slots, with or without a pod yet."""
    leaving: Members = field(default_factory=dict)
    """Slots whose pods are on their way out: still charged, and not granted again until gone."""
    leaving_since: float | None = None
    hold: Members = field(default_factory=dict)
    """Room kept for this job while its victims exit."""
    hold_since: float | None = None
    started_at: float | None = None
    """When the current attempt got its first grant."""
    avoid: Collection[str] = ()
    """Nodes that have just refused its pods: used only when it fits nowhere else."""
    preemptions: int = 0
    preempted_seconds: float = 0.0
    checkpointed_at: float | None = None
    """When it last saved its work. An eviction loses only what it has done since."""
    sequence: int = 0
    """Orders jobs that were submitted at the same instant. After it, their keys do."""
    pods_exist: bool = False
    """Its owner has made its pods, which use ResourceQuotas as other pods do, room or no room."""
    resized: Mapping[Slot, PodSize] = field(default_factory=dict)
    """The slots whose pods are not of their task's size."""
    expected: Mapping[str, int] = field(default_factory=dict)
    """By task: how many pods it had before an eviction that its owner has yet to make up for."""
    pods: Mapping[Slot, PodHealth] | None = field(default=None, compare=False)
    """The slots' real pods. None in a simulation, where every member is Ready."""
    evicts_from: float = 0.0
    """It failed to start on room that was cleared for it, and evicts nobody before this time."""
    scale_up: ScaleUp | None = None
    """Its latest request to the autoscaler, until it has had the nodes or no longer needs them."""


class Checked(NamedTuple):
    """The queue and priority that a new job resolves to."""

    queue: str
    priority: int
    queue_scope: QueueScope


@dataclass(frozen=True, slots=True)
class Grant:
    """Adds `members` to the job and ends its hold. The room is free now."""

    job: str
    members: Members


@dataclass(frozen=True, slots=True)
class Eviction:
    """Moves `slots` from the job's members to leaving. Naming all of them stops the attempt."""

    job: str
    slots: tuple[Slot, ...]
    reason: str
    """`Preempted`, `Reclaimed` or `OutranEstimate`."""
    message: Text
    """For the victim. A plain string is shown only to one in the namespace of the job served."""


@dataclass(frozen=True, slots=True)
class Hold:
    """Replaces the job's hold (empty: drops it). Store it before ordering its evictions."""

    job: str
    members: Members
    evictions: tuple[Eviction, ...] = ()


@dataclass(slots=True)
class Plan:
    """One pass's decisions, in order. The core has already applied them to itself."""

    decisions: list[Grant | Hold] = field(default_factory=list)
    wake_at: float | None = None
    """When time alone could change the answer."""
