"""Every job's labels, and which pods' affinities select it.

Jobs differ in their labels, if only by name. A request therefore lists the affinities that select
its pods instead of the labels, so that identical jobs stay identical until one is singled out.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from scheduler.core.model.pod_affinity import AffinityTerm, Labels, Namespaces
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.placement.nodes.label_index import LabelIndex, file_under


@dataclass(slots=True, eq=False)
class TaskLabels:
    """One task of a job."""

    job: str
    shape: PodShape
    labels: Labels


class AffinityIndex:
    def __init__(self, namespaces: Namespaces) -> None:
        self.by_job: dict[str, dict[str, TaskLabels]] = {}
        self.stale: set[str] = set()
        """Jobs that an affinity has come to select since their requests were made."""
        self._namespaces = namespaces
        self._index: LabelIndex[TaskLabels] = LabelIndex()
        self._holders: Counter[AffinityTerm] = Counter()
        self._by_anchor: dict[tuple[str, str] | None, set[AffinityTerm]] = {}

    def put(self, job: str, tasks: dict[str, TaskLabels] | None) -> None:
        for tenant in self.by_job.pop(job, {}).values():
            self._index.add(tenant, -1)
            self.count(tenant.shape, -1)
        if tasks:
            self.by_job[job] = tasks
            for tenant in tasks.values():
                self.count(tenant.shape, 1)
            for tenant in tasks.values():
                self._index.add(tenant, 1)
        self.stale.discard(job)

    def count(self, shape: PodShape, sign: int) -> None:
        """Note that a pod or task of this shape has come or gone."""
        for stance in shape.neighbours.stances if shape.neighbours else ():
            holders = self._holders[stance] = self._holders[stance] + sign
            anchor = stance.term.anchor
            for key in [(anchor.key, value) for value in anchor.values] if anchor else [None]:
                file_under(self._by_anchor, key, stance, present=bool(holders))
            if not holders:
                del self._holders[stance]
            elif holders == sign:
                self._outdate([stance])

    def namespaces_changed(self) -> None:
        self._outdate(each for each in self._holders if each.term.namespace_selector)

    def targeting(self, labels: Labels) -> frozenset[AffinityTerm]:
        if not self._by_anchor:
            return frozenset()
        return frozenset(
            stance
            for key in (None, *labels.items())
            for stance in self._by_anchor.get(key, ())
            if stance.term.matches(labels, self._namespaces)
        )

    def _outdate(self, stances: Iterable[AffinityTerm]) -> None:
        for stance in stances:
            anywhere = stance.term._replace(namespace_selector=())
            term = anywhere if stance.term.namespace_selector else stance.term
            self.stale.update(
                tenant.job
                for tenant in self._index.candidates(term)
                if term.matches(tenant.labels, self._namespaces)
            )
