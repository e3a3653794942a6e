"""Finds when a blocked gang first fits, as running jobs end.

That can mean imagining the end of most of the cluster's jobs, so a long search leaves behind the
world just before its answer. While the gang does not fit there, and does after the next ending, the
answer stands, and only the jobs that have changed need work.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import chain
from typing import NamedTuple

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.backfill.end_times import (
    Ending,
    end_of,
    known_endings,
    release_until,
    unknown_endings,
)
from scheduler.core.cache.projections import EndRank, Projection
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import Entry
from scheduler.core.model.resources import Amounts

Fits = Callable[[ResourceState], bool]

WORTH_KEEPING = 128
"""Fewer endings than this are simply imagined again."""

_KNOWN_ENDS = "known ends"
_AFTER_KNOWN: EndRank = (0, math.inf)
_LAST: EndRank = (3, 0.0)


class EarliestStart(NamedTuple):
    world: ResourceState
    start: float
    ended: tuple[Collection[str], ...]
    """The jobs that have ended by then, in parts, since one may be too large to copy."""


class _View(NamedTuple):
    """Where jobs of unknown length stand in the order of endings."""

    since: float | None = None
    """After the others, the youngest as of this time first. None: they never end."""
    gone: bool = False
    """They have ended already."""


class EarliestStartFinder:
    def __init__(self, outlook: SchedulingContext) -> None:
        self._outlook = outlook
        self._futures = outlook.state.futures

    def first_fit(
        self, job: Entry, fits: Fits, least: Amounts, pins: Sequence[Charge], since: float | None
    ) -> EarliestStart | None:
        """Beside the pins. Jobs of unknown length count only with `since`, and give no date."""
        outlook, view = self._outlook, _View(since)
        if found := self._recall(job, view, fits, pins):
            return found
        world = outlook.settled.copy()
        for pin in pins:
            world.charge(pin)
        endings = known_endings(outlook)
        if since is not None:
            endings = chain(endings, unknown_endings(outlook, since))
        short = {name: amount - world.room.total(name) for name, amount in least.items()}
        ended = release_until(world, endings, fits, short)
        return None if ended is None else self._found(job, view, world, ended, pins)

    def earliest(self, job: Entry, fits: Fits) -> EarliestStart | None:
        """At the very best, were every job of unknown length to end at once."""
        outlook, view = self._outlook, _View(gone=True)
        if found := self._recall(job, view, fits, ()):
            return found
        world, gone = outlook.settled.copy(), list(unknown_endings(outlook, outlook.now))
        world.release_all([charge for _, _, charge in gone])
        ended = release_until(world, known_endings(outlook), fits)
        return None if ended is None else self._found(job, view, world, ended, (), gone)

    def after_known_ends(self) -> ResourceState:
        world, ended = self._outlook.settled.copy(), list(known_endings(self._outlook))
        world.release_all([charge for _, _, charge in ended])
        self._keep(_KNOWN_ENDS, world, ended, (), _AFTER_KNOWN, [])
        return world

    def recall_known_ends(self) -> ResourceState | None:
        future = self._catch_up(_KNOWN_ENDS, _View())
        return self._world_of(future, _View(), ()) if future else None

    def _found(
        self,
        job: Entry,
        view: _View,
        world: ResourceState,
        ended: list[Ending],
        pins: Sequence[Charge],
        gone: Sequence[Ending] = (),
    ) -> EarliestStart:
        start = ended[-1][0] if ended else self._outlook.now
        if len(ended) + len(gone) >= WORTH_KEEPING:
            # Dated jobs that end at one moment go together.
            last = ended[-1:] if start == math.inf else [e for e in ended if e[0] == start]
            if not any(key in self._outlook.holds for _, key, _ in last):
                jobs = self._outlook.state.jobs
                boundary = self._turn(jobs[last[0][1]], view) if last else (0, -math.inf)
                before = [*gone, *ended[: len(ended) - len(last)]]
                self._keep((job.key, view), world, before, pins, boundary, last)
        return EarliestStart(world, start, ({key for _, key, _ in ended},))

    def _keep(
        self,
        name: Hashable,
        world: ResourceState,
        ended: Sequence[Ending],
        pins: Sequence[Charge],
        boundary: EndRank,
        last: Sequence[Ending],
    ) -> None:
        outlook = self._outlook
        if len(ended) < WORTH_KEEPING or any(outlook.state.jobs[k].running for k in outlook.holds):
            return
        world, keys = world.copy(), {key for _, key, _ in ended}
        for _, _, charge in last:
            world.charge(charge)
        held = [charge for key, charge in outlook.holds.items() if key not in keys]
        for charge in (*pins, *held, *self._stuck()):
            world.release(charge)
        keys -= outlook.holds.keys()
        following = [key for _, key, _ in last]
        self._futures.keep(
            name, Projection(world, keys, boundary, following, outlook.cluster.allocatable)
        )

    def _recall(
        self, job: Entry, view: _View, fits: Fits, pins: Sequence[Charge]
    ) -> EarliestStart | None:
        future = self._catch_up((job.key, view), view)
        world = self._world_of(future, view, pins) if future else None
        if future is None or world is None:
            return None
        outlook, jobs = self._outlook, self._outlook.state.jobs
        if not future.next:
            return EarliestStart(world, outlook.now, (future.ended,)) if fits(world) else None
        if fits(world):
            return None
        for key in future.next:
            if charge := jobs[key].running:
                world.release(charge)
        if not fits(world):
            return None
        start = end_of(outlook, jobs[future.next[0]])
        return EarliestStart(world, start, (future.ended, future.next))

    def _catch_up(self, name: Hashable, view: _View) -> Projection | None:
        """The kept future brought up to date, or None if that cannot be done."""
        outlook, state = self._outlook, self._outlook.state
        future = self._futures.kept.pop(name, None)
        if (
            future is None
            or future.allocatable is not outlook.cluster.allocatable
            or future.world.room.size != state.now.room.size
        ):
            return None
        world, by_end = future.world, state.running.by_end
        # Time alone moves the jobs that have outrun their estimates.
        for _, key in by_end[: bisect_right(by_end, outlook.now, key=lambda item: item[0])]:
            future.changed.setdefault(key, state.jobs[key].running)
        following = set(future.next)
        for key, before in future.changed.items():
            if key in future.ended:
                future.ended.remove(key)
            elif before:
                world.release(before)
            following.discard(key)
            if (job := state.jobs.get(key)) and job.running:
                turn = self._turn(job, view)
                if turn == future.boundary and turn[0]:
                    return None
                if turn < future.boundary:
                    future.ended.add(key)
                    continue
                world.charge(job.running)
                if turn == future.boundary:
                    following.add(key)
        if future.next and not following:
            return None
        for old, new in future.pods:
            if old and old.gone_by is None:
                world.release(old.charge)
            if new and new.gone_by is None:
                world.charge(new.charge)
        future.next, future.changed, future.pods = sorted(following), {}, []
        self._futures.keep(name, future)
        return future

    def _world_of(
        self, future: Projection, view: _View, pins: Sequence[Charge]
    ) -> ResourceState | None:
        outlook, world = self._outlook, future.world.copy()
        for key, charge in outlook.holds.items():
            job = outlook.state.jobs[key]
            turn = (0, outlook.now + job.length) if job.length < math.inf else _LAST
            if job.running or turn == future.boundary:
                return None
            if turn > future.boundary and not (view.gone and turn == _LAST):
                world.charge(charge)
        for charge in (*pins, *self._stuck()):
            world.charge(charge)
        return world

    def _stuck(self) -> list[Charge]:
        now = self._outlook.now
        return [charge for deadline, charge in self._outlook.departures() if deadline <= now]

    def _turn(self, job: Entry, view: _View) -> EndRank:
        if (end := end_of(self._outlook, job)) < math.inf:
            return 0, end
        if view.gone:
            return -1, 0.0
        if view.since is None:
            return _LAST
        return (1, -job.started_at) if job.started_at <= view.since else (2, job.started_at)
