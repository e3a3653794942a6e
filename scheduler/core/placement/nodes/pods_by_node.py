"""Counts the pods on each node that an inter-pod rule selects."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from scheduler.core.model.pod_affinity import Namespaces, Term
from scheduler.core.placement.nodes.label_index import Filed, LabelIndex, file_under
from scheduler.core.placement.nodes.pod_set import PlacedPodSet
from scheduler.core.placement.nodes.table import Ints

_MOST_TRACKED = 16
_MOST_COPIED = 256


class Probe(NamedTuple):
    """The pods that match all the terms or, with no terms, that have the mark."""

    terms: tuple[Term, ...] = ()
    mark: Hashable = None

    def finds(self, pod_set: PlacedPodSet, namespaces: Namespaces) -> bool:
        if not self.terms:
            return self.mark in pod_set.shape.marks
        return all(term.matches(pod_set.labels, namespaces) for term in self.terms)


class PodsByNode:
    """The pods that are charged to one `NodeCapacity`.

    Capacities are copied often and few jobs have inter-pod rules, so a copy stores only its own
    changes. It undoes the original's later changes, which it finds in a linked list.
    """

    def __init__(self, namespaces: Namespaces, origin: "PodsByNode | None" = None) -> None:
        self.size: int = origin.size if origin else 0
        self._namespaces = namespaces
        self._origin = origin
        self._pod_sets: LabelIndex[PlacedPodSet] = LabelIndex()
        self._marked: dict[Hashable, Filed[PlacedPodSet]] = {}
        self._link: list[Any] = []
        """Empty until the original next changes; then the pods, their sign and the next link."""
        self._tracked: dict[Probe, Ints] = {}
        self._earlier: tuple[Callable[[], Iterable[tuple[PlacedPodSet, int]]], ...] = ()
        """A copy's older changes, which its own copies share."""

    def copy(self) -> "PodsByNode":
        copy = PodsByNode(self._namespaces, self._origin or self)
        copy._link = self._link
        if self._origin:
            if len(self._pod_sets.counts) > _MOST_COPIED:
                self._earlier, self._pod_sets = (
                    (*self._earlier, self._pod_sets.counts.items),
                    LabelIndex(),
                )
            copy._earlier, copy._pod_sets.counts = self._earlier, dict(self._pod_sets.counts)
        return copy

    def add(self, pod_set: PlacedPodSet, sign: int) -> None:
        self._pod_sets.add(pod_set, sign)
        if self._origin is None:
            for mark in pod_set.shape.marks:
                file_under(self._marked, mark, pod_set, present=pod_set in self._pod_sets.counts)
            link, self._link = self._link, []
            link += pod_set, sign, self._link
        for probe, counts in self._tracked.items():
            if probe.finds(pod_set, self._namespaces):
                counts[pod_set.rows] += sign * pod_set.counts

    def add_all(self, pod_sets: Sequence[PlacedPodSet], sign: int) -> None:
        if self._origin and len(pod_sets) > _MOST_COPIED:
            self.add_when_asked(lambda: pod_sets, sign)
        elif self._origin and not self._tracked:
            self._pod_sets.add_all(pod_sets, sign)
        else:
            for pod_set in pod_sets:
                self.add(pod_set, sign)

    def add_when_asked(self, pod_sets: Callable[[], Iterable[PlacedPodSet]], sign: int) -> None:
        """For a copy: the pods are read only if an inter-pod rule comes to count them."""
        assert self._origin
        self._earlier = (*self._earlier, lambda: zip(pod_sets(), repeat(sign)))
        self.forget()

    def matching(self, *terms: Term) -> Ints:
        """How many pods on each node match all the terms. Read it before the next change."""
        return self._count(Probe(terms))

    def marked(self, mark: Hashable) -> Ints:
        return self._count(Probe(mark=mark))

    def resize(self, size: int) -> None:
        self.size = size
        self.forget()

    def forget(self) -> None:
        self._tracked.clear()

    def _count(self, probe: Probe) -> Ints:
        counts = self._tracked.pop(probe, None)
        if counts is None:
            origin = self._origin
            counts = origin._count(probe).copy() if origin else np.zeros(self.size, np.int64)
            for pod_set, times in self._differences(probe):
                if probe.finds(pod_set, self._namespaces):
                    counts[pod_set.rows] += times * pod_set.counts
            if len(self._tracked) >= _MOST_TRACKED:
                del self._tracked[next(iter(self._tracked))]
        self._tracked[probe] = counts
        return counts

    def _differences(self, probe: Probe) -> Iterator[tuple[PlacedPodSet, int]]:
        """The pods to add to no pods at all or, for a copy, to its original as that is now."""
        counts, link = self._pod_sets.counts, self._link
        if self._origin is not None:
            for changes in (*self._earlier, counts.items):
                yield from changes()
            while link:
                pod_set, sign, link = link
                yield pod_set, -sign
        elif probe.terms:
            yield from (
                (pod_set, counts[pod_set]) for pod_set in self._pod_sets.candidates(probe.terms[0])
            )
        else:
            yield from ((pod_set, counts[pod_set]) for pod_set in self._marked.get(probe.mark, ()))
