"""The parts of an elastic job that can be taken from it while the rest goes on working."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from scheduler.core.jobs import Entry
from scheduler.core.model.plan import Slot
from scheduler.core.placement import Cluster


class Allowance(NamedTuple):
    """A bound on what one set of victims may take in all."""

    of: Hashable
    most: float


def surplus_parts(job: Entry) -> Iterator[tuple[tuple[Slot, ...], dict[Allowance, int]]]:
    """Each part, the last pods first, and what it takes of the job's room above its minima.

    A part is a pod, a partition, or all the pods on one of an exclusive job's nodes.
    """
    if not job.has_surplus:
        return
    members, tasks = job.standing.members, {task.name: task for task in job.gang.tasks}
    sizes = Counter(slot.task for slot in members)
    in_all = Allowance(job.key, len(members) - max(1, job.minimum))
    in_task = {
        name: Allowance((job.key, name), size - job.task_minimum(tasks[name]))
        for name, size in sizes.items()
    }
    for slots in _parts(job):
        taken = {in_task[name]: n for name, n in Counter(slot.task for slot in slots).items()}
        taken[in_all] = len(slots)
        leads = any(slot.number < tasks[slot.task].leaders for slot in slots)
        if not leads and all(count <= allowance.most for allowance, count in taken.items()):
            yield slots, taken


def _parts(job: Entry) -> list[tuple[Slot, ...]]:
    members = job.standing.members
    sizes = {t.name: t.shape.partition[0] if t.shape.partition else 1 for t in job.gang.tasks}
    partitions: dict[Hashable, list[Slot]] = defaultdict(list)
    for slot in members:
        partitions[slot.task, slot.number // sizes[slot.task]].append(slot)
    parts = list(partitions.values())
    if job.gang.exclusive:
        on_node: dict[str, list[Slot]] = {}
        for part in parts:
            joined = list({*part}.union(*(on_node.get(members[slot].node, ()) for slot in part)))
            on_node |= {members[slot].node: joined for slot in joined}
        parts = list(on_node.values())
    return sorted({tuple(sorted(part)) for part in parts}, reverse=True)


def strands_a_pod(cluster: Cluster, job: Entry, taken: Collection[Slot]) -> bool:
    """Whether a pod that stays would lose the last of its job's pods that its affinity needs."""
    members = job.standing.members
    for task in job.gang.tasks:
        for rule in task.shape.inter_pod.affinity if task.shape.inter_pod else ():
            needed = cluster.tasks_matching(job.key, rule.term)
            if task.name in needed:
                continue
            domains = {slot: cluster.label(at.node, rule.key) for slot, at in members.items()}
            lost = {domains[slot] for slot in taken if slot.task in needed}
            staying = [slot for slot in members if slot not in taken]
            lost -= {domains[slot] for slot in staying if slot.task in needed}
            if any(slot.task == task.name and domains[slot] in lost for slot in staying):
                return True
    return False
