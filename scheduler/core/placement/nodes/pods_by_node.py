"""Which pods are in a room, counted by node for the rules that are about other pods."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from scheduler.core.model.pod_affinity import Namespaces, Term
from scheduler.core.placement.nodes.label_index import LabelIndex, file_under
from scheduler.core.placement.nodes.load import PlacedPodSet
from scheduler.core.placement.nodes.table import Ints

_MOST_TRACKED = 16
_MOST_COPIED = 256


class Probe(NamedTuple):
    """The pods that match all the terms or, with no terms, that have the mark."""

    terms: tuple[Term, ...] = ()
    mark: Hashable = None

    def finds(self, load: PlacedPodSet, namespaces: Namespaces) -> bool:
        if not self.terms:
            return self.mark in load.shape.marks
        return all(term.matches(load.labels, namespaces) for term in self.terms)


class PodsByNode:
    """Rooms are copied often and few jobs have such rules, so a copy stores only its changes.

    The original's changes form a chain, which lives as long as a copy needs it to look back.
    """

    def __init__(self, namespaces: Namespaces, origin: "PodsByNode | None" = None) -> None:
        self.size: int = origin.size if origin else 0
        self._namespaces = namespaces
        self._origin = origin
        self._loads: LabelIndex[PlacedPodSet] = LabelIndex()
        self._marked: dict[Hashable, set[PlacedPodSet]] = {}
        self._link: list[Any] = []
        """Empty until the original next changes; then a load, its sign and the next link."""
        self._tracked: dict[Probe, Ints] = {}
        self._earlier: tuple[dict[PlacedPodSet, int], ...] = ()
        """A copy's older changes, which its own copies share."""

    def copy(self) -> "PodsByNode":
        copy = PodsByNode(self._namespaces, self._origin or self)
        copy._link = self._link
        if self._origin:
            if len(self._loads.counts) > _MOST_COPIED:
                self._earlier, self._loads = (*self._earlier, self._loads.counts), LabelIndex()
            copy._earlier, copy._loads.counts = self._earlier, dict(self._loads.counts)
        return copy

    def add(self, load: PlacedPodSet, sign: int) -> None:
        self._loads.add(load, sign)
        if self._origin is None:
            for mark in load.shape.marks:
                file_under(self._marked, mark, load, present=load in self._loads.counts)
            link, self._link = self._link, []
            link += load, sign, self._link
        for probe, counts in self._tracked.items():
            if probe.finds(load, self._namespaces):
                counts[load.rows] += sign * load.counts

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
            for load, times in self._differences(probe):
                if probe.finds(load, self._namespaces):
                    counts[load.rows] += times * load.counts
            if len(self._tracked) >= _MOST_TRACKED:
                del self._tracked[next(iter(self._tracked))]
        self._tracked[probe] = counts
        return counts

    def _differences(self, probe: Probe) -> Iterator[tuple[PlacedPodSet, int]]:
        """From an empty room, or for a copy from its original as that is now."""
        counts, link = self._loads.counts, self._link
        if self._origin is not None:
            for changes in (*self._earlier, counts):
                yield from changes.items()
            while link:
                load, sign, link = link
                yield load, -sign
        elif probe.terms:
            yield from ((load, counts[load]) for load in self._loads.candidates(probe.terms[0]))
        else:
            yield from ((load, counts[load]) for load in self._marked.get(probe.mark, ()))
