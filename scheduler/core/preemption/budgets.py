"""What disruption budgets allow, and what evicting some of a job's pods takes from them."""

from collections import Counter
from collections.abc import Iterable, Iterator

from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.jobs import Entry
from scheduler.core.model.disruption import DisruptionBudget, Health, PodHealth
from scheduler.core.model.plan import Slot
from scheduler.core.model.pod_shape import index_labels

_UNKNOWN = PodHealth({}, Health.PENDING)
"""In a slot of a task that a damaged record has lost."""


class JobPods:
    """A job's pods as budgets see them. Where there is no real pod, its task's labels stand in."""

    def __init__(self, job: Entry) -> None:
        gang, self._job, self._real = job.gang, job, job.standing.pods or {}
        health = Health.READY if job.standing.pods is None else Health.PENDING
        queue = {"volcano.sh/queue-name": job.filing.queue.rpartition("/")[2]}
        self._by_task = {
            t.name: PodHealth({**queue, **gang.labels_of(t)}, health) for t in gang.tasks
        }

    def at(self, slot: Slot) -> PodHealth:
        if real := self._real.get(slot):
            return real
        labels, health = self._by_task.get(slot.task, _UNKNOWN)
        return PodHealth({**labels, **index_labels(labels, slot.number)}, health)

    def cost(
        self, slots: Iterable[Slot], budgets: Iterable[DisruptionBudget]
    ) -> dict[DisruptionBudget, int]:
        """The healthy pods that each budget would lose. With 0, it must only not be short."""
        pods, lost = [self.at(slot) for slot in slots], {}
        for budget in budgets:
            if guarded := [pod for pod in pods if budget.guards(pod)]:
                lost[budget] = sum(pod.health is Health.READY for pod in guarded)
        return lost

    def expected(self) -> Iterator[tuple[PodHealth, int]]:
        """All the pods that the job should have, each with how many are like it."""
        standing = self._job.standing
        for slot in standing.members:
            yield self.at(slot), 1
        for slot in standing.leaving:
            yield self.at(slot)._replace(health=Health.PENDING), 1
        present = Counter(slot.task for slot in (*standing.members, *standing.leaving))
        for task in self._job.gang.tasks:
            wanted = task.replicas
            if standing.demand is not None:
                demand = standing.demand.get(task.name)
                wanted = len(demand.slots) if demand else 0
            missing = max(wanted, standing.expected.get(task.name, 0)) - present[task.name]
            yield self._by_task[task.name]._replace(health=Health.PENDING), max(0, missing)


def allowance(cache: SchedulerCache, budget: DisruptionBudget) -> int:
    """How many more healthy pods the budget lets go."""
    healthy = expected = 0
    for pod, count in _pods_in(cache, budget.namespace):
        if budget.covers(pod.labels):
            expected += count
            healthy += count * (pod.health is Health.READY)
    return budget.allowance(healthy, expected)


def _pods_in(cache: SchedulerCache, namespace: str) -> Iterator[tuple[PodHealth, int]]:
    for pod in cache.foreign.in_namespace(namespace):
        if pod.health:
            yield pod.health, 1
    for job in {*cache.running, *cache.leaving.values(), *cache.expected.values()}:
        if job.gang.namespace == namespace:
            yield from JobPods(job).expected()
