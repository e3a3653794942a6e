"""Future states that are kept from pass to pass, with what has changed since each was used."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from cachetools import FIFOCache

from scheduler.core.accounting import ResourceState
from scheduler.core.cache.foreign_pods import ForeignPod
from scheduler.core.jobs import Entry
from scheduler.core.model.resources import Amounts
from scheduler.core.placement import Cluster, PlacementRequest

EndRank = tuple[int, float]
"""A job's place in the order of endings."""

_MOST_KEPT = 32
_LEAST_LIFE = 256
_LONGEST_LIFE = 4096


@dataclass(slots=True)
class EndedJobs:
    """The jobs that have ended in a future state. A rule spares listing most of a cluster's."""

    count: int
    listed: dict[str, bool]
    rule: Callable[[Entry], bool] | None = None
    """Decides for the jobs that are not listed."""

    @classmethod
    def of(cls, keys: Iterable[str]) -> "EndedJobs":
        listed = dict.fromkeys(keys, True)
        return cls(len(listed), listed)

    def __len__(self) -> int:
        return self.count

    def includes(self, job: Entry) -> bool:
        listed = self.listed.get(job.key)
        return bool(self.rule and self.rule(job)) if listed is None else listed

    def add(self, key: str) -> None:
        self.listed[key] = True
        self.count += 1

    def discard(self, job: Entry) -> bool:
        """Returns whether it was among them."""
        included = self.includes(job)
        self.count -= included
        if self.rule:
            self.listed[job.key] = False
        else:
            self.listed.pop(job.key, None)
        return included


@dataclass(slots=True, eq=False)
class Projection:
    """The cluster without the jobs that end before `boundary`, holds, or pods on their way out."""

    state: ResourceState
    ended: EndedJobs
    boundary: EndRank
    next: list[str]
    """The jobs whose end then let the gang fit."""
    allocatable: Amounts
    """The cluster's total when it was made. Another object means that a node has changed."""
    changed: dict[str, Entry | None] = field(default_factory=dict)
    """Jobs that have changed since, each as it was before."""
    pods: list[tuple[ForeignPod | None, ForeignPod | None]] = field(default_factory=list)
    age: int = 0
    """How many changes it has yet to catch up with."""
    lived: int = 0
    """How many in all. The copied state keeps a note of each, so it must not live for ever."""

    def withdraw(self, job: Entry | None) -> None:
        """Take out a changed job as it was."""
        if job and job.running and not self.ended.discard(job):
            self.state.release(job.running)

    def caught_up(self) -> None:
        """The changed jobs have been applied. This applies the changed pods."""
        for old, new in self.pods:
            if old and old.gone_by is None:
                self.state.release(old.charge)
            if new and new.gone_by is None:
                self.state.charge(new.charge)
        self.changed, self.pods, self.age = {}, [], 0


class ProjectionCache:
    """The most recently used projections."""

    def __init__(self) -> None:
        self.kept: dict[Hashable, Projection] = {}
        self.endings_needed: FIFOCache[PlacementRequest, int] = FIFOCache(_MOST_KEPT)
        """How many jobs had to end when a gang last asked for this: the next search's guess."""

    def keep(self, name: Hashable, projection: Projection) -> None:
        self.kept[name] = projection
        if len(self.kept) > _MOST_KEPT:
            del self.kept[next(iter(self.kept))]

    def take(self, name: Hashable, cluster: Cluster) -> Projection | None:
        """Remove and return a projection, unless a node has changed since it was made."""
        projection = self.kept.pop(name, None)
        if (
            projection is None
            or projection.allocatable is not cluster.allocatable
            or projection.state.capacity.size != cluster.now.size
            or projection.lived > _LONGEST_LIFE + len(projection.ended)
        ):
            return None
        return projection

    def note_job(self, key: str, before: Entry | None) -> None:
        for projection in self.kept.values():
            projection.changed.setdefault(key, before)
        self._age()

    def note_pod(self, old: ForeignPod | None, new: ForeignPod | None) -> None:
        for projection in self.kept.values():
            projection.pods.append((old, new))
        self._age()

    def _age(self) -> None:
        """Drop old projections: the list of changes that each must catch up with keeps growing."""
        for name, projection in list(self.kept.items()):
            projection.age += 1
            projection.lived += 1
            if projection.age > _LEAST_LIFE + len(projection.ended):
                del self.kept[name]
