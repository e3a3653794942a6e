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
    """A gang's reserved start: a future world in which it fits, and must go on fitting."""

    outlook: SchedulingContext
    job: Entry
    request: PlacementRequest
    world: ResourceState
    limit: Headroom | None
    """The cap or quota that it waits for, if any."""
    start: float = math.inf
    ended: tuple[Collection[str], ...] = ()
    pinned: Charge | None = None

    def fits(self, world: ResourceState) -> bool:
        return self.outlook.fits(self.job, self.request, world)

    def concerns(self, job: Entry) -> bool:
        """A gang that waits for its own limit, until who knows when, holds no outsider back."""
        if job.key == self.job.key:
            return False
        if self.limit is None or self.start < math.inf:
            return True
        if self.limit.quota:
            return job.gang.namespace == self.job.gang.namespace
        return any(queue.key == self.limit.name for queue in self.outlook.queue_of(job).lineage)

    def comes_after(self, job: Entry) -> bool:
        """Whether the job has ended in the gang's world."""
        return any(job.key in part for part in self.ended)

    def has_spare(self, request: PlacementRequest) -> bool:
        """A quick test that must pass for the request to fit beside the gang."""
        room, own = self.world.room, self.request.least
        for name, amount in request.least.items():
            if amount + own.get(name, 0) > room.total(name):
                return False
        return True

    def survives(self, charge: Charge, freed: Sequence[Charge] = ()) -> bool:
        world = self.world.copy()
        for each in freed:
            world.release(each)
        world.charge(charge)
        return self.fits(world)

    def pin(self) -> Charge:
        """The gang's minimum, placed so as to leave what is idle now to others."""
        if self.pinned is not None:
            return self.pinned
        outlook, want = self.outlook, want_of(self.job)
        limits = outlook.budgets(self.job, [self.world])
        request = clamp_to_limits(want, self.request, limits) or self.request
        idle = outlook.state.now.room
        found = outlook.cluster.place(request, [self.world.room], surplus=False, sparing=idle)
        self.pinned = outlook.charge(self.job, found or [[] for _ in want.roles])
        return self.pinned

    @cached_property
    def not_before(self) -> float:
        """A job that ends by this time cannot delay the gang."""
        if self.start < math.inf:
            return self.start
        outlook = self.outlook
        if next(known_endings(outlook), None) is None:
            return outlook.now
        found = EarliestStartFinder(outlook).earliest(self.job, self.fits)
        return outlook.now if found is None else found.start


