"""Every job's labels, and which pods' affinities select it.

Jobs differ in their labels, if only by name. A request therefore lists the affinities that select
its pods instead of the labels, so that identical jobs stay identical until one is singled out.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from scheduler.core.model.pod_affinity import AffinityTerm, Labels, Namespaces
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.placement.nodes.label_index import Filed, LabelIndex, file_under


@dataclass(slots=True, eq=False)
class TaskLabels:
    """The shape and labels of one task's pods."""

    job: str
    shape: PodShape
    labels: Labels


class AffinityIndex:
    """Which pod affinity terms, of any pod or job, select which tasks."""

    def __init__(self, namespaces: Namespaces) -> None:
        self.by_job: dict[str, dict[str, TaskLabels]] = {}
        self.stale: set[str] = set()
        """Jobs that an affinity has come to select since their requests were made."""
        self._namespaces = namespaces
        self._index: LabelIndex[TaskLabels] = LabelIndex()
        self._holders: Counter[AffinityTerm] = Counter()
        self._by_anchor: dict[tuple[str, str] | None, Filed[AffinityTerm]] = {}

    def put(self, job: str, tasks: dict[str, TaskLabels] | None) -> None:
        for entry in self.by_job.pop(job, {}).values():
            self._index.add(entry, -1)
            self.count(entry.shape, -1)
        if tasks:
            self.by_job[job] = tasks
            for entry in tasks.values():
                self.count(entry.shape, 1)
            for entry in tasks.values():
                self._index.add(entry, 1)
        self.stale.discard(job)

    def count(self, shape: PodShape, sign: int) -> None:
        """Note that a pod or task of this shape has come or gone."""
        for rule in shape.inter_pod.symmetric if shape.inter_pod else ():
            holders = self._holders[rule] = self._holders[rule] + sign
            anchor = rule.term.anchor
            for key in [(anchor.key, value) for value in anchor.values] if anchor else [None]:
                file_under(self._by_anchor, key, rule, present=bool(holders))
            if not holders:
                del self._holders[rule]
            elif holders == sign:
                self._outdate([rule])

    def namespaces_changed(self) -> None:
        self._outdate(each for each in self._holders if each.term.namespace_selector)

    def targeting(self, labels: Labels) -> frozenset[AffinityTerm]:
        if not self._by_anchor:
            return frozenset()
        return frozenset(
            rule
            for key in (None, *labels.items())
            for rule in self._by_anchor.get(key, ())
            if rule.term.matches(labels, self._namespaces)
        )

    def _outdate(self, symmetric: Iterable[AffinityTerm]) -> None:
        for rule in symmetric:
            anywhere = rule.term._replace(namespace_selector=())
            term = anywhere if rule.term.namespace_selector else rule.term
            self.stale.update(
                entry.job
                for entry in self._index.candidates(term)
                if term.matches(entry.labels, self._namespaces)
            )
