"""A job's numbered allocation: the one mechanism that starts, grows, shrinks and stops it."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator

from muster.manifests.parsing.limits import MAX_ELEMENTS
from muster.values.base import Model
from scheduler.core.model.gpus import MOST_GPUS
from scheduler.core.model.plan import DeviceUse, Members, Place, Slot
from scheduler.protocol import Slots, StopOrder


def _encode(members: Members) -> dict[str, list[list[Any]]]:
    """By task, runs of `[first slot, count, node, GPU..., claimed device...]`."""
    runs: dict[str, list[list[Any]]] = {}
    previous = None
    for slot, place in sorted(members.items()):
        if previous == (slot.task, slot.number - 1, place):
            runs[slot.task][-1][1] += 1
        else:
            runs.setdefault(slot.task, []).append(
                [slot.number, 1, place.node, *place.gpus, *map(list, place.devices)]
            )
        previous = slot.task, slot.number, place
    return runs


def _decode(runs: dict[Any, Any]) -> dict[Slot, Place]:
    if any(isinstance(key, Slot) for key in runs):
        return runs
    members: dict[Slot, Place] = {}
    for task, task_runs in runs.items():
        for first, count, node, *rest in task_runs:
            gpus = [each for each in rest if not isinstance(each, list)]
            devices = all(isinstance(gpu, int) and 0 <= gpu < MOST_GPUS for gpu in gpus)
            if not (devices and isinstance(node, str) and len(members) + count <= MAX_ELEMENTS):
                raise ValueError("is not a run of slots on a node")
            place = Place(node, tuple(gpus), tuple(map(DeviceUse.of, rest[len(gpus) :])))
            members |= {Slot(task, number): place for number in range(first, first + count)}
    return members


Placed = Annotated[dict[Slot, Place], PlainValidator(_decode), PlainSerializer(_encode)]


def numbers_by_task(slots: Iterable[Slot]) -> Slots:
    numbers: Slots = {}
    for slot in slots:
        numbers.setdefault(slot.task, set()).add(slot.number)
    return numbers


def slots_of(numbers: Slots) -> set[Slot]:
    return {Slot(task, number) for task, some in numbers.items() for number in some}


class Allocation(Model):
    """The slots that the scheduler has given to a job, each with its node.

    A slot goes from offered to active to draining, and counts against its node and queue
    throughout.
    """

    model_config = ConfigDict(frozen=True)

    number: int = 0
    epoch: int = 0
    """The Lease epoch of the leader that made the offer."""
    offered: Placed = Field(default_factory=dict)
    active: Placed = Field(default_factory=dict)
    draining: Placed = Field(default_factory=dict)
    hold: Placed = Field(default_factory=dict)
    claimed: bool = False
    """This round has been admitted, so it may have pods."""
    stopping: bool = False
    """This round is over. Nothing more is granted until the job is requeued."""
    order: StopOrder | None = None
    started_at: float | None = None
    checkpointed_at: float | None = None
    """When the job last said that it had saved its work."""
    hold_since: float | None = None
    draining_since: float | None = None
    """When slots were last ordered out."""
    seen_pods: int = 0
    seen_nodes: int = 0
    """With seenPods: the leader's view when it made the offer, for a replica to catch up with."""
    fence: int = 0
    """Dropped slots stay charged until the view of pods has reached this version."""
    evicted_at: float | None = None
    """When others were last ordered out for this job. It outlasts the round."""

    @property
    def members(self) -> dict[Slot, Place]:
        return self.active | self.offered

    def changed(self, **fields: object) -> "Allocation":
        return self.model_copy(update=fields)

    def with_offer(self, members: Members, now: float) -> "Allocation":
        return self.with_hold({}, now).changed(
            number=self.number + 1,
            offered=self.offered | dict(members),
            started_at=self.started_at or now,
        )

    def with_half_offered(self, earlier: "Allocation") -> "Allocation | None":
        """Half of the slots that were not offered `earlier`. None if that leaves none."""
        new = sorted(self.offered.keys() - earlier.offered.keys())
        kept = len(new) // 2
        return self.changed(offered=_without(self.offered, set(new[kept:]))) if kept else None

    def without_offer(self) -> "Allocation":
        return self.changed(offered={}, started_at=self.started_at if self.claimed else None)

    def with_hold(self, members: Members, now: float) -> "Allocation":
        return self.changed(hold=dict(members), hold_since=now if members else None)

    def with_claim(self) -> "Allocation":
        return self.changed(active=self.members, offered={}, claimed=True)

    def with_eviction(self, slots: Iterable[Slot], order: StopOrder, now: float) -> "Allocation":
        """An offer that nobody has claimed has no pods, so it simply vanishes."""
        taken = set(slots)
        ordered = {slot: place for slot, place in self.active.items() if slot in taken}
        rest = self.changed(
            number=self.number + 1,
            offered=_without(self.offered, taken),
            active=_without(self.active, taken),
        )
        if not ordered:
            return rest if rest.offered else rest.without_offer()
        rest = rest.changed(draining=self.draining | ordered, draining_since=now, order=order)
        return rest if rest.active else rest.stopped(now)

    def stopped(self, now: float) -> "Allocation":
        return self.with_hold({}, now).changed(
            stopping=True,
            offered={},
            active={},
            draining=self.draining | self.active,
            draining_since=now if self.active else self.draining_since or now,
        )

    def released(self, slots: set[Slot], fence: int) -> "Allocation":
        """Drop slots whose pods have ended, or have been told to and are charged as pods."""
        return self.changed(
            active=_without(self.active, slots),
            draining=_without(self.draining, slots),
            fence=max(self.fence, fence),
        )

    def cleared(self) -> "Allocation":
        return Allocation(number=self.number, fence=self.fence, evicted_at=self.evicted_at)


def _without(members: Members, slots: set[Slot]) -> dict[Slot, Place]:
    return {slot: place for slot, place in members.items() if slot not in slots}
