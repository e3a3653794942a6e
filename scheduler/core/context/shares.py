"""Each queue's share of the cluster, its part of the idle room, and its rank among queues."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from scheduler.core.accounting import AccountUsage
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.cache.usage import dominant_share
from scheduler.core.context.demand import QueueDemand
from scheduler.core.context.limits import region_of
from scheduler.core.model.resources import GPU, GPU_MEMORY, PLUGIN_GPU, Amounts, total
from scheduler.core.placement import EVERYWHERE, Region
from scheduler.core.policy.accounts import Account, AccountKind, GroupAccount
from scheduler.core.policy.queues import Queue
from scheduler.core.policy.settings import NodePool

Share = dict[str, float]
_ByQueue = dict[Queue, float]

_MOST_REGIONS = 64
"""Of more sets of nodes than this, the smallest are not shared out by themselves."""


class _Split(NamedTuple):
    shares: _ByQueue
    targets: _ByQueue
    """With each queue's part of the idle room."""


class Shares:
    """The queues' shares. Valid for one pass, as granting and evicting hardly change demand."""

    def __init__(
        self, cache: SchedulerCache, demand: QueueDemand, use_of: Callable[[GroupAccount], float]
    ) -> None:
        self._cache, self._tree, self._regions = cache, cache.policies.tree, cache.cluster.regions
        self._by_footprint, self._use_of = demand, use_of
        self.demand = AccountUsage({key: total(own.values()) for key, own in demand.items()})
        """What each queue's running and waiting jobs could use."""
        self._wanted = {queue: queue.usage(self.demand) for queue in self._tree.top_down}
        self._demanded = self._wanted[self._tree.root].keys()
        self._splits: dict[str, _Split] = {}
        self._rooms: dict[str, float] = {}

    @cached_property
    def deserved(self) -> dict[Queue, Share]:
        """What each queue may reclaim up to. A resource that is left out does not count."""
        listed = {name for queue in self._tree.queues.values() for name in queue.spec.deserved}
        # By weight, GPUs of every kind and size are shared as one resource.
        uncounted = {"pods", PLUGIN_GPU, GPU_MEMORY} | ({GPU} - listed)
        counted = {self._tree.root: sorted(self._demanded - uncounted)}
        shares: dict[Queue, Share] = {self._tree.root: {}}
        for queue in self._tree.top_down[1:]:
            names = counted[queue] = list(queue.listed_share or counted[queue.lineage[1]])
            if queue.listed_share:
                shares[queue] = queue.listed_share
            elif self._wanted[queue]:
                shares[queue] = {name: self._split(name).shares[queue] for name in names}
            else:
                shares[queue] = {name: queue.spec.guarantee.get(name, 0) for name in names}
        return shares

    def target(self, queue: Queue) -> Share:
        """How far the queue grows before it leaves idle room to the others."""
        names = sorted(self._demanded - {"pods", PLUGIN_GPU, GPU_MEMORY})
        return {name: self._split(name).targets[queue] for name in names}

    def room(self, name: str) -> float:
        """How much of a resource the queues' jobs can use between them."""
        if name not in self._rooms:
            free = self._regions.free(name, self._usable_by_any(name))
            self._rooms[name] = min(free, self._tree.root.spec.capability.get(name, math.inf))
        return self._rooms[name]

    def above(self, queue: Queue, accounts: AccountUsage) -> set[str]:
        """The resources of which the queue has more than its share."""
        used = queue.usage(accounts)
        return {name for name, share in self.deserved[queue].items() if used.get(name, 0) > share}

    def beyond(self, queue: Queue, accounts: AccountUsage, extra: Amounts) -> set[str]:
        """The resources of `extra` that would take the queue beyond its share."""
        used, shares = queue.usage(accounts), self.deserved[queue].items()
        return {r for r, share in shares if r in extra and used.get(r, 0) + extra[r] > share}

    def above_in_pools(
        self, queue: Queue, accounts: AccountUsage
    ) -> Iterator[tuple[NodePool, Account, str]]:
        """Each pool and resource of which the queue has more than its share of that pool."""
        for pool in queue.spec.pools:
            used = accounts.of(account := Account(AccountKind.POOL, queue.key, pool.name))
            yield from ((pool, account, r) for r, n in pool.deserved.items() if used.get(r, 0) > n)

    def rank(self, queue: Queue, accounts: AccountUsage) -> tuple[float, ...]:
        """Lower goes first: priority, then use against entitlement, from the top down."""
        levels = [(-q.priority, *self._standing(q, accounts)) for q in queue.lineage[-2::-1]]
        levels += (levels[-1:] or [(0, False, 0.0)]) * (self._tree.depth - len(levels))
        return tuple(part for level in levels for part in level)

    def _standing(self, queue: Queue, accounts: AccountUsage) -> tuple[bool, float]:
        """Whether the queue would borrow, and its place among the siblings of which that is so."""
        used, wanted, listed = queue.usage(accounts), self._wanted[queue], queue.listed_share
        whole, parent = self._cache.cluster.allocatable, queue.lineage[1]
        borrowed = [
            (used.get(name, 0) - share) / max(1, self.room(name))
            for name, share in self.deserved[queue].items()
            if used.get(name, 0) >= share and wanted.get(name, 0) > share
        ]
        if parent.spec.fair_share == "queue":
            past = self._use_of(GroupAccount(parent.key, queue.key))
            return bool(borrowed and listed), past / queue.spec.weight
        if borrowed:
            return True, max(borrowed) / queue.spec.weight
        ratios = [used.get(name, 0) / max(share, 1) for name, share in listed.items()]
        if not listed.keys() & (used.keys() - {"pods"}):
            ratios.append(dominant_share(used, whole) / self._fractions.get(queue, 1.0))
        return False, max(ratios)

    @cached_property
    def _fractions(self) -> _ByQueue:
        """Each queue's part of the cluster by weight alone, among the queues that have jobs."""
        fractions = {self._tree.root: 1.0}
        for parent in self._tree.top_down:
            active = [child for child in parent.children if self._wanted[child]]
            weights = sum(child.spec.weight for child in active)
            for child in active:
                fractions[child] = fractions[parent] * child.spec.weight / weights
        return fractions

    @cached_property
    def _idle_weights(self) -> _ByQueue:
        """Under fair share, a child's weight halves for each time that it has had its due."""
        weights: _ByQueue = {queue: queue.spec.weight for queue in self._tree.queues.values()}
        for parent in self._tree.queues.values():
            if parent.spec.fair_share == "queue":
                rivals = (queue for queue in parent.children if self._wanted[queue])
                past = {q: self._use_of(GroupAccount(parent.key, q.key)) for q in rivals}
                due = sum(past.values()) / max(1, sum(q.spec.weight for q in past))
                for queue, use in past.items() if due else ():
                    weights[queue] *= 0.5 ** min(use / (due * queue.spec.weight), 20)
        return weights

    @cached_property
    def _too_small(self) -> Region:
        """The nodes that are too small for every job's pods."""
        cache, among = self._cache, 0
        for footprint in {each for own in self._by_footprint.values() for each in own}:
            among |= region_of(cache.cluster, footprint, ())
        waiting = (job_class.jobs[0] for job_class in cache.pending.classes.values())
        jobs = chain(waiting, cache.holding.values(), cache.leaving.values(), cache.running)
        shapes = (task.shape for job in jobs for task in job.gang.tasks)
        return self._regions.too_small(among, shapes, cache.now.capacity)

    def _usable_by_any(self, name: str) -> Region:
        queues, region = self._tree.queues, 0
        demands = (own.items() for key, own in self._by_footprint.items() if key in queues)
        for footprint in {each for own in demands for each, amounts in own if name in amounts}:
            region |= region_of(self._cache.cluster, footprint, (name,))
        return region & ~self._too_small if region else 0

    def _split(self, name: str) -> _Split:
        if name not in self._splits:
            self._splits[name] = self._share_out(name)
        return self._splits[name]

    def _share_out(self, name: str) -> _Split:
        """Divide each crowded set of nodes among those who need it, and then all of them."""
        groups: dict[Queue, dict[Region, float]] = defaultdict(lambda: defaultdict(float))
        everywhere = 0
        for key, own in self._by_footprint.items():
            for footprint, amounts in own.items() if key in self._tree.queues else ():
                if name in amounts:
                    region = region_of(self._cache.cluster, footprint, (name,)) & ~self._too_small
                    groups[self._tree.queues[key]][region] += amounts[name]
                    everywhere |= region
        narrow = {region for own in groups.values() for region in own} - {everywhere}
        for region in sorted(narrow, key=lambda each: (each.bit_count(), each))[-_MOST_REGIONS:]:
            room = self._regions.free(name, region)
            inside = {queue: self._needed_in(name, region, own) for queue, own in groups.items()}
            if sum(inside.values()) > room:
                targets = self._divide(name, region, room, inside).targets
                for queue, needed in inside.items():
                    _cut(groups[queue], region, needed - targets[queue])
        demand = {queue: sum(own.values()) for queue, own in groups.items()}
        return self._divide(name, EVERYWHERE, self._regions.free(name, everywhere), demand)

    def _needed_in(self, name: str, region: Region, own: Mapping[Region, float]) -> float:
        """How much of a queue's demand has no room outside the region."""
        confined, flexible, outside = 0.0, 0.0, 0
        for nodes, amount in own.items():
            if not nodes & ~region:
                confined += amount
            elif nodes & region:
                flexible, outside = flexible + amount, outside | nodes & ~region
        return confined + (max(0.0, flexible - self._regions.free(name, outside)) if outside else 0)

    def _divide(self, name: str, region: Region, room: float, own: _ByQueue) -> _Split:
        """Divide a region's room from the top of the tree down."""
        root, order = self._tree.root, self._tree.top_down
        wanted: _ByQueue = {}
        pooled: _ByQueue = defaultdict(float)
        for queue in reversed(order):
            below = own.get(queue, 0.0) + sum([wanted[child] for child in queue.children])
            wanted[queue] = min(below, queue.spec.capability.get(name, math.inf))
            for pool in queue.spec.pools:
                if self._regions.of(pool.nodes) & region:
                    pooled[queue] += pool.deserved.get(name, 0)
            if pooled:
                pooled[queue] = max(pooled[queue], sum([pooled[each] for each in queue.children]))
        room = min(room, root.spec.capability.get(name, math.inf))
        shares, targets = {root: room}, {root: room}
        for parent in (queue for queue in order if queue.children):
            left, bounds = shares[parent], {}
            for child in parent.children:
                floor: float = child.spec.guarantee.get(name, 0)
                if region != EVERYWHERE:
                    floor = min(floor, wanted[child])
                if name in child.listed_share:
                    shares[child] = min(child.listed_share[name], room)
                    left -= max(floor, min(wanted[child], shares[child]))
                else:
                    floor = max(floor, min(pooled.get(child, 0), wanted[child]))
                    bounds[child] = (child.spec.weight, floor, max(floor, wanted[child]))
            shares |= _fill(left, bounds)
            base = {child: min(shares[child], wanted[child]) for child in parent.children}
            more = {q: (self._idle_weights[q], 0.0, wanted[q] - part) for q, part in base.items()}
            idle = _fill(targets[parent] - sum(base.values()), more)
            targets |= {child: part + idle[child] for child, part in base.items()}
        return _Split(shares, targets)


