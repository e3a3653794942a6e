"""The state read at one moment: who ranks where, and what fits. It decides nothing."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.cache.charges import charge_for
from scheduler.core.cache.pending import EquivalenceClass
from scheduler.core.cache.scale_ups import Earmark
from scheduler.core.cache.usage import dominant_share
from scheduler.core.context.demand import demand_of, most_of
from scheduler.core.context.earmarks import (
    Drain,
    less_bookings,
    off_drained_nodes,
    off_earmarked_nodes,
)
from scheduler.core.context.limits import (
    GUARANTEE,
    Headroom,
    clamp_to_limits,
    headrooms,
    is_unlimited,
)
from scheduler.core.context.regional import place_within
from scheduler.core.context.shares import Share, Shares
from scheduler.core.jobs import Entry, want_of
from scheduler.core.model.resources import Amounts, counted_as, plus, total, with_any_gpu
from scheduler.core.placement import NodeCapacity, Placement, PlacementRequest
from scheduler.core.policy.accounts import GroupAccount
from scheduler.core.policy.queues import Queue
from scheduler.core.policy.reservations import Reservation

T = TypeVar("T")
Rank = tuple[Any, ...]

_SMALL_CLASS = 256
_LOOK_AHEAD = 60.0
"""Present use counts as this many seconds of past use, so that equal groups take turns."""


class SchedulingContext:
    """A view of the cache at one time, which answers questions and changes no job."""

    def __init__(self, cache: SchedulerCache, now: float) -> None:
        cache.refresh()
        if math.isfinite(now):
            cache.cluster.retry_failed_filters(now)
        self.cache = cache
        self.cluster = cache.cluster
        self.now = now
        self.holds = {k: held for k, job in cache.holding.items() if (held := self._held_by(job))}
        self.earmarks: list[Earmark] = []
        """What is kept for jobs that wait for new nodes. `earmark_nodes` fills it in."""
        self.drains: list[Drain] = []
        """What is kept for urgent jobs that wait for run limits. `drain_for` fills it in."""
        self._settled: ResourceState | None = None
        self._memo: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """Share a costly result between turns, until the next decision."""
        if key not in self._memo:
            self._memo[key] = work_out()
        result: T = self._memo[key]
        return result

    def _held_by(self, job: Entry) -> Charge | None:
        cache, hold = self.cache, job.standing.hold
        if job.held is None or job.held[0] != cache.version:
            stands = all(self.cluster.has_node(place.node) for place in hold.values())
            job.held = cache.version, cache.charge_of(job, hold, job.nodes) if stands else None
        return job.held[1]

    def departures(self) -> Iterator[tuple[float, Charge]]:
        """Pods on their way out, each with the time at which Muster stops counting on that."""
        timeout = self.cache.config.exit_timeout
        for job in self.cache.leaving.values():
            since = job.standing.leaving_since
            if job.leaving:
                yield math.inf if since is None else since + job.grace + timeout, job.leaving
        for pod in self.cache.foreign.terminating.values():
            yield (pod.gone_by or 0) + timeout, pod.charge

    def stuck(self) -> list[Charge]:
        """The pods that should have gone by now, and so stay charged in every state."""
        return [charge for deadline, charge in self.departures() if deadline <= self.now]

    @property
    def settled(self) -> ResourceState:
        """The state once leaving pods have gone and holds are taken up."""
        if self._settled is None:
            going = [charge for deadline, charge in self.departures() if deadline > self.now]
            if not going and not self.holds:
                return self.cache.now
            self._settled = self.cache.now.copy()
            self._settled.release_all(going)
            self._settled.charge_all(list(self.holds.values()))
        return self._settled

    @property
    def present(self) -> list[ResourceState]:
        """The states that a job must fit in to start now."""
        return [self.cache.now, self.settled] if self.holds else [self.cache.now]

    def uncharge_hold(self, key: str) -> Charge | None:
        """Count the room that is held for a job as free, until `charge_hold` is called."""
        self._memo.clear()
        charge = self.holds.pop(key, None)
        if charge and self._settled is not None:
            self._settled.release(charge)
        return charge

    def charge_hold(self, key: str, charge: Charge) -> None:
        self._memo.clear()
        self.holds[key] = charge
        if self._settled is not None:
            self._settled.charge(charge)

    def queue_of(self, job: Entry) -> Queue:
        return self.cache.policies.tree.queues[job.filing.queue]

    def request(self, job: Entry, *, past_drains: bool = False) -> PlacementRequest | None:
        """What the job asks for at this moment. None outside the window of its reservation."""
        request, reservations = want_of(job).request, self.cache.policies.reservations
        if self.earmarks:
            request = off_earmarked_nodes(self.earmarks, job, request)
        if self.drains and not past_drains:
            request = off_drained_nodes(self.drains, job, request)
        if not reservations:
            return request
        restrictions = request.restrictions
        if job.gang.reservation is not None:
            own = reservations[job.gang.reservation]
            if not own.start <= self.now < own.end:
                return None
            restrictions = restrictions._replace(inside=(*restrictions.inside, own.nodes))
        others = tuple(each.nodes for each in self.excluding(job))
        return replace(
            request, restrictions=restrictions._replace(outside=restrictions.outside + others)
        )

    def excluding(self, job: Entry) -> list[Reservation]:
        """The advance reservations whose nodes the job must stay off."""
        reservations, length = self.cache.policies.reservations, job.remaining(self.now)
        own = reservations.get(job.gang.reservation or "")
        return [
            each
            for each in reservations.values()
            if each.excludes(self.now, length) and (own is None or each.start >= own.end)
        ]

    def headrooms(self, job: Entry, states: Sequence[ResourceState]) -> list[Headroom]:
        if is_unlimited(self.cache, job):
            return []
        found = [h for state in states for h in headrooms(self.cache, job, state, self._share_of)]
        return less_bookings(self.earmarks, job, found) if self.earmarks else found

    def clamp(
        self, job: Entry, request: PlacementRequest, limits: Sequence[Headroom]
    ) -> PlacementRequest | None:
        return clamp_to_limits(self.cluster, want_of(job), request, limits)

    def fits(self, job: Entry, request: PlacementRequest, state: ResourceState) -> bool:
        return self.fits_within(job, request, self.headrooms(job, [state]), state)

    def fits_within(
        self,
        job: Entry,
        request: PlacementRequest,
        limits: Sequence[Headroom],
        state: ResourceState,
    ) -> bool:
        if not limits:
            return self.cluster.placer.fits(request, state.capacity)
        allowed = self.clamp(job, request, limits)
        if allowed is None or not self.cluster.placer.fits(allowed, state.capacity):
            return False
        return all(limit.region is None for limit in limits) or bool(
            place_within(self.cluster, job, allowed, limits, [state.capacity], surplus=False)
        )

    def find(
        self,
        job: Entry,
        request: PlacementRequest,
        worlds: Sequence[ResourceState],
        *,
        surplus: bool = True,
        limits: Sequence[Headroom] = (),
        sparing: NodeCapacity | None = None,
    ) -> Placement | None:
        """Places that are free in all the states, within the job's own limits and these."""
        limits = [*self.headrooms(job, worlds), *limits]
        if (allowed := self.clamp(job, request, limits)) is None:
            return None
        capacities = [state.capacity for state in worlds]
        return place_within(
            self.cluster, job, allowed, limits, capacities, surplus=surplus, sparing=sparing
        )

    def charge(self, job: Entry, placement: Placement) -> Charge:
        tasks = zip(want_of(job).tasks, placement, strict=True)
        return charge_for(self.cluster, job, tasks, job.nodes)

    def need(self, job: Entry, request: PlacementRequest) -> Amounts:
        """About what the request's minimum would be charged, wherever it goes."""
        tasks, cluster = request.tasks, self.cluster
        if job.gang.exclusive and (
            found := cluster.placer.place(request, [cluster.base], surplus=False)
        ):
            return self.charge(job, found).amounts
        if len(tasks) == 1:
            return plus({}, cluster.costs.most(tasks[0].shape), request.minimum)
        minima = total(plus({}, cluster.costs.most(task.shape), task.minimum) for task in tasks)
        least = with_any_gpu(request.least)
        return least | {name: max(amount, least.get(name, 0)) for name, amount in minima.items()}

    def contention(
        self, job: Entry, request: PlacementRequest, state: ResourceState
    ) -> tuple[set[str], set[str]]:
        """The resources that keep the job from starting, and those that do on some nodes."""
        certain, possible = self.cluster.regions.shortages(request, state.capacity)
        for limit in self.headrooms(job, [state]):
            for name, left in limit.left.items():
                if limit.region is not None:
                    possible.add(name)
                elif not self.clamp(job, request, [limit._replace(left={name: left})]):
                    certain.add(name)
        return counted_as(certain), counted_as(possible | certain)

    def reach(self, job_class: EquivalenceClass) -> int:
        """The nodes that could serve the class, as bits; 0 if its jobs could never start."""
        return self.cache.unschedulable.reach(job_class, self._find_reach)

    def _find_reach(self, job_class: EquivalenceClass) -> int:
        job, request, base = job_class.jobs[0], job_class.want.request, self.cache.base
        possible = self.fits_within(job, request, self._listed_limits(job, base), base)
        return self.cluster.placer.reach(request) if possible else 0

    @cached_property
    def contested(self) -> bool:
        """Whether more than one queue has jobs."""
        if len(self.cache.policies.tree.queues) <= 2:
            return False
        if len(self.cache.running.by_queue) > 1:
            return True
        keys = {job_class.filing.queue for job_class in self.cache.pending.classes.values()}
        keys.update(job.filing.queue for job in self.cache.holding.values())
        return len(keys | self.cache.running.by_queue.keys()) > 1

    @cached_property
    def shares(self) -> Shares:
        cache, settled = self.cache, self.settled
        unlimited = cache.unschedulable.demand
        waiting = [each.jobs for each in unlimited.update(cache.version, self._unlimited_demand)]
        waiting += [[job] for job in cache.holding.values() if job.want and not job.filing.problem]
        # A holder's demand is all that it wants, so its hold must not count against its limits.
        limited = ResourceState(dict(settled.used), settled.capacity)
        if not all(is_unlimited(cache, jobs[0]) for jobs in waiting):
            limited.book_all([charge.usage for charge in self.holds.values()], -1)
        waiting.sort(key=lambda jobs: (not jobs[0].standing.hold, jobs[0].arrival))
        demand = demand_of(cache, waiting, lambda job: self._listed_limits(job, limited), limited)
        return Shares(cache, demand, self.use_of)

    def _unlimited_demand(self, job_class: EquivalenceClass) -> Amounts | None:
        """What each of the jobs could use. None if that depends on a limit, or on its places."""
        job = job_class.jobs[0]
        if not self.reach(job_class):
            return {}
        limits = self._listed_limits(job, self.cache.now)
        if job.gang.exclusive or any(limit.reason != GUARANTEE for limit in limits):
            return None
        return most_of(self.cluster, job, job_class.want.request)

    @cached_property
    def any_above_share(self) -> bool:
        """Whether some queue was above a share when this was first asked."""
        return self.contested and any(
            self.shares.above(queue, self.settled)
            or any(self.shares.above_in_pools(queue, self.settled))
            for queue in self.shares.deserved
            if queue.parent
        )

    def _share_of(self, queue: Queue) -> Share:
        return queue.listed_share or self.shares.deserved[queue]

    def _listed_limits(self, job: Entry, state: ResourceState) -> list[Headroom]:
        """The job's limits without those that follow from shares, to work those out with."""
        if is_unlimited(self.cache, job):
            return []
        return list(headrooms(self.cache, job, state, lambda queue: queue.listed_share))

    def half_life(self, queue_key: str) -> float:
        queue = self.cache.policies.tree.queues.get(queue_key)
        return (queue and queue.spec.half_life) or self.cache.config.usage_half_life

    @cached_property
    def past_use(self) -> dict[GroupAccount, float]:
        return self.cache.past_use.at(self.now, self.half_life)

    def use_of(self, group: GroupAccount) -> float:
        present = dominant_share(self.cache.now.of(group), self.cluster.allocatable)
        return self.past_use.get(group, 0.0) + present * _LOOK_AHEAD

    def rank(self, job: Entry) -> Rank:
        """The job's place within its queue; lower goes first."""
        filing = job.filing
        if filing.sla is not None and (overdue_at := job.overdue_at()) <= self.now:
            return (0, overdue_at, 0.0, 0.0, job.arrival)
        order = self.cache.orders[filing.order]
        use = self.use_of(filing.group) if filing.group else 0.0
        return (1, order.tier(job), use, order.rank(job, self.now), job.arrival)

    def best_rank(self, job_class: EquivalenceClass) -> Rank:
        """The rank of the class's next job."""
        if job_class.steady:
            return job_class.steady_rank(job_class.jobs[0])
        return min(map(self.rank, job_class.leaders))

    def position(self, job: Entry) -> int:
        """The job's place, from 1, among those of its queue that wait to start."""
        waiting, queue, rank = self.cache.pending, job.filing.queue, self.rank(job)
        shifting = [
            job_class
            for job_class in waiting.classes.values()
            if not job_class.steady
            and job_class.filing.queue == queue
            and not job_class.want.surplus
        ]
        in_line = bisect_left(waiting.lines.get(queue, []), rank)
        return 1 + in_line + sum(self._count_ahead(job_class, rank) for job_class in shifting)

    def _count_ahead(self, job_class: EquivalenceClass, rank: Rank) -> int:
        if len(job_class.jobs) <= _SMALL_CLASS:
            return sum(self.rank(job) < rank for job in job_class.jobs)
        return bisect_left(job_class.jobs, rank, key=self.rank)  # Exact, unless length counts too.
