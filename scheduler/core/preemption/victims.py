"""What can be evicted, and the rules that a set of evictions must keep."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.models.reasons import Text
from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.cache.usage import dominant_share
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry
from scheduler.core.model.disruption import DisruptionBudget
from scheduler.core.model.gang import GangTask
from scheduler.core.model.plan import Slot
from scheduler.core.preemption.budgets import JobPods


class EvictionBasis(NamedTuple):
    """A right to evict some jobs."""

    reason: str
    jobs: Iterable[Entry]
    explain: Callable[[Entry], Text]
    """Ends the sentence that tells a victim for whom it made way."""
    allows: Callable[["VictimCandidate", ResourceState], bool] | None = None
    """Asked before each eviction, with the earlier ones already released."""


@dataclass(slots=True, eq=False)
class VictimCandidate:
    """One surplus pod of an elastic job, or a whole job."""

    job: Entry
    basis: EvictionBasis
    slots: tuple[Slot, ...]
    task: GangTask | None
    """Set for a surplus pod."""
    charge: Charge
    nodes: set[str]
    size: float
    lost_work: float
    budgets: dict[DisruptionBudget, int]


def victims_in(
    context: SchedulingContext, job: Entry, basis: EvictionBasis
) -> Iterator[VictimCandidate]:
    members, cache = job.standing.members, context.cache
    ran = context.now - job.started_at
    in_namespace = cache.policies.budgets.get(job.gang.namespace, {}).values()
    pods = JobPods(job) if in_namespace else None

    def victim(slots: tuple[Slot, ...], task: GangTask | None, charge: Charge) -> VictimCandidate:
        size = dominant_share(charge.amounts, cache.cluster.allocatable)
        budgets = pods.cost(slots, in_namespace) if pods else {}
        nodes = {place.node for pod_set in charge.pod_sets for place in pod_set.places}
        return VictimCandidate(job, basis, slots, task, charge, nodes, size, size * ran, budgets)

    if len(members) > max(1, job.minimum):
        for task in job.gang.tasks:
            slots = sorted((slot for slot in members if slot.task == task.name), reverse=True)
            for slot in slots if len(slots) > job.task_minimum(task) else ():
                yield victim((slot,), task, cache.charge_of(job, {slot: members[slot]}))
    if job.running:
        yield victim(tuple(members), None, job.running)


Cost = tuple[int, int, int, int, int, float]


def cost_of(victims: Iterable[VictimCandidate]) -> Cost:
    """Lower is better: pods of stopped jobs, pods in all, reclaim first, priorities, lost work."""
    stopped = pods = preempted = priorities = 0
    highest, lost = -(1 << 62), 0.0
    for victim in victims:
        count, priority = len(victim.slots), victim.job.filing.priority
        pods += count
        stopped += 0 if victim.task else count
        preempted += victim.basis.allows is None
        highest, priorities = max(highest, priority), priorities + priority * count
        lost += victim.lost_work
    return stopped, pods, preempted, highest, priorities, lost


@dataclass(slots=True)
class Selection:
    """Victims chosen so far, released in a copy of the state. It refuses any that break a rule."""

    state: ResourceState
    allowances: dict[DisruptionBudget, int]
    chosen: dict[VictimCandidate, None] = field(default_factory=dict)
    _by_job: dict[str, dict[VictimCandidate, None]] = field(default_factory=dict)
    _shed: Counter[tuple[str, str]] = field(default_factory=Counter)
    _stopped: set[str] = field(default_factory=set)
    _sizes: dict[str, Counter[str]] = field(default_factory=dict)

    def add(self, victim: VictimCandidate) -> bool:
        job = victim.job
        if job.key in self._stopped or victim in self.chosen:
            return False
        if victim.task and not self._can_shed(job, victim.task):
            return False
        replaced = [] if victim.task else list(self._by_job.get(job.key, ()))
        for pod in replaced:
            self.remove(pod)
        allows = victim.basis.allows
        if all(self.allowances[budget] >= n for budget, n in victim.budgets.items()) and (
            allows is None or allows(victim, self.state)
        ):
            self.restore(victim)
            return True
        for pod in replaced:
            self.restore(pod)
        return False

    def restore(self, victim: VictimCandidate) -> None:
        """Add, unchecked, a victim that was just removed."""
        self.chosen[victim] = None
        self._by_job.setdefault(victim.job.key, {})[victim] = None
        self.state.release(victim.charge)
        self._count(victim, 1)

    def remove(self, victim: VictimCandidate) -> None:
        del self.chosen[victim], self._by_job[victim.job.key][victim]
        self.state.charge(victim.charge)
        self._count(victim, -1)

    def _count(self, victim: VictimCandidate, sign: int) -> None:
        for budget, pods in victim.budgets.items():
            self.allowances[budget] -= sign * pods
        if victim.task:
            self._shed[victim.job.key, victim.task.name] += sign
        elif sign > 0:
            self._stopped.add(victim.job.key)
        else:
            self._stopped.remove(victim.job.key)

    def _can_shed(self, job: Entry, task: GangTask) -> bool:
        members = job.standing.members
        if job.key not in self._sizes:
            self._sizes[job.key] = Counter(slot.task for slot in members)
        in_task = self._sizes[job.key][task.name] - self._shed[job.key, task.name]
        in_all = len(members) - len(self._by_job.get(job.key, ()))
        return in_task > job.task_minimum(task) and in_all > max(1, job.minimum)
