"""Turns a gang's waiting pods into what it asks of the scheduler."""

from collections import Counter
from itertools import count, islice

from muster.models.job import Task
from scheduler.adoption.members import GangMembers, Shapes, count_roles, role_of_task, seat_id
from scheduler.adoption.spec import AdoptedSpec
from scheduler.protocol import TaskDemand
from scheduler.records.allocation import Allocation, numbers_by_task


class Need:
    """The slots and the minimum that an adopted gang asks of the scheduler.

    Pods that have succeeded, or that something else has placed, count towards the minimum.
    """

    def __init__(
        self,
        members: GangMembers,
        spec: AdoptedSpec,
        shapes: Shapes,
        allocation: Allocation,
        seated: set[str],
        succeeded: int,
    ) -> None:
        self._members, self._spec, self._shapes = members, spec, shapes
        self.demand: dict[str, TaskDemand] = {}
        active, offered = numbers_by_task(allocation.active), numbers_by_task(allocation.offered)
        barred = numbers_by_task([*allocation.active, *allocation.draining, *members.leaving])
        for task in shapes.templates:
            waiting = sum(seat_id(pod.uid) not in seated for pod in shapes.waiting.get(task, ()))
            first = sorted(offered.get(task, ()))[:waiting]
            taken = barred.get(task, set()).union(first)
            fresh = islice((n for n in count() if n not in taken), waiting - len(first))
            slots = {*active.get(task, ()), *first, *fresh}
            self.demand[task] = TaskDemand(slots=slots, minimum=0)
        self.size = sum(len(wanted.slots) for wanted in self.demand.values())
        self.minimum = max(min(spec.minimum - len(members.outside), self.size), 1)
        self.shortfall = self._shortfall(succeeded)
        """Why it cannot start yet, if pods are missing."""
        self._set_task_minima()

    def tasks(self) -> list[Task]:
        return [
            Task(
                name=name,
                template=template,
                replicas=max(self.demand[name].slots, default=-1) + 1,
                min_available=0,
            )
            for name, template in self._shapes.templates.items()
        ]

    def _shortfall(self, succeeded: int) -> str | None:
        members, spec = self._members, self._spec
        present = self.size + len(members.outside) + succeeded
        gated = sum(pod.gated for pod in members.live)
        aside = f", not counting {gated} with scheduling gates" if gated else ""
        if present < spec.minimum or not self.size:
            needed = max(spec.minimum - succeeded, 1)
            return f"It has {present - succeeded} of the {needed} pods that it needs{aside}."
        roles = count_roles([*members.outside, *members.succeeded])
        for task, wanted in self.demand.items():
            roles[role_of_task(task)] += len(wanted.slots)
        for role, minimum in spec.role_minima.items():
            if (has := roles[role.lower()]) < minimum:
                return f"It has {has} of the {minimum} pods that task {role} needs{aside}."
        return None

    def _set_task_minima(self) -> None:
        """The oldest bound pods make up the minimum: a shrink takes executors, not the driver."""
        left = Counter({role.lower(): n for role, n in self._spec.role_minima.items()})
        left -= count_roles(self._members.outside)
        for task, wanted in self.demand.items():
            wanted.minimum = min(left[role_of_task(task)], len(wanted.slots))
            left[role_of_task(task)] -= wanted.minimum
        spare = self.minimum - sum(wanted.minimum for wanted in self.demand.values())
        met: Counter[str] = Counter()
        for slot in self._members.bound:
            own = self.demand.get(slot.task)
            if own and slot.number in own.slots:
                met[slot.task] += 1
                if spare > 0 and met[slot.task] > own.minimum:
                    own.minimum, spare = own.minimum + 1, spare - 1
