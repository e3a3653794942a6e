"""Turns the exclusions of bad nodes into each job's restrictions."""

from collections.abc import Collection, Hashable

from muster.values.base import Json
from scheduler.core.jobs import Entry
from scheduler.core.model.gang import Gang
from scheduler.core.placement import Cluster, NodeRestrictions, NodeSet, PlacementRequest
from scheduler.core.policy.exclusions import NodeExclusions


class ExcludedNodes:
    """The present exclusions, and which kinds of job could run despite them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.put({})

    def put(self, obj: Json) -> None:
        self._exclusions = NodeExclusions.model_validate(obj)
        self._fits: dict[Hashable, bool] = {}
        self.any = bool(self._exclusions.items)

    def restrict(self, gang: Gang, usual: NodeRestrictions) -> NodeRestrictions:
        return self._exclusions.restrict(
            gang.key, gang.submitter, usual, lambda narrower: self._could_run(gang, narrower)
        )

    def has_room(self, job: Entry, task: str, without: Collection[str]) -> bool:
        """Whether one more of the task's pods fits beside the job's others, on another node."""
        members = job.standing.members.items()
        has = {slot.number: at for slot, at in members if slot.task == task}
        slots = [number for number, at in sorted(has.items()) if at.node in without][:1]
        if not slots:
            return False
        del has[slots[0]]
        usual, shunned = job.filing.restrictions, NodeSet("avoided", frozenset(without))
        request = PlacementRequest(
            (self._cluster.task_request(job.key, task, 1, slots, has),),
            1,
            job.gang.rules,
            usual._replace(barred=(*usual.barred, shunned)),
            placed=job.running.pod_sets if job.running else (),
        )
        return self._cluster.placer.fits(request, self._cluster.now)

    def _could_run(self, gang: Gang, restrictions: NodeRestrictions) -> bool:
        """Once Muster's other jobs have ended."""
        cluster = self._cluster
        tasks = tuple(
            cluster.task_request(gang.key, task.name, task.minimum, range(task.replicas), {})
            for task in gang.tasks
            if task.replicas
        )
        key = tasks, gang.minimum, gang.rules, restrictions, cluster.regions.version
        if key not in self._fits:
            request = PlacementRequest(tasks, max(gang.minimum, 1), gang.rules, restrictions)
            self._fits[key] = bool(tasks) and cluster.placer.fits(request, cluster.base)
        return self._fits[key]
