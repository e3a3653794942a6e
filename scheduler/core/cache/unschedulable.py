"""Which waiting jobs are known to be blocked, and which changes make them worth another try.

Only this module reads or writes that knowledge. The cache reports events to it, and the pass
hands it each turn's `TurnFailure`.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from scheduler.core.cache.pending import EquivalenceClass
from scheduler.core.cache.running import Running
from scheduler.core.cache.waiting_demand import WaitingDemand
from scheduler.core.model.resources import Amounts
from scheduler.core.placement import Cluster, PlacementRequest

_MANY_CLASSES = 32
_SEARCH_PERIOD = 30.0
"""With many classes waiting, a failed search for victims is repeated only this often."""


class CacheEvent(Enum):
    """A change in the cache that may unblock a job. `Cluster` reports those of nodes and pods."""

    RULES_CHANGED = auto()
    """A policy object, a budget or a quota's use has changed, which may help any job."""
    ROOM_RELEASED = auto()
    HOLD_DROPPED = auto()
    HOLD_TAKEN_UP = auto()
    """No room came free, but there is one more job to evict."""


@dataclass(slots=True)
class TurnFailure:
    """What one turn found to be in a job's way. None leaves the earlier finding as it is."""

    no_room: bool = False
    no_victims: bool = False
    none_yield: bool = False
    """No running job would make way for it, so there was no search for victims."""
    limited: bool | None = None
    """A quota or cap was in its way, so a release on any node may help."""
    retry_at: float = math.inf
    """When time alone could give it victims."""
    deferred: bool = False
    """It waits for run limits rather than evict, so any start may change its mind."""
    spares_until: float | None = None
    """When it stops sparing long runs. Infinite if it has no victims to spare."""
    drains: bool | None = None
    """It is urgent and waits for run limits, so the room that comes free is kept for it."""
    inconclusive: bool = False
    """The search for victims must be made again in the next pass, whatever has changed."""

    def retry(self, at: float) -> None:
        self.retry_at = min(self.retry_at, at)


@dataclass(slots=True)
class _Findings:
    no_room: bool = False
    no_victims: bool = False
    limited: bool = False
    deferred: bool = False
    spares_until: float = math.inf
    drains: bool = False
    retry_at: float = math.inf
    reach: int | None = None
    last_reach: int = 0
    """The last known `reach`: good enough to tell which jobs compete for the same nodes."""


