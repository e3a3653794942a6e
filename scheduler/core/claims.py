"""Reservations for blocked gangs, and the test that lets later jobs backfill around them."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from scheduler.core.jobs import Entry
from scheduler.core.limits import GUARANTEE, Budget, trim
from scheduler.core.outlook import Outlook, want_of
from scheduler.core.placement import Placement, Request
from scheduler.core.world import Charge, World

Ending = tuple[float, str, Charge]
"""When a job's pods are expected to end (infinity if unknown), its key, and what they free."""


@dataclass(eq=False)
class Claim:
    """A gang's reserved start: a future world in which it fits, and must go on fitting."""

    outlook: Outlook
    job: Entry
    request: Request
    world: World
    limit: Budget | None
    """The cap or quota that it waits for, if any."""
    start: float = math.inf
    ended: frozenset[str] = frozenset()

    def fits(self, world: World) -> bool:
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

    def has_spare(self, request: Request) -> bool:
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
        outlook, want = self.outlook, want_of(self.job)
        limits = outlook.budgets(self.job, [self.world])
        request = trim(want, self.request, limits) or self.request
        idle = outlook.state.now.room
        found = outlook.cluster.place(request, [self.world.room], surplus=False, sparing=idle)
        return outlook.charge(self.job, found or [[] for _ in want.roles])

    @cached_property
    def not_before(self) -> float:
        """A job that ends by this time cannot delay the gang."""
        if self.start < math.inf:
            return self.start
        outlook, world = self.outlook, self.outlook.settled.copy()
        known = list(_known_endings(outlook))
        if not known:
            return outlook.now
        for _, _, charge in _unknown_endings(outlook, outlook.now):
            world.release(charge)
        ended = _release_until(world, iter(known), self.fits)
        return ended[-1][0] if ended else outlook.now


class Claims:
    """Worked out only when a later job is about to start, which in most passes none is."""

    def __init__(self, outlook: Outlook) -> None:
        self._outlook = outlook
        self._blocked: list[Entry] = []
        self._claims: list[Claim] = []
        self._dated_nodes = 0
        self._after_known_ends: World | None = None

    def add(self, job: Entry) -> None:
        """Note a blocked job. Every job that comes later ranks behind it."""
        self._blocked.append(job)

    @property
    def made(self) -> list[Claim]:
        """Those worked out so far."""
        return self._claims

    def all(self) -> list[Claim]:
        for job in self._blocked:
            if claim := self._claim(job):
                self._claims.append(claim)
        self._blocked.clear()
        return self._claims

    def outlasted_by(self, job: Entry, claims: Sequence[Claim]) -> list[Claim]:
        end = self._outlook.now + job.remaining(self._outlook.now)
        return [
            claim
            for claim in claims
            if claim.concerns(job) and (end == math.inf or end > claim.not_before)
        ]

    def admit(self, job: Entry, request: Request, found: Placement) -> Placement | None:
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

    def note(self, claims: Sequence[Claim], charge: Charge) -> None:
        """Count a job that has started, or holds room, against the claims that it outlasts."""
        self._after_known_ends = None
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

    def _claim(self, job: Entry) -> Claim | None:
        outlook, cohort = self._outlook, job.cohort
        patient = outlook.now < self.reserves_at(job)
        if cohort is None or (patient and not self._any_known_ends()):
            return None
        limit, want = None, want_of(job)
        for budget in outlook.budgets(job, [outlook.settled]):
            if budget.reason != GUARANTEE and trim(want, want.request, [budget]) is None:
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
        self, job: Entry, request: Request, limit: Budget | None, patient: bool
    ) -> Claim | None:
        outlook = self._outlook
        claim = Claim(outlook, job, request, outlook.settled, limit)
        if patient and self._after_known_ends and not claim.fits(self._after_known_ends):
            return None
        claim.world = world = outlook.settled.copy()
        earlier = [c.pin() for c in self._claims if c.start == math.inf and not (c.limit or limit)]
        if earlier or outlook.state.policies.reservations:
            at_best = outlook.state.base.copy()
            for pin in earlier:
                world.charge(pin)
                at_best.charge(pin)
            if not claim.fits(at_best):
                return None
        endings = _known_endings(outlook)
        if not patient:
            endings = chain(endings, _unknown_endings(outlook, self.period(job)[0]))
        short = {name: amount - world.room.total(name) for name, amount in request.least.items()}
        ended = _release_until(world, endings, claim.fits, short)
        if ended is None:
            if patient and not earlier:
                self._after_known_ends = world
            return None
        claim.start = ended[-1][0] if ended else outlook.now
        claim.ended = frozenset(key for _, key, _ in ended)
        return claim