class ReservedStarts:
    """Worked out only when a later job is about to start, which in most passes none is."""

    def __init__(self, outlook: SchedulingContext) -> None:
        self._outlook = outlook
        self._blocked: list[Entry] = []
        self._claims: list[ReservedStart] = []
        self._dated_nodes = 0
        self._after_known_ends: ResourceState | None = None

    def add(self, job: Entry) -> None:
        """Note a blocked job. Every job that comes later ranks behind it."""
        self._blocked.append(job)

    @property
    def made(self) -> list[ReservedStart]:
        """Those worked out so far."""
        return self._claims

    def all(self) -> list[ReservedStart]:
        for job in self._blocked:
            if claim := self._claim(job):
                self._claims.append(claim)
        self._blocked.clear()
        return self._claims

    def outlasted_by(self, job: Entry, claims: Sequence[ReservedStart]) -> list[ReservedStart]:
        end = self._outlook.now + job.remaining(self._outlook.now)
        return [
            claim
            for claim in claims
            if claim.concerns(job) and (end == math.inf or end > claim.not_before)
        ]

    def admit(self, job: Entry, request: PlacementRequest, found: Placement) -> Placement | None:
        """These places, or others, on which the job delays no reserved start."""
        outlook, claims = self._outlook, self.outlasted_by(job, self.all())
        if not claims:
            return found
        if not all(claim.has_spare(request) for claim in claims):
            return None
        charge = outlook.charge(job, found)
        if all(claim.survives(charge) for claim in claims):
            return found
        worlds = outlook.present
        for claim in claims:
            worlds.append(claim.world.copy())
            worlds[-1].charge(claim.pin())
        return outlook.find(job, request, worlds)

    def note(self, claims: Sequence[ReservedStart], charge: Charge) -> None:
        """Count a job that has started, or holds room, against the claims that it outlasts."""
        self._after_known_ends = None
        for claim in self._claims:
            claim.pinned = None
        for claim in claims:
            claim.world.charge(charge)

    def reconsider(self) -> None:
        """Work the claims out afresh, after evictions have changed the future."""
        self._blocked[:0] = [claim.job for claim in self._claims]
        self._claims, self._dated_nodes, self._after_known_ends = [], 0, None

    def reserves_at(self, job: Entry) -> float:
        """From when the job reserves even though it cannot know when it will start."""
        waited = job.standing.submitted_at + self._outlook.state.config.reserve_after
        return min(waited, job.overdue_at())

    def period(self, job: Entry) -> tuple[float, float]:
        """The span for which an open-ended claim keeps to the same nodes; each is twice the last.

        Keeping to them lets them drain. Choosing again gets past a job that never ends.
        """
        first, now = self.reserves_at(job), self._outlook.now
        unit = max(self._outlook.state.config.reserve_after, 1.0)
        length = unit * 2 ** math.floor(math.log2(1 + max(0.0, now - first) / unit))
        return first + length - unit, first + 2 * length - unit

    def _claim(self, job: Entry) -> ReservedStart | None:
        outlook, cohort = self._outlook, job.cohort
        patient = outlook.now < self.reserves_at(job)
        if cohort is None or (patient and not self._any_known_ends()):
            return None
        limit, want = None, want_of(job)
        for budget in outlook.budgets(job, [outlook.settled]):
            if budget.reason != GUARANTEE and clamp_to_limits(want, want.request, [budget]) is None:
                limit = budget
                break
        reach = outlook.reach(cohort)
        if limit is None:
            full = sum(not c.limit for c in self._claims) >= outlook.state.config.max_reservations
            if reach & self._dated_nodes or full:
                return None
        elif any(claim.limit and claim.limit.name == limit.name for claim in self._claims):
            return None
        if not reach or (request := outlook.request(job)) is None:
            return None
        claim = self._reserve(job, request, limit, patient)
        if claim and limit is None and claim.start < math.inf:
            self._dated_nodes |= reach
        return claim

    def _any_known_ends(self) -> bool:
        outlook = self._outlook
        return bool(outlook.state.running.by_end) or outlook.settled is not outlook.state.now

    def _reserve(
        self, job: Entry, request: PlacementRequest, limit: Headroom | None, patient: bool
    ) -> ReservedStart | None:
        outlook = self._outlook
        claim = ReservedStart(outlook, job, request, outlook.settled, limit)
        if patient and not self._may_be_dated(claim):
            return None
        earlier = [c.pin() for c in self._claims if c.start == math.inf and not (c.limit or limit)]
        if earlier or outlook.state.policies.reservations:
            at_best = outlook.state.base.copy()
            for pin in earlier:
                at_best.charge(pin)
            if not claim.fits(at_best):
                return None
        since = None if patient else self.period(job)[0]
        found = EarliestStartFinder(outlook).first_fit(
            job, claim.fits, request.least, earlier, since
        )
        if found is None:
            if patient and self._after_known_ends is None:
                self._after_known_ends = EarliestStartFinder(outlook).after_known_ends()
            return None
        claim.world, claim.start, claim.ended = found
        return claim

    def _may_be_dated(self, claim: ReservedStart) -> bool:
        """A quick test, once some gang has failed to fit after every known end."""
        if self._after_known_ends is None:
            self._after_known_ends = EarliestStartFinder(self._outlook).recall_known_ends()
        return self._after_known_ends is None or claim.fits(self._after_known_ends)