def _cut(own: dict[Region, float], region: Region, amount: float) -> None:
    """Take so much off a queue's demand in the region, first from jobs that must run there."""
    for nodes in sorted(own, key=lambda each: bool(each & ~region)):
        if amount > 0 and (nodes & region or not nodes):
            taken = min(amount, own[nodes])
            own[nodes], amount = own[nodes] - taken, amount - taken


def _fill(amount: float, bounds: Mapping[Queue, tuple[float, float, float]]) -> _ByQueue:
    """Weighted max-min fairness. Each queue has a weight, a floor and a ceiling."""
    if sum([ceiling for _, _, ceiling in bounds.values()]) <= amount:
        return {queue: ceiling for queue, (_, _, ceiling) in bounds.items()}
    steps = sorted(
        (bound / weight, sign * weight)
        for weight, floor, ceiling in bounds.values()
        if ceiling > floor
        for bound, sign in ((floor, 1), (ceiling, -1))
    )
    amount -= sum(floor for _, floor, _ in bounds.values())
    level, rising = 0.0, 0.0
    for next_level, change in steps if amount > 0 else ():
        if rising * (next_level - level) >= amount:
            level += amount / rising
            break
        amount -= rising * (next_level - level)
        level, rising = next_level, rising + change
    # Rounding error must not put a queue that is exactly at its share above it.
    level *= 1 + 1e-12
    return {q: min(max(level * weight, low), high) for q, (weight, low, high) in bounds.items()}