def _end_of(outlook: Outlook, job: Entry) -> float:
    end = job.started_at + job.expected_length
    if end > outlook.now or job.key in outlook.state.backfilled:
        return max(end, outlook.now)
    return max(job.started_at + job.limit, outlook.now)


def _known_endings(outlook: Outlook) -> Iterator[Ending]:
    """Soonest first."""
    jobs, by_end, now = outlook.state.jobs, outlook.state.running.by_end, outlook.now
    late = bisect_right(by_end, now, key=lambda item: item[0])
    odd = [(_end_of(outlook, jobs[key]), key) for _, key in by_end[:late]]
    odd += [(now + jobs[key].length, key) for key in outlook.holds if not jobs[key].running]
    odd = [item for item in odd if item[0] < math.inf]
    for end, key in sorted(odd + by_end[late:]) if odd else by_end[late:]:
        yield end, key, jobs[key].running or outlook.holds[key]


def _unknown_endings(outlook: Outlook, since: float) -> Iterator[Ending]:
    """The youngest as of `since` first, being likeliest to end soon; then those started later."""
    jobs, by_start = outlook.state.jobs, outlook.state.running.by_start
    split = bisect_right(by_start, since, key=lambda item: item[0])
    for _, key in chain(reversed(by_start[:split]), by_start[split:]):
        if (charge := jobs[key].running) and _end_of(outlook, jobs[key]) == math.inf:
            yield math.inf, key, charge
    for key, charge in outlook.holds.items():
        if jobs[key].running or jobs[key].length == math.inf:
            yield math.inf, key, charge


def _release_until(
    world: World,
    endings: Iterator[Ending],
    fits: Callable[[World], bool],
    short: dict[str, int] | None = None,
) -> list[Ending] | None:
    """Release the shortest run of endings after which the gang fits. None if there is none.

    `short` is a total that must be freed first, which spares most of the tests.
    """
    ended: list[Ending] = []
    short = {name: amount for name, amount in (short or {}).items() if amount > 0}
    if not short and fits(world):
        return ended
    too_few, stride = 0, 1
    for ending in endings:
        ended.append(ending)
        world.release(ending[2])
        if short:
            freed = ending[2].amounts
            short = {r: left for r, n in short.items() if (left := n - freed.get(r, 0)) > 0}
            too_few = len(ended) - (not short)
        if not short and len(ended) >= too_few + stride:
            if fits(world):
                break
            too_few, stride = len(ended), 2 * stride
    else:
        if short or too_few == len(ended) or not fits(world):
            return None
    enough = at = len(ended)

    def move_to(target: int) -> int:
        for _, _, charge in ended[target:at]:
            world.charge(charge)
        for _, _, charge in ended[at:target]:
            world.release(charge)
        return target

    while enough - too_few > 1:
        at = move_to((enough + too_few) // 2)
        enough, too_few = (at, too_few) if fits(world) else (enough, at)
    move_to(enough)
    later, ended = chain(ended[enough:], endings), ended[:enough]
    for ending in later:  # Jobs that end at the same moment leave room too.
        if ending[0] > ended[-1][0] or ending[0] == math.inf:
            break
        ended.append(ending)
        world.release(ending[2])
    return ended
