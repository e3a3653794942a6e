"""Imagined futures that are kept from pass to pass, with what has changed since each was used."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.cache.foreign_pods import ForeignPod
from scheduler.core.model.resources import Amounts

EndRank = tuple[int, float]
"""A job's place in the order of endings."""

_MOST_KEPT = 32
_LEAST_LIFE = 256


@dataclass(slots=True, eq=False)
class Projection:
    """The cluster without the jobs that end before `boundary`, holds, or pods on their way out."""

    world: ResourceState
    ended: set[str]
    boundary: EndRank
    next: list[str]
    """The jobs whose end then let the gang fit."""
    allocatable: Amounts
    """The cluster's, which is replaced whenever a usable node changes."""
    changed: dict[str, Charge | None] = field(default_factory=dict)
    """Jobs that have changed since, and what each had running before."""
    pods: list[tuple[ForeignPod | None, ForeignPod | None]] = field(default_factory=list)
    age: int = 0
    """How many changes it has lived through."""


class ProjectionCache:
    def __init__(self) -> None:
        self.kept: dict[Hashable, Projection] = {}

    def keep(self, name: Hashable, future: Projection) -> None:
        self.kept[name] = future
        if len(self.kept) > _MOST_KEPT:
            del self.kept[next(iter(self.kept))]

    def note_job(self, key: str, before: Charge | None) -> None:
        for future in self.kept.values():
            future.changed.setdefault(key, before)
        self._age()

    def note_pod(self, old: ForeignPod | None, new: ForeignPod | None) -> None:
        for future in self.kept.values():
            future.pods.append((old, new))
        self._age()

    def _age(self) -> None:
        """A copied room remembers every later change, so none is kept for ever."""
        for name, future in list(self.kept.items()):
            future.age += 1
            if future.age > _LEAST_LIFE + len(future.ended):
                del self.kept[name]
