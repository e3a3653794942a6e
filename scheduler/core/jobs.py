"""One job inside the core: what it holds, and what it still wants."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.core.accounting import Charge
from scheduler.core.model.gang import Gang, GangTask
from scheduler.core.model.plan import Members, Place, Slot, Standing
from scheduler.core.placement import (
    Cluster,
    Eligibility,
    NodeRestrictions,
    Placement,
    PlacementRequest,
)
from scheduler.core.policy.accounts import GroupAccount, JobAccounts
from scheduler.core.policy.policies import AdmissionFailure

Footprint = tuple[Eligibility, ...]
"""For each task of a job, the nodes that it can run on."""


class Filing(NamedTuple):
    """What the cluster's policies make of a job."""

    queue: str
    priority: int
    may_preempt: bool
    group: GroupAccount | None
    sla: float | None
    restrictions: NodeRestrictions
    order: str
    problem: AdmissionFailure | None
    accounts: JobAccounts = JobAccounts()


class Want(NamedTuple):
    """The slots that a job could be granted. Tasks and slots line up with the request's."""

    request: PlacementRequest
    tasks: tuple[GangTask, ...]
    slots: tuple[Collection[int], ...]
    surplus: bool
    """It runs and has its minimum, so it may grow but never reserves a start."""

    def members(self, placement: Placement) -> Members:
        return {
            Slot(task.name, number): place
            for task, slots, places in zip(self.tasks, self.slots, placement, strict=True)
            for number, place in zip(slots, places, strict=False)
        }


@dataclass(slots=True, eq=False)
class Entry:
    """One job in the cache. Any change to the job replaces its entry with a new one."""

    key: str
    gang: Gang
    standing: Standing
    filing: Filing
    running: Charge | None = None
    leaving: Charge | None = None
    held: tuple[int, Charge | None] | None = None
    """What its hold takes, as of a version of the cache. No charge if one of its nodes has gone."""
    want: Want | None = None
    length: float = math.inf
    """How long backfill may count on an attempt to last."""
    start_number: float = math.inf
    """Its place in the order in which the cache saw jobs start."""
    arrival: tuple[float, int, str] = field(init=False)
    has_surplus: bool = field(init=False)
    _footprint: Footprint = ()

    def __post_init__(self) -> None:
        self.arrival = (self.standing.submitted_at, self.standing.sequence, self.key)
        self.has_surplus = len(self.standing.members) > max(1, self.minimum)

    @property
    def started_at(self) -> float:
        started_at = self.standing.started_at
        return self.standing.submitted_at if started_at is None else started_at

    @property
    def expected_length(self) -> float:
        lengths = (self.gang.estimate, self.gang.run_limit)
        return min((each for each in lengths if each is not None), default=math.inf)

    @property
    def limit(self) -> float:
        return math.inf if self.gang.run_limit is None else self.gang.run_limit

    @property
    def minimum(self) -> int:
        return self.gang.minimum if self.standing.minimum is None else self.standing.minimum

    @property
    def nodes(self) -> set[str]:
        """The nodes of its pods, those that are leaving included."""
        standing = self.standing
        return {at.node for slots in (standing.members, standing.leaving) for at in slots.values()}

    @property
    def footprint(self) -> Footprint:
        if not self._footprint:
            rules, restrictions = self.gang.rules, self.filing.restrictions
            tasks = self.gang.tasks
            self._footprint = tuple([Eligibility.of(t.shape, rules, restrictions) for t in tasks])
        return self._footprint

    def task_minimum(self, task: GangTask) -> int:
        if self.standing.demand is None:
            return max(task.minimum, task.leaders)
        if (demand := self.standing.demand.get(task.name)) is None:
            return 0
        return max(demand.minimum, sum(slot in demand.slots for slot in range(task.leaders)))

    @property
    def unsaved_since(self) -> float:
        return max(self.started_at, self.standing.checkpointed_at or -math.inf)

    @property
    def grace(self) -> float:
        return max([task.grace for task in self.gang.tasks])

    @property
    def gone_by(self) -> float:
        """When its run limit has certainly freed its room."""
        return self.started_at + self.limit + self.grace

    def age(self, now: float) -> float:
        """The seconds of work that an eviction would lose."""
        return max(0.0, now - self.unsaved_since)

    def remaining(self, now: float) -> float:
        """How long pods granted now would stay."""
        if self.running is None:
            return self.length
        for length in (self.length, self.limit):
            if self.started_at + length >= now:
                return self.started_at + length - now
        return 0.0

    def overdue_at(self) -> float:
        """When its waiting-time SLA lifts it."""
        sla = self.filing.sla
        return math.inf if sla is None or self.running else self.standing.submitted_at + sla

    def find_want(self, cluster: Cluster) -> Want | None:
        standing = self.standing
        if not standing.eligible or (standing.leaving and not standing.members):
            return None
        taken: dict[str, dict[int, Place]] = {}
        for slot, place in (*standing.members.items(), *standing.leaving.items()):
            taken.setdefault(slot.task, {})[slot.number] = place
        tasks, slots, task_requests = [], [], []
        for task in self.gang.tasks:
            numbers: Collection[int] = range(task.replicas)
            if standing.demand is not None:
                demand = standing.demand.get(task.name)
                numbers = sorted(demand.slots) if demand else ()
            has = taken.get(task.name, {})
            if free := [n for n in numbers if n not in has] if has else numbers:
                short = min(max(0, self.task_minimum(task) - len(has)), len(free))
                tasks.append(task)
                slots.append(free)
                task_requests.append(cluster.task_request(self.key, task.name, short, free, has))
        if not task_requests:
            return None
        missing = min(self.minimum - sum(map(len, taken.values())), sum(map(len, slots)))
        missing = max(missing, sum(task_request.minimum for task_request in task_requests))
        request = PlacementRequest(
            tasks=tuple(task_requests),
            minimum=max(1, missing),
            rules=self.gang.rules,
            restrictions=self.filing.restrictions,
            avoid=frozenset(standing.avoid),
            placed=self.running.pod_sets if self.running else (),
        )
        return Want(request, tuple(tasks), tuple(slots), bool(standing.members) and not missing)


def want_of(job: Entry) -> Want:
    assert job.want is not None
    return job.want
