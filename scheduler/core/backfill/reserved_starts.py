"""Reservations for blocked gangs, and the test that lets later jobs backfill around them."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.backfill.beyond_share import Borrowed, borrowed_by, is_outnumbered, may_reclaim
from scheduler.core.backfill.earliest_start import EarliestStartFinder
from scheduler.core.backfill.end_times import known_endings
from scheduler.core.cache.projections import EndedJobs
from scheduler.core.context.context import SchedulingContext
from scheduler.core.context.limits import GUARANTEE, RUNNING_JOBS, Headroom, is_unlimited
from scheduler.core.jobs import Entry, want_of
from scheduler.core.placement import Placement, PlacementRequest

Freed = Sequence[tuple[Entry, Charge]]
"""Victims, and what each gives up."""

_MOST_POOLS = 16
"""For how many separate sets of nodes `max_reservations` gangs each may reserve."""


@dataclass(eq=False)
class ReservedStart:
    """A gang's reserved start: a future state in which it fits, and must go on fitting."""

    context: SchedulingContext
    job: Entry
    request: PlacementRequest
    state: ResourceState
    limit: Headroom | None
    """The cap or quota that it waits for, if any."""
    reach: int
    borrowed: Borrowed
    start: float = math.inf
    ended: tuple[EndedJobs, ...] = ()
    """The jobs that have ended by then."""
    pinned: Charge | None = None

    def fits(self, state: ResourceState) -> bool:
        return self.context.fits(self.job, self.request, state)

    @cached_property
    def only_room_matters(self) -> bool:
        return _only_room_matters(self.context, self.job, self.request)

    def concerns(self, job: Entry) -> bool:
        """Whether the job must not delay the gang.

        A gang that waits for a cap or quota, with no date, binds only jobs under the same limit.
        One that is beyond its share does not bind the jobs that would take the room back.
        """
        if job.key == self.job.key:
            return False
        context, limit = self.context, self.limit
        if limit and self.start == math.inf:
            limits = context.headrooms(job, [context.settled])
            if not any(each.key == limit.key for each in limits):
                return False
        return not (self.borrowed and self._would_take_back(job))

    def _would_take_back(self, job: Entry) -> bool:
        context = self.context
        own, other = context.queue_of(self.job), context.queue_of(job)
        if other in own.lineage or own in other.lineage or not may_reclaim(context, job):
            return False
        need = context.need(job, want_of(job).request)
        names = self.borrowed.get(own.branch(other)[-1], set()) & need.keys()
        beyond = context.shares.beyond(other.branch(own)[-1], context.settled, need)
        return bool(names) and not names & beyond

    def comes_after(self, job: Entry) -> bool:
        """Whether the job has ended by the gang's start."""
        return any(part.includes(job) for part in self.ended)

    def has_spare(self, request: PlacementRequest) -> bool:
        """A quick test that must pass for the request to fit beside the gang."""
        capacity, own = self.state.capacity, self.request.least
        for name, amount in request.least.items():
            if amount + own.get(name, 0) > capacity.total(name):
                return False
        return True

    def beside(self, job: Entry) -> ResourceState:
        """A copy of the state to try a job in. A sweep that takes new slots does not end."""
        state = self.state.copy()
        if job.running and job.gang.in_turn and self.comes_after(job):
            state.charge(job.running)
        return state

    def survives(self, job: Entry, charge: Charge, freed: Freed = ()) -> bool:
        state = self.beside(job)
        state.release_all([each for other, each in freed if not self.comes_after(other)])
        state.charge(charge)
        return self.fits(state)

    def pin(self) -> Charge:
        """The gang's minimum, placed so as to leave what is idle now to others."""
        if self.pinned is None:
            context, idle = self.context, self.context.cache.now.capacity
            found = context.find(self.job, self.request, [self.state], surplus=False, sparing=idle)
            self.pinned = context.charge(self.job, found or [[] for _ in self.request.tasks])
        return self.pinned

    @cached_property
    def not_before(self) -> float:
        """A job that ends by this time cannot delay the gang."""
        if self.start < math.inf:
            return self.start
        context = self.context
        if next(known_endings(context), None) is None:
            return context.now
        found = EarliestStartFinder(context).earliest(self.job, self.fits)
        return context.now if found is None else found.start


