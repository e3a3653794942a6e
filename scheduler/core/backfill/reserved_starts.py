"""Reservations for blocked gangs, and the test that lets later jobs backfill around them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.backfill.earliest_start import EarliestStartFinder
from scheduler.core.backfill.end_times import known_endings
from scheduler.core.context.context import SchedulingContext, want_of
from scheduler.core.context.limits import GUARANTEE, Headroom, clamp_to_limits
from scheduler.core.jobs import Entry
from scheduler.core.placement import Placement, PlacementRequest


@dataclass(eq=False)
class ReservedStart:
    """A gang's reserved start: a future state in which it fits, and must go on fitting."""

    context: SchedulingContext
    job: Entry
    request: PlacementRequest
    state: ResourceState
    limit: Headroom | None
    """The cap or quota that it waits for, if any."""
    start: float = math.inf
    ended: tuple[Collection[str], ...] = ()
    """The jobs that have ended by then."""
    pinned: Charge | None = None

    def fits(self, state: ResourceState) -> bool:
        return self.context.fits(self.job, self.request, state)

    def concerns(self, job: Entry) -> bool:
        """Whether the job must not delay the gang.

        A gang that waits for a cap or quota, with no date, binds only jobs under the same limit.
        """
        if job.key == self.job.key:
            return False
        if self.limit is None or self.start < math.inf:
            return True
        if self.limit.quota:
            return job.gang.namespace == self.job.gang.namespace
        return any(queue.key == self.limit.name for queue in self.context.queue_of(job).lineage)

    def comes_after(self, job: Entry) -> bool:
        """Whether the job has ended by the gang's start."""
        return any(job.key in part for part in self.ended)

    def has_spare(self, request: PlacementRequest) -> bool:
        """A quick test that must pass for the request to fit beside the gang."""
        capacity, own = self.state.capacity, self.request.least
        for name, amount in request.least.items():
            if amount + own.get(name, 0) > capacity.total(name):
                return False
        return True

    def survives(self, charge: Charge, freed: Sequence[Charge] = ()) -> bool:
        state = self.state.copy()
        for each in freed:
            state.release(each)
        state.charge(charge)
        return self.fits(state)

    def pin(self) -> Charge:
        """The gang's minimum, placed so as to leave what is idle now to others."""
        if self.pinned is not None:
            return self.pinned
        context, want = self.context, want_of(self.job)
        limits = context.headrooms(self.job, [self.state])
        request = clamp_to_limits(want, self.request, limits) or self.request
        idle = context.cache.now.capacity
        found = context.cluster.place(request, [self.state.capacity], surplus=False, sparing=idle)
        self.pinned = context.charge(self.job, found or [[] for _ in want.tasks])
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
        self._made: list[ReservedStart] = []
        self._dated_nodes = 0
        self._after_known_ends: ResourceState | None = None

    def add(self, job: Entry) -> None:
        """Note a blocked job. Every job that comes later ranks behind it."""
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
        charge = context.charge(job, found)
        if all(reserved.survives(charge) for reserved in reserved_starts):
            return found
        states = context.present
        for reserved in reserved_starts:
            states.append(reserved.state.copy())
            states[-1].charge(reserved.pin())
        return context.find(job, request, states)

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
        limit, want = None, want_of(job)
        for headroom in context.headrooms(job, [context.settled]):
            if (
                headroom.reason != GUARANTEE
                and clamp_to_limits(want, want.request, [headroom]) is None
            ):
                limit = headroom
                break
        reach = context.reach(job_class)
        if limit is None:
            full = sum(not c.limit for c in self._made) >= context.cache.config.max_reservations
            if reach & self._dated_nodes or full:
                return None
        elif any(reserved.limit and reserved.limit.name == limit.name for reserved in self._made):
            return None
        if not reach or (request := context.request(job)) is None:
            return None
        reserved = self._reserve(job, request, limit, dated_only)
        if reserved and limit is None and reserved.start < math.inf:
            self._dated_nodes |= reach
        return reserved

    def _any_known_ends(self) -> bool:
        context = self._context
        return bool(context.cache.running.by_end) or context.settled is not context.cache.now

    def _reserve(
        self, job: Entry, request: PlacementRequest, limit: Headroom | None, dated_only: bool
    ) -> ReservedStart | None:
        context = self._context
        reserved = ReservedStart(context, job, request, context.settled, limit)
        if dated_only and not self._may_be_dated(reserved):
            return None
        earlier = [c.pin() for c in self._made if c.start == math.inf and not (c.limit or limit)]
        if earlier or context.cache.policies.reservations:
            at_best = context.cache.base.copy()
            for pin in earlier:
                at_best.charge(pin)
            if not reserved.fits(at_best):
                return None
        since = None if dated_only else self.period(job)[0]
        found = EarliestStartFinder(context).first_fit(
            job, reserved.fits, request.least, earlier, since
        )
        if found is None:
            if dated_only and self._after_known_ends is None:
                self._after_known_ends = EarliestStartFinder(context).after_known_ends()
            return None
        reserved.state, reserved.start, reserved.ended = found
        return reserved

    def _may_be_dated(self, reserved: ReservedStart) -> bool:
        """A quick test, once some gang has failed to fit after every known end."""
        if self._after_known_ends is None:
            self._after_known_ends = EarliestStartFinder(self._context).recall_known_ends()
        return self._after_known_ends is None or reserved.fits(self._after_known_ends)
