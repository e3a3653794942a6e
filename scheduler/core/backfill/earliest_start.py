"""Finds when a blocked gang first fits, as running jobs end.

That can mean releasing most of the cluster's jobs in a copy of the state. So a long search keeps a
`Projection`: the state just before the ending that let the gang fit. A later pass applies only the
changes to it, and keeps the answer if the gang still fits after that ending and not before.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from itertools import chain, takewhile
from operator import itemgetter
from typing import NamedTuple

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.backfill.end_times import (
    EndingCursor,
    add_endings,
    end_of,
    known_endings,
    unknown_endings,
)
from scheduler.core.cache.projections import EndedJobs, EndRank, Projection
from scheduler.core.cache.running import Ending
from scheduler.core.context.context import SchedulingContext
from scheduler.core.context.limits import is_unlimited
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.resources import Amounts

Fits = Callable[[ResourceState], bool]

WORTH_KEEPING = 128
"""Fewer endings than this are cheap enough to release again."""

_KNOWN_ENDS = "known ends"
_AFTER_KNOWN: EndRank = (0, math.inf)
_LAST: EndRank = (3, 0.0)


class EarliestStart(NamedTuple):
    """When a gang first fits, and the state of the cluster then."""

    state: ResourceState
    start: float
    ended: tuple[EndedJobs, ...]
    """The jobs that have ended by then, in parts, since one may be too large to copy."""


class _View(NamedTuple):
    """Where jobs of unknown length stand in the order of endings."""

    since: float | None = None
    """After the others, the youngest as of this time first. None: they never end."""
    gone: bool = False
    """They have ended already."""

    def rank(self, job: Entry, end: float) -> EndRank:
        if end < math.inf:
            return 0, end
        if self.gone:
            return -1, 0.0
        if self.since is None:
            return _LAST
        return (1, -job.started_at) if job.started_at <= self.since else (2, job.started_at)


class EarliestStartFinder:
    """Searches for earliest starts, reusing the projections of earlier passes."""

    def __init__(self, context: SchedulingContext) -> None:
        self._context = context
        self._projections = context.cache.projections

    def first_fit(
        self, job: Entry, fits: Fits, least: Amounts, pins: Sequence[Charge], since: float | None
    ) -> EarliestStart | None:
        """The first fit beside `pins`, the room that gangs ahead of this one reserve.

        Jobs of unknown length are taken to end only if `since` is given, and give no date.
        """
        context, view = self._context, _View(since)
        if found := self._recall(job, view, fits, pins):
            return found
        endings, order = known_endings(context), None
        if since is not None:
            order, unknown = unknown_endings(context, since)
            endings = chain(endings, unknown)
        cursor = context.remember(
            (EndingCursor, order), lambda: EndingCursor(context.settled.copy(), endings)
        )
        cursor.state.charge_all(pins)
        request = want_of(job).request
        # Where the search begins cannot matter if more room never keeps the gang from fitting.
        monotonic = request.is_plain and is_unlimited(context.cache, job)
        guess = self._projections.endings_needed.get(request) if monotonic else None
        ended = cursor.seek(fits, least, guess)
        if monotonic and ended is not None:
            self._projections.endings_needed[request] = len(ended)
        found = None if ended is None else self._found(job, view, cursor.state.copy(), ended, pins)
        cursor.state.release_all(pins)
        return found

    def earliest(self, job: Entry, fits: Fits) -> EarliestStart | None:
        """A lower bound: the first fit if every job of unknown length ended now."""
        context, view = self._context, _View(gone=True)
        if found := self._recall(job, view, fits, ()):
            return found

        def without_unknown() -> tuple[EndingCursor, int]:
            state = context.settled.copy()
            add_endings(state, gone := list(unknown_endings(context, context.now)[1]), -1)
            return EndingCursor(state, known_endings(context)), len(gone)

        cursor, gone = context.remember((EndingCursor, view), without_unknown)
        if (ended := cursor.seek(fits, {})) is None:
            return None
        return self._found(job, view, cursor.state.copy(), ended, (), gone)

    def after_known_ends(self) -> ResourceState:
        state, ended = self._context.settled.copy(), list(known_endings(self._context))
        add_endings(state, ended, -1)
        if len(ended) >= WORTH_KEEPING:
            before = self._ended_before(_AFTER_KNOWN, _View(), len(ended))
            self._keep(_KNOWN_ENDS, _View(), state, before, (), _AFTER_KNOWN, [])
        return state

    def recall_known_ends(self) -> ResourceState | None:
        projection = self._catch_up(_KNOWN_ENDS, _View())
        return self._state_of(projection, _View(), ()) if projection else None

    def _found(
        self,
        job: Entry,
        view: _View,
        state: ResourceState,
        ended: list[Ending],
        pins: Sequence[Charge],
        gone: int = 0,
    ) -> EarliestStart:
        """`gone` jobs had ended before these."""
        context, jobs = self._context, self._context.cache.jobs
        start = ended[-1].end if ended else context.now
        last = ended[-1:]
        if start < math.inf:  # Dated jobs that end at one moment go together.
            last = list(takewhile(lambda ending: ending.end == start, reversed(ended)))[::-1]
        count = gone + len(ended) - len(last)
        if count < WORTH_KEEPING or any(each.key in context.holds for each in last):
            return EarliestStart(state, start, (EndedJobs.of(each.key for each in ended),))
        boundary = self._end_rank(jobs[last[0].key], view) if last else (0, -math.inf)
        before = self._ended_before(boundary, view, count)
        # Undated jobs that started together share a rank, but end one by one.
        earlier = (jobs[ended[at].key] for at in reversed(range(len(ended) - len(last))))
        for tied in takewhile(lambda each: self._end_rank(each, view) == boundary, earlier):
            before.listed[tied.key] = True
        self._keep((job.key, view), view, state, before, pins, boundary, last)
        others = [key for key in context.holds if self._hold_rank(key, view) < boundary]
        others += [each.key for each in last]
        return EarliestStart(state, start, (before, EndedJobs.of(others)))

    def _ended_before(self, boundary: EndRank, view: _View, count: int) -> EndedJobs:
        """The jobs that run now and rank before the boundary. Only the late ones are listed."""
        starts = self._context.cache.running.starts

        def rule(job: Entry) -> bool:
            end = job.started_at + job.expected_length
            return job.start_number <= starts and view.rank(job, end) < boundary

        late = {job.key: self._end_rank(job, view) < boundary for job in self._late()}
        return EndedJobs(count, late, rule)

    def _keep(
        self,
        name: Hashable,
        view: _View,
        state: ResourceState,
        ended: EndedJobs,
        pins: Sequence[Charge],
        boundary: EndRank,
        last: Sequence[Ending],
    ) -> None:
        context = self._context
        if any(context.cache.jobs[key].running for key in context.holds):
            return
        state = state.copy()
        add_endings(state, last, 1)
        held = [c for key, c in context.holds.items() if self._hold_rank(key, view) > boundary]
        for charge in (*pins, *held, *context.stuck()):
            state.release(charge)
        following = [each.key for each in last]
        self._projections.keep(
            name, Projection(state, ended, boundary, following, context.cluster.allocatable)
        )

    def _recall(
        self, job: Entry, view: _View, fits: Fits, pins: Sequence[Charge]
    ) -> EarliestStart | None:
        projection = self._catch_up((job.key, view), view)
        state = self._state_of(projection, view, pins) if projection else None
        if projection is None or state is None:
            return None
        context, jobs = self._context, self._context.cache.jobs
        if not projection.next:
            return EarliestStart(state, context.now, (projection.ended,)) if fits(state) else None
        if fits(state):
            return None
        for key in projection.next:
            if charge := jobs[key].running:
                state.release(charge)
        if not fits(state):
            return None
        start = end_of(context, jobs[projection.next[0]])
        return EarliestStart(state, start, (projection.ended, EndedJobs.of(projection.next)))

    def _catch_up(self, name: Hashable, view: _View) -> Projection | None:
        """The kept projection brought up to date, or None if that cannot be done."""
        context, cache = self._context, self._context.cache
        projection = self._projections.take(name, context.cluster)
        if projection is None:
            return None
        state = projection.state
        for late in self._late():
            projection.changed.setdefault(late.key, late)
        following = set(projection.next)
        for key, before in projection.changed.items():
            projection.withdraw(before)
            following.discard(key)
            if (job := cache.jobs.get(key)) and job.running:
                end_rank = self._end_rank(job, view)
                if end_rank == projection.boundary and end_rank[0]:
                    return None
                if end_rank < projection.boundary:
                    projection.ended.add(key)
                    continue
                state.charge(job.running)
                if end_rank == projection.boundary:
                    following.add(key)
        if projection.next and not following:
            return None
        projection.next = sorted(following)
        projection.caught_up()
        self._projections.keep(name, projection)
        return projection

    def _state_of(
        self, projection: Projection, view: _View, pins: Sequence[Charge]
    ) -> ResourceState | None:
        context, state = self._context, projection.state.copy()
        for key, charge in context.holds.items():
            end_rank = self._hold_rank(key, view)
            if context.cache.jobs[key].running or end_rank == projection.boundary:
                return None
            if end_rank > projection.boundary:
                state.charge(charge)
        for charge in (*pins, *context.stuck()):
            state.charge(charge)
        return state

    def _late(self) -> list[Entry]:
        """The jobs that have outrun their estimates. Time alone moves them."""
        cache, now = self._context.cache, self._context.now
        late = cache.running.by_end[: bisect_right(cache.running.by_end, now, key=itemgetter(0))]
        return [cache.jobs[each.key] for each in late]

    def _end_rank(self, job: Entry, view: _View) -> EndRank:
        return view.rank(job, end_of(self._context, job))

    def _hold_rank(self, key: str, view: _View) -> EndRank:
        """When the room that is held for a job comes free again."""
        job = self._context.cache.jobs[key]
        if job.length < math.inf and not job.running:
            return 0, self._context.now + job.length
        return (-1, 0.0) if view.gone else _LAST
