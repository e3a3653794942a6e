"""One scheduling pass: take up holds, give each job its turn, then share out what is left."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

from scheduler.core.accounting import ResourceState
from scheduler.core.actions.allocate import start
from scheduler.core.backfill.reserved_starts import ReservedStarts
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.cache.unschedulable import unpark
from scheduler.core.cache.usage import dominant_share
from scheduler.core.context.context import SchedulingContext
from scheduler.core.context.job_iterator import JobIterator, Turn
from scheduler.core.context.limits import clamp_to_limits
from scheduler.core.jobs import Entry, GroupAccount
from scheduler.core.model.plan import Eviction, Grant, Hold, Members, Plan
from scheduler.core.placement import Placement, PlacementRequest

T = TypeVar("T")


class Cycle(SchedulingContext):
    """What an action is given: the outlook, and the means to grant, hold and evict."""

    def __init__(self, state: SchedulerCache, now: float) -> None:
        super().__init__(state, now)
        self.plan = Plan()
        self.claims = ReservedStarts(self)
        self.grants: dict[str, int] = {}
        """Where each job's grant stands in the plan."""
        self.borrowers: list[str] = []
        """Elastic jobs that stopped at their queue's share, to be offered what nobody takes."""
        self.searched_in_vain = 0
        self._memo: dict[Hashable, Any] = {}
        self._wake_at = math.inf
        self._keep_awake = False

    def run(self) -> Plan:
        self._take_up_holds()
        unpark(self)
        self._give_turns()
        self._lend_the_rest()
        self._record_use()
        self._set_alarm()
        return self.plan

    def grant(self, job: Entry, members: Members) -> None:
        """Give the job these slots. The room must be free in every world of `present`."""
        standing = job.standing
        if self._settled is not None or self.claims.made:
            charge = self.state.charge_of(job, members)
            self.claims.note(self.claims.outlasted_by(job, self.claims.made), charge)
            if self._settled is not None:
                self._settled.charge(charge)
        started_at = standing.started_at if standing.members else self.now
        grown = {**standing.members, **members}
        self._update(job, members=grown, hold={}, hold_since=None, started_at=started_at)
        decisions = self.plan.decisions
        index = self.grants.setdefault(job.key, len(decisions))
        earlier = decisions[index].members if index < len(decisions) else {}
        decisions[index : index + 1] = [Grant(job.key, {**earlier, **members})]

    def hold(self, job: Entry, members: Members, evictions: tuple[Eviction, ...] = ()) -> None:
        """Keep these slots for the job and order the evictions; with none, drop its hold."""
        self.plan.decisions.append(Hold(job.key, members, evictions))
        for eviction in evictions:
            victim = self.state.jobs[eviction.job]
            staying = dict(victim.standing.members)
            going = {slot: staying.pop(slot) for slot in eviction.slots}
            leaving = {**victim.standing.leaving, **going}
            self._update(victim, members=staying, leaving=leaving, leaving_since=self.now)
        job = self._update(job, hold=members, hold_since=self.now if members else None)
        self.holds.pop(job.key, None)
        if members:
            self.holds[job.key] = self.state.charge_of(job, members)
        self._settled = None
        self.claims.reconsider()
        self.wake(self.now)

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """Share a costly result between turns, until the next decision."""
        if key not in self._memo:
            self._memo[key] = work_out()
        result: T = self._memo[key]
        return result

    def wake(self, at: float) -> None:
        """Ask for a pass at this time, even if nothing happens before it."""
        self._wake_at = min(self._wake_at, at)

    def retry(self, turn: Turn, at: float, *, on_any_change: bool = False) -> None:
        """Have the turn's cohort look for victims again at this time, or in every pass."""
        if on_any_change:
            self._keep_awake = True
            self.wake(at)
        else:
            turn.cohort.retry_at = min(turn.cohort.retry_at, at)

    def _update(self, job: Entry, **changes: Any) -> Entry:
        self._memo.clear()
        return self.state.set_job(job.gang, replace(job.standing, **changes))

    def _take_up_holds(self) -> None:
        """Start each holder that now fits; drop each hold whose room will not come free."""
        holding = self.state.holding
        for key in sorted(holding, key=lambda k: (holding[k].standing.hold_since or 0, k)):
            job, own = holding[key], self.holds.pop(key, None)
            if own and self._settled is not None:
                self._settled.release(own)
            request = self.request(job) if job.want and not job.filing.problem else None
            if request is None or job.want is None:
                self.hold(job, {})
                continue
            held = [
                [place for slot, place in job.standing.hold.items() if slot.task == role.name]
                for role in job.want.roles
            ]
            if all(self._suits(job, request, held, world) for world in self.present):
                self.grant(job, job.want.members(held))
            elif found := self.find(job, request, self.present, surplus=False):
                self.grant(job, job.want.members(found))
            elif own and self._suits(job, request, held, self.settled):
                self.holds[key] = own
                if self._settled is not None:
                    self._settled.charge(own)
            else:
                self.hold(job, {})

    def _suits(
        self, job: Entry, request: PlacementRequest, held: Placement, world: ResourceState
    ) -> bool:
        counts = [len(places) for places in held]
        if sum(counts) < request.minimum or not all(
            ask.minimum <= count <= ask.maximum
            for ask, count in zip(request.asks, counts, strict=True)
        ):
            return False
        exact = replace(request.capped(counts), minimum=sum(counts))
        return (
            job.want is not None
            and clamp_to_limits(job.want, exact, self.budgets(job, [world])) is not None
            and self.cluster.objection(request, held, world.room) is None
        )

    def _give_turns(self) -> None:
        cohorts = self.state.waiting.cohorts.values()
        awake = [c for c in cohorts if not (c.no_room and c.no_victims) and c.reach != 0]
        if not awake:
            return
        parked = [c for c in cohorts if c.no_room and c.no_victims]
        lineup, actions = JobIterator(self, awake, parked), self.state.config.actions
        for turn in lineup:
            self._keep_awake = False
            for action in actions:
                if action.attempt(self, turn):
                    turn.served = True
                    break
            else:
                if not turn.backfill:
                    turn.cohort.no_victims = not self._keep_awake
                if lineup.rest_parked and turn.shorter_than is None and not self.borrowers:
                    return

    def _lend_the_rest(self) -> None:
        for key in self.borrowers:
            job = self.state.jobs[key]
            if job.cohort and job.running and (request := self.request(job)):
                start(self, Turn(job, job.cohort), request)

    def _record_use(self) -> None:
        state, whole = self.state, self.cluster.allocatable
        state.past_use.values, state.past_use.updated_at = self.past_use, self.now
        state.past_use.rates = {
            account: dominant_share(amounts, whole)
            for account, amounts in state.now.used.items()
            if isinstance(account, GroupAccount)
        }

    def _unsettled(self) -> bool:
        """Whether the grants may have put a queue above its share, moved a reservation or
        brought a waiting job the company that it needs."""
        claims = self.claims.made
        return (
            self.contested
            or len(claims) > 1
            or any(c.want.request.seeks_company for c in self.state.waiting.cohorts.values())
            or any(claim.start == math.inf for claim in claims)
            or any(
                (cohort := self.state.jobs[key].cohort) and not cohort.parked for key in self.grants
            )
        )

    def _set_alarm(self) -> None:
        state = self.state
        timers = [deadline for deadline, _ in self.departures()]
        timers += [t for r in state.policies.reservations.values() for t in (r.start, r.end)]
        for key in list(state.backfilled):
            if (job := state.jobs.get(key)) and job.running:
                timers.append(job.started_at + job.length)
            else:
                del state.backfilled[key]
        state.next_timer = min((t for t in timers if t > self.now), default=math.inf)
        cohorts = state.waiting.cohorts.values()
        if cohorts or state.holding:
            self.wake(min([state.next_timer, *(cohort.retry_at for cohort in cohorts)]))
        if cohorts and self.grants and self._unsettled():
            self.wake(self.now)
        if self._wake_at < math.inf:
            self.plan.wake_at = max(self._wake_at, self.now)