class UnschedulableJobs:
    """The findings about each class of waiting jobs. One with no room and no victims is blocked."""

    def __init__(self, cluster: Cluster, running: Running) -> None:
        self._cluster = cluster
        self._running = running
        self._findings: dict[EquivalenceClass, _Findings] = {}
        self.demand = WaitingDemand()
        """Kept here because a class that could never start adds nothing to it."""
        self._events: set[CacheEvent] = set()
        self._overuse: object = None
        self._drained: frozenset[tuple[str, int]] = frozenset()
        self._expires_at = math.inf
        self._next_period = 0.0

    def note(self, event: CacheEvent) -> None:
        self._events.add(event)

    def note_added(self, job_class: EquivalenceClass, *, oldest: bool) -> None:
        """A job has joined the class. One that has waited longer may have more right to evict."""
        self.demand.note(job_class)
        if job_class not in self._findings:
            self._findings[job_class] = _Findings()
        elif oldest:
            self._findings[job_class].no_victims = False

    def note_removed(self, job_class: EquivalenceClass) -> None:
        self.demand.note(job_class)
        found = self._findings[job_class]
        found.no_victims &= not found.drains
        found.spares_until, found.drains = math.inf, False
        if not job_class.jobs:
            del self._findings[job_class]

    def record(self, job_class: EquivalenceClass, failure: TurnFailure) -> None:
        if (found := self._findings.get(job_class)) is None:
            return
        found.no_room |= failure.no_room
        # A job that may have room gains victims if a lower one starts there.
        if failure.no_victims and (found.no_room or not failure.none_yield):
            found.no_victims = True
            if failure.inconclusive:
                self._search_again(found, crowded=self.is_crowded)
        if failure.limited is not None:
            found.limited = failure.limited
        found.deferred |= failure.deferred
        if failure.spares_until is not None:
            found.spares_until = failure.spares_until
        if failure.drains is not None:
            found.drains = failure.drains
        found.retry_at = min(found.retry_at, failure.retry_at)

    def expire_at(self, time: float) -> None:
        """At this time every finding lapses."""
        self._expires_at = time

    def next_retry(self) -> float:
        return min([self._expires_at, *[found.retry_at for found in self._findings.values()]])

    def active(self) -> list[EquivalenceClass]:
        """The classes that are worth a try."""
        found = self._findings.items()
        return [each for each, f in found if not (f.no_room and f.no_victims) and f.reach != 0]

    def blocked(self) -> list[EquivalenceClass]:
        return [each for each, f in self._findings.items() if f.no_room and f.no_victims]

    @property
    def is_crowded(self) -> bool:
        """Whether too many classes wait to search for each one's victims after every change."""
        return len(self._findings) > _MANY_CLASSES

    def is_blocked(self, job_class: EquivalenceClass) -> bool:
        found = self._findings[job_class]
        return found.no_room and found.no_victims

    def lacks_room(self, job_class: EquivalenceClass) -> bool:
        return self._findings[job_class].no_room

    def lacks_victims(self, job_class: EquivalenceClass) -> bool:
        return self._findings[job_class].no_victims

    def spares_until(self, job_class: EquivalenceClass) -> float:
        return self._findings[job_class].spares_until

    def drains(self, job_class: EquivalenceClass) -> bool:
        return self._findings[job_class].drains

    def note_drained(self, nodes: frozenset[tuple[str, int]]) -> bool:
        """Take each node that is closed below some priority. True if any has opened again."""
        opened, self._drained = not self._drained <= nodes, nodes
        if opened:
            self.note(CacheEvent.HOLD_DROPPED)
        return opened

    def never_fits(self, job_class: EquivalenceClass) -> bool:
        """Whether it is already known that no node could serve the class."""
        return self._findings[job_class].reach == 0

    def reach(
        self, job_class: EquivalenceClass, work_out: Callable[[EquivalenceClass], int]
    ) -> int:
        """The nodes that could serve the class, as bits. `work_out` is called if not known."""
        found = self._findings[job_class]
        if found.reach is None:
            found.reach = found.last_reach = work_out(job_class)
        return found.reach

    def obstacles(self, classes: Iterable[EquivalenceClass]) -> list[tuple[bool, int | None, int]]:
        """For each class: whether a cap or quota blocks it, its reach, and its last known reach."""
        return [
            (f.limited, f.reach, f.last_reach) for f in map(self._findings.__getitem__, classes)
        ]

    def requeue(
        self,
        now: float,
        overuse_now: Callable[[], object],
        *,
        room_is_lent: bool,
    ) -> None:
        """Drop each finding that the events since the last call could have made untrue.

        `overuse_now` gives None if no queue is above its share, and else figures that change
        whenever a right to reclaim may. `room_is_lent` says that some running job or hold may
        have to give way whatever its priority.
        """
        cluster, events = self._cluster, self._events
        self._next_period = (now // _SEARCH_PERIOD + 1) * _SEARCH_PERIOD
        changes, self._events = cluster.take_changes(), set()
        expired = CacheEvent.RULES_CHANGED in events or now >= self._expires_at
        everything = changes.everything or expired
        released = CacheEvent.ROOM_RELEASED in events or bool(changes.freed)
        if everything or changes.foreign:
            self.demand.forget()
            for found in self._findings.values():
                if everything:
                    found.no_room = found.no_victims = False
                if everything or released or found.reach:
                    found.reach = None
        # Shares depend on each class's reach, so they can be worked out only now.
        overuse = overuse_now() if self._findings else None
        before, self._overuse = self._overuse, overuse
        reshared = overuse is not None and (released or overuse != before)
        dropped = CacheEvent.HOLD_DROPPED in events
        hold_ended = dropped or CacheEvent.HOLD_TAKEN_UP in events
        freed = {} if changes.rows is None else cluster.now.most_on(changes.rows)
        crowded = self.is_crowded
        for job_class, found in self._findings.items():
            request = job_class.want.request
            if (changes.storage or request.needs_other_pods) and changes.reopen(request):
                found.no_room = found.no_victims = False
                if changes.storage:
                    found.reach = None
                    self.demand.forget()
            found.no_room &= not dropped
            if reshared or hold_ended or (found.deferred and changes.pods):
                self._search_again(found, crowded=crowded)
            if found.retry_at <= now or not found.no_victims:
                found.no_victims, found.deferred, found.retry_at = False, False, math.inf
            if not released or found.reach == 0:
                continue
            filing = job_class.filing
            more_room = found.no_room and (
                cluster.now.covers(request.least) and (found.limited or _could_use(request, freed))
            )
            due_anyway = crowded and found.retry_at <= self._next_period
            more_victims = (
                found.no_victims
                and not due_anyway
                and (room_is_lent or self._running.any_yield(filing.queue, filing.priority))
            )
            if (more_room or more_victims) and (
                found.limited or cluster.placer.may_help(changes, request)
            ):
                found.no_room &= not more_room
                if more_victims:
                    self._search_again(found, crowded=crowded)

    def _search_again(self, found: _Findings, *, crowded: bool) -> None:
        if not crowded:
            found.no_victims = False
        elif found.retry_at > self._next_period:
            found.retry_at = self._next_period


def _could_use(request: PlacementRequest, freed: Amounts) -> bool:
    """False if none of its pods would fit on a freed node, and no other pod bears on them."""
    if not freed or request.depends_on_other_pods:
        return True
    for task in request.tasks:  # Hot: generators would triple its cost.
        for name, amount in task.shape.requests:
            if amount > freed.get(name, 0):
                break
        else:
            return True
    return False
