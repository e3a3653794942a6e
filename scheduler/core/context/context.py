"""The state read at one moment: who ranks where, and what fits. It decides nothing."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from scheduler.core.accounting import AccountUsage, Charge, ResourceState
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.cache.pending import EquivalenceClass
from scheduler.core.cache.usage import dominant_share
from scheduler.core.context.limits import Headroom, budgets, clamp_to_limits
from scheduler.core.context.shares import Shares
from scheduler.core.jobs import Entry, GroupAccount, Want
from scheduler.core.model.resources import Amounts
from scheduler.core.placement import Placement, PlacementRequest
from scheduler.core.policy.queues import Queue
from scheduler.core.policy.reservations import Reservation

Rank = tuple[Any, ...]

_SMALL_COHORT = 256
_LOOK_AHEAD = 60.0
"""Present use counts as this many seconds of past use, so that equal groups take turns."""


def want_of(job: Entry) -> Want:
    assert job.want is not None
    return job.want


class SchedulingContext:
    def __init__(self, state: SchedulerCache, now: float) -> None:
        state.refresh()
        self.state = state
        self.cluster = state.cluster
        self.now = now
        self.holds = {
            key: state.charge_of(job, job.standing.hold)
            for key, job in state.holding.items()
            if all(self.cluster.has_node(place.node) for place in job.standing.hold.values())
        }
        self._settled: ResourceState | None = None

    def departures(self) -> Iterator[tuple[float, Charge]]:
        """Pods on their way out, each with the time at which Muster stops counting on that."""
        timeout = self.state.config.exit_timeout
        for job in self.state.leaving.values():
            since = job.standing.leaving_since
            grace = max(role.grace for role in job.gang.roles)
            if job.leaving:
                yield math.inf if since is None else since + grace + timeout, job.leaving
        for pod in self.state.foreign.terminating.values():
            yield (pod.gone_by or 0) + timeout, pod.charge

    @property
    def settled(self) -> ResourceState:
        """The world once leaving pods have gone and holds are taken up."""
        if self._settled is None:
            going = [charge for deadline, charge in self.departures() if deadline > self.now]
            if not going and not self.holds:
                return self.state.now
            self._settled = self.state.now.copy()
            for charge in going:
                self._settled.release(charge)
            for charge in self.holds.values():
                self._settled.charge(charge)
        return self._settled

    @property
    def present(self) -> list[ResourceState]:
        """The worlds that a job must fit in to start now."""
        return [self.state.now, self.settled] if self.holds else [self.state.now]

    def queue_of(self, job: Entry) -> Queue:
        return self.state.policies.tree.queues[job.filing.queue]

    def request(self, job: Entry) -> PlacementRequest | None:
        """What the job asks for at this moment. None outside the window of its reservation."""
        request, reservations = want_of(job).request, self.state.policies.reservations
        if not reservations:
            return request
        fence = request.fence
        if job.gang.reservation is not None:
            own = reservations[job.gang.reservation]
            if not own.start <= self.now < own.end:
                return None
            fence = fence._replace(inside=(*fence.inside, own.nodes))
        others = tuple(each.nodes for each in self.excluding(job))
        return replace(request, fence=fence._replace(outside=fence.outside + others))

    def excluding(self, job: Entry) -> list[Reservation]:
        """The advance reservations whose nodes the job must stay off."""
        reservations, length = self.state.policies.reservations, job.remaining(self.now)
        own = reservations.get(job.gang.reservation or "")
        return [
            each
            for each in reservations.values()
            if each.excludes(self.now, length) and (own is None or each.start >= own.end)
        ]

    def budgets(self, job: Entry, worlds: Sequence[ResourceState]) -> list[Headroom]:
        return [budget for world in worlds for budget in budgets(self.state, job, world)]

    def fits(self, job: Entry, request: PlacementRequest, world: ResourceState) -> bool:
        allowed = clamp_to_limits(want_of(job), request, self.budgets(job, [world]))
        return allowed is not None and self.cluster.fits(allowed, world.room)

    def find(
        self,
        job: Entry,
        request: PlacementRequest,
        worlds: Sequence[ResourceState],
        *,
        surplus: bool = True,
    ) -> Placement | None:
        """Places for the job that are free, and within its limits, in all the worlds."""
        allowed = clamp_to_limits(want_of(job), request, self.budgets(job, worlds))
        rooms = [world.room for world in worlds]
        return self.cluster.place(allowed, rooms, surplus=surplus) if allowed else None

    def charge(self, job: Entry, placement: Placement) -> Charge:
        return self.state.charge_for(job, zip(want_of(job).roles, placement, strict=True))

    def reach(self, cohort: EquivalenceClass) -> int:
        """The nodes that could serve the cohort, as bits; 0 if its jobs could never start."""
        if cohort.reach is None:
            job, request = cohort.jobs[0], cohort.want.request
            possible = self.fits(job, request, self.state.base)
            cohort.reach = self.cluster.reach(request) if possible else 0
            cohort.last_reach = cohort.reach
        return cohort.reach

    @cached_property
    def contested(self) -> bool:
        """Whether more than one queue has jobs."""
        if len(self.state.policies.tree.queues) <= 2:
            return False
        keys = {cohort.filing.queue for cohort in self.state.waiting.cohorts.values()}
        keys.update(job.filing.queue for job in self.state.holding.values())
        return len(keys | self.state.running.by_queue.keys()) > 1

    @cached_property
    def shares(self) -> Shares:
        state = self.state
        demand = AccountUsage({key: state.now.of(key) for key in state.policies.tree.queues})
        waiting: dict[str, Amounts] = defaultdict(lambda: defaultdict(int))
        for cohort in state.waiting.cohorts.values():
            if cohort.reach or self.reach(cohort):
                amounts, number = waiting[cohort.filing.queue], len(cohort.jobs)
                for name, amount in cohort.demand.items():
                    amounts[name] += amount * number
        demand.book(tuple(waiting.items()), 1)
        for key, charge in self.holds.items():
            demand.book(((state.jobs[key].filing.queue, charge.amounts),), 1)
        return Shares(state, demand)

    def half_life(self, queue_key: str) -> float:
        queue = self.state.policies.tree.queues.get(queue_key)
        return (queue and queue.spec.half_life) or self.state.config.usage_half_life

    @cached_property
    def past_use(self) -> dict[GroupAccount, float]:
        return self.state.past_use.at(self.now, self.half_life)

    def use_of(self, group: GroupAccount) -> float:
        present = dominant_share(self.state.now.of(group), self.cluster.allocatable)
        return self.past_use.get(group, 0.0) + present * _LOOK_AHEAD

    def rank(self, job: Entry) -> Rank:
        """The job's place within its queue; lower goes first."""
        filing = job.filing
        if filing.sla is not None and (overdue_at := job.overdue_at()) <= self.now:
            return (0, overdue_at, 0.0, 0.0, job.arrival)
        order = self.state.orders[filing.order]
        use = self.use_of(filing.group) if filing.group else 0.0
        return (1, order.tier(job), use, order.rank(job, self.now), job.arrival)

    def best_rank(self, cohort: EquivalenceClass) -> Rank:
        """The rank of the cohort's next job."""
        if cohort.steady:
            return cohort.steady_rank(cohort.jobs[0])
        return min(map(self.rank, cohort.leaders))

    def position(self, job: Entry) -> int:
        """The job's place, from 1, among those of its queue that wait to start."""
        waiting, queue, rank = self.state.waiting, job.filing.queue, self.rank(job)
        shifting = [
            cohort
            for cohort in waiting.cohorts.values()
            if not cohort.steady and cohort.filing.queue == queue and not cohort.want.surplus
        ]
        in_line = bisect_left(waiting.lines.get(queue, []), rank)
        return 1 + in_line + sum(self._count_ahead(cohort, rank) for cohort in shifting)

    def _count_ahead(self, cohort: EquivalenceClass, rank: Rank) -> int:
        if len(cohort.jobs) <= _SMALL_COHORT:
            return sum(self.rank(job) < rank for job in cohort.jobs)
        return bisect_left(cohort.jobs, rank, key=self.rank)  # Exact, unless length counts too.