class ReservedStarts:
    """One pass's reserved starts. They are worked out only when a later job is about to start."""

    def __init__(self, context: SchedulingContext) -> None:
        self._context = context
        self._blocked: list[Entry] = []
        self._noted: set[str] = set()
        self._made: list[ReservedStart] = []
        self._dated_nodes = 0
        self._after_known_ends: ResourceState | None = None

    def add(self, job: Entry) -> None:
        """Note a blocked job. Every job that comes later ranks behind it."""
        if job.key not in self._noted:
            self._noted.add(job.key)
            self._blocked.append(job)

    @property
    def made(self) -> list[ReservedStart]:
        """Those worked out so far."""
        return self._made

    def all(self) -> list[ReservedStart]:
        for job in self._blocked:
            if reserved := self._work_out(job):
                self._made.append(reserved)
        self._blocked.clear()
        return self._made

    def copy(self) -> "ReservedStarts":
        """One to which other jobs can be added. It shares the starts, so none may be granted."""
        other = copy(self)
        other._blocked, other._noted, other._made = [*self._blocked], {*self._noted}, [*self._made]
        return other

    def outlasted_by(
        self, job: Entry, reserved_starts: Sequence[ReservedStart]
    ) -> list[ReservedStart]:
        end = self._context.now + job.remaining(self._context.now)
        return [
            reserved
            for reserved in reserved_starts
            if reserved.concerns(job) and (end == math.inf or end > reserved.not_before)
        ]

    def admit(self, job: Entry, request: PlacementRequest, found: Placement) -> Placement | None:
        """These places, or others, on which the job delays no reserved start."""
        context, reserved_starts = self._context, self.outlasted_by(job, self.all())
        if not reserved_starts:
            return found
        if not all(reserved.has_spare(request) for reserved in reserved_starts):
            return None
        around = partial(self._place_around, reserved_starts, job, request, found)
        if not _only_room_matters(context, job, request) or not all(
            reserved.only_room_matters for reserved in reserved_starts
        ):
            return around()
        key = (ReservedStarts.admit, request, *map(tuple, found), *reserved_starts)
        return context.remember(key, around)

    def _place_around(
        self,
        reserved_starts: Sequence[ReservedStart],
        job: Entry,
        request: PlacementRequest,
        found: Placement,
    ) -> Placement | None:
        context = self._context
        charge = context.charge(job, found)
        if all(reserved.survives(job, charge) for reserved in reserved_starts):
            return found
        states = context.present
        for reserved in reserved_starts:
            states.append(reserved.beside(job))
            states[-1].charge(reserved.pin())
        return context.find(job, request, states)

    def barring(self, job: Entry, placement: Placement, freed: Freed) -> ReservedStart | None:
        """A start, of those worked out so far, that the job must not delay by evicting.

        A gang yields to a job that could evict it as soon as it had started.
        """
        context = self._context
        for reserved in self.outlasted_by(job, self._made):
            gang, need = reserved.job, context.need(reserved.job, reserved.request)
            if gang.filing.queue == job.filing.queue:
                binds = gang.filing.priority >= job.filing.priority
            else:
                binds = not context.shares.beyond(context.queue_of(gang), context.settled, need)
            if binds and not reserved.survives(job, context.charge(job, placement), freed):
                return reserved
        return None

    def note(self, reserved_starts: Sequence[ReservedStart], charge: Charge) -> None:
        """Count a job that has started, or holds room, against the starts that it outlasts."""
        self._after_known_ends = None
        for reserved in self._made:
            reserved.pinned = None
        for reserved in reserved_starts:
            reserved.state.charge(charge)

    def reconsider(self) -> None:
        """Work the starts out afresh, after evictions have changed the future."""
        self._blocked[:0] = [reserved.job for reserved in self._made]
        self._made, self._dated_nodes, self._after_known_ends = [], 0, None

    def reserves_at(self, job: Entry) -> float:
        """From when the job reserves even though it cannot know when it will start."""
        waited = job.standing.submitted_at + self._context.cache.config.reserve_after
        return min(waited, job.overdue_at())

    def period(self, job: Entry) -> tuple[float, float]:
        """The span for which a start with no date keeps to the same nodes; each is twice the last.

        Keeping to them lets them drain. Choosing again gets past a job that never ends.
        """
        first, now = self.reserves_at(job), self._context.now
        unit = max(self._context.cache.config.reserve_after, 1.0)
        length = unit * 2 ** math.floor(math.log2(1 + max(0.0, now - first) / unit))
        return first + length - unit, first + 2 * length - unit

    def _work_out(self, job: Entry) -> ReservedStart | None:
        context = self._context
        job_class = context.cache.pending.class_of(job)
        dated_only = context.now < self.reserves_at(job)
        if job_class is None or (dated_only and not self._any_known_ends()):
            return None
        limit = None
        for each in context.headrooms(job, [context.settled]):
            if each.reason != GUARANTEE and not context.clamp(job, want_of(job).request, [each]):
                if each.reason == RUNNING_JOBS:
                    return None  # It keeps its place in line for a slot, and needs no room yet.
                limit = limit or each
        reach = context.reach(job_class)
        if limit is None and reach & self._dated_nodes:
            return None
        if limit is None:
            most, on_nodes = (
                context.cache.config.max_reservations,
                [r for r in self._made if not r.limit],
            )
            rivals = sum(bool(each.reach & reach) for each in on_nodes)
            if rivals >= most or len(on_nodes) >= most * _MOST_POOLS:
                return None
        elif any(each.limit and each.limit.key == limit.key for each in self._made):
            return None
        if not reach or (request := context.request(job)) is None:
            return None
        borrowed = borrowed_by(context, job, request)
        if is_outnumbered(context, job, request, borrowed):
            return None
        reserved = ReservedStart(context, job, request, context.settled, limit, reach, borrowed)
        if not self._find_start(reserved, dated_only):
            return None
        if limit is None and reserved.start < math.inf:
            self._dated_nodes |= reach
        return reserved

    def _any_known_ends(self) -> bool:
        context = self._context
        return bool(context.cache.running.by_end) or context.settled is not context.cache.now

    def _find_start(self, reserved: ReservedStart, dated_only: bool) -> bool:
        context, job = self._context, reserved.job
        if dated_only and not self._may_be_dated(reserved):
            return False
        undated = [each for each in self._made if each.start == math.inf and not each.limit]
        earlier = [] if reserved.limit else [r.pin() for r in undated if r.concerns(job)]
        if earlier or context.cache.policies.reservations:
            at_best = context.cache.base.copy()
            at_best.charge_all(earlier)
            if not reserved.fits(at_best):
                return False
        since = None if dated_only else self.period(job)[0]
        finder = EarliestStartFinder(context)
        found = finder.first_fit(job, reserved.fits, reserved.request.least, earlier, since)
        if found:
            reserved.state, reserved.start, reserved.ended = found
        elif dated_only and self._after_known_ends is None:
            self._after_known_ends = finder.after_known_ends()
        return found is not None

    def _may_be_dated(self, reserved: ReservedStart) -> bool:
        """A quick test, once some gang has failed to fit after every known end."""
        if self._after_known_ends is None:
            self._after_known_ends = EarliestStartFinder(self._context).recall_known_ends()
        return self._after_known_ends is None or reserved.fits(self._after_known_ends)


def _only_room_matters(context: SchedulingContext, job: Entry, request: PlacementRequest) -> bool:
    """Whether the job fits, and is in others' way, just as any job with this request would."""
    return not (job.running or request.depends_on_other_pods) and is_unlimited(context.cache, job)
