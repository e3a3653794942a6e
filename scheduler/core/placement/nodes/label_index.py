"""Finds labelled things by selector. A label is indexed from when a selector first needs it."""

from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

from scheduler.core.model.pod_affinity import Labels, Term


class Labelled(Protocol):
    """Anything with a pod's labels."""

    @property
    def labels(self) -> Labels: ...


T = TypeVar("T", bound=Labelled)
K = TypeVar("K")
V = TypeVar("V")
Filed = set[V] | tuple[V]
"""Most keys, such as a claim's name, have one item, and a set would take four times the memory."""


class LabelIndex(Generic[T]):
    """Counted items, which can be looked up by a pod selector."""

    def __init__(self) -> None:
        self.counts: dict[T, int] = {}
        """Below 0 for what was taken out before it, or its like, was put in."""
        self._by_label: dict[str, dict[str | None, Filed[T]]] = {}

    def add(self, item: T, times: int) -> None:
        if count := self.counts.pop(item, 0) + times:
            self.counts[item] = count
        for key, by_value in self._by_label.items():
            file_under(by_value, item.labels.get(key), item, present=bool(count))

    def add_all(self, items: Iterable[T], times: int) -> None:
        counts, indexed = self.counts, bool(self._by_label)
        for item in items:
            if indexed or item in counts:
                self.add(item, times)
            else:
                counts[item] = times

    def candidates(self, term: Term) -> Iterable[T]:
        """All that the term selects, and perhaps more."""
        if (anchor := term.anchor) is None:
            return () if term.selector is None else self.counts
        if anchor.key not in self._by_label:
            self._by_label[anchor.key] = {}
            for item in self.counts:
                file_under(self._by_label[anchor.key], item.labels.get(anchor.key), item)
        by_value = self._by_label[anchor.key]
        return [item for value in set(anchor.values) for item in by_value.get(value, ())]


def file_under(index: dict[K, Filed[V]], key: K, item: V, *, present: bool = True) -> None:
    """Put the item in or take it out, leaving nothing empty behind."""
    filed = index.get(key, ())
    if isinstance(filed, set):
        (filed.add if present else filed.discard)(item)
        if not filed:
            del index[key]
    elif present and item not in filed:
        index[key] = {*filed, item} if filed else (item,)
    elif not present and item in filed:
        del index[key]
