"""Each queue's share of the cluster, and its rank by dominant-resource fairness."""

import math
from collections.abc import Mapping
from functools import cached_property

from scheduler.core.accounting import AccountUsage
from scheduler.core.cache.cache import SchedulerCache
from scheduler.core.cache.usage import dominant_share
from scheduler.core.model.resources import Amounts, plus
from scheduler.core.policy.queues import Queue

Share = dict[str, float]


class Shares:
    """The queues' shares. Valid for one pass: granting and evicting change no queue's demand."""

    def __init__(self, cache: SchedulerCache, demand: AccountUsage) -> None:
        self._cache = cache
        self.demand = demand
        """What each queue's running and waiting jobs could use."""

    @cached_property
    def deserved(self) -> dict[Queue, Share]:
        """What each queue may reclaim up to. A resource that is left out has no bound."""
        root = self._cache.policies.tree.root
        names = [name for name in root.usage(self.demand) if name != "pods"]
        caps = root.spec.capability
        whole = {n: min(self._cache.cluster.usable(n), caps.get(n, math.inf)) for n in names}
        shares: dict[Queue, Share] = {root: whole}
        self._divide(root, whole, shares)
        return shares

    def within(self, queue: Queue, accounts: AccountUsage, extra: Amounts) -> bool:
        used = plus(queue.usage(accounts), extra)
        return all(used.get(name, 0) <= share for name, share in self.deserved[queue].items())

    def above(self, queue: Queue, accounts: AccountUsage) -> set[str]:
        """The resources of which the queue has more than its share."""
        used = queue.usage(accounts)
        return {name for name, share in self.deserved[queue].items() if used.get(name, 0) > share}

    def rank(self, queue: Queue, accounts: AccountUsage) -> tuple[float, ...]:
        """Lower goes first: priority, then dominant use over entitlement, from the top down."""
        levels = [(-each.priority, self.ratio(each, accounts)) for each in queue.lineage[-2::-1]]
        levels += (levels[-1:] or [(0, 0.0)]) * (self._cache.policies.tree.depth - len(levels))
        return tuple(part for level in levels for part in level)

    def ratio(self, queue: Queue, accounts: AccountUsage) -> float:
        used, whole = queue.usage(accounts), self._cache.cluster.allocatable
        listed = self._listed(queue)
        ratios = [used.get(name, 0) / max(share, 1) for name, share in listed.items()]
        if not listed.keys() & (used.keys() - {"pods"}):
            ratios.append(dominant_share(used, whole) / self._fractions.get(queue, 1.0))
        return max(ratios)

    @cached_property
    def _fractions(self) -> dict[Queue, float]:
        """Each queue's part of the cluster by weight alone, among the queues that have jobs."""
        root = self._cache.policies.tree.root
        fractions = {root: 1.0}
        for parent in root.subtree():
            active = [child for child in parent.children if child.usage(self.demand)]
            weights = sum(child.spec.weight for child in active)
            for child in active:
                fractions[child] = fractions[parent] * child.spec.weight / weights
        return fractions

    @staticmethod
    def _listed(queue: Queue) -> Share:
        spec = queue.spec
        return {
            name: min(max(amount, spec.guarantee.get(name, 0)), spec.capability.get(name, math.inf))
            for name, amount in spec.deserved.items()
        }

    def _divide(self, parent: Queue, whole: Share, shares: dict[Queue, Share]) -> None:
        demands = {child: child.usage(self.demand) for child in parent.children}
        listed = {child: self._listed(child) for child in parent.children}
        parts: dict[Queue, Share] = {child: {} for child in parent.children}
        for name, amount in whole.items():
            bounds = {}
            for child, demand in demands.items():
                floor = child.spec.guarantee.get(name, 0)
                ceiling = min(demand.get(name, 0), child.spec.capability.get(name, math.inf))
                if name in listed[child]:
                    parts[child][name] = listed[child][name]
                    amount -= max(floor, min(ceiling, listed[child][name]))
                else:
                    bounds[child] = (floor, max(floor, ceiling))
            for child, part in _fill(amount, bounds).items():
                parts[child][name] = part
        for child, share in parts.items():
            shares[child] = listed[child] or share
            self._divide(child, share, shares)


def _fill(amount: float, bounds: Mapping[Queue, tuple[float, float]]) -> dict[Queue, float]:
    """Share out by weight, each queue between its floor and ceiling (weighted max-min fairness)."""
    steps = sorted(
        (bound / queue.spec.weight, sign * queue.spec.weight)
        for queue, (floor, ceiling) in bounds.items()
        if ceiling > floor
        for bound, sign in ((floor, 1), (ceiling, -1))
    )
    amount -= sum(floor for floor, _ in bounds.values())
    level, rising = 0.0, 0
    for next_level, change in steps if amount > 0 else ():
        if rising * (next_level - level) >= amount:
            level += amount / rising
            break
        amount -= rising * (next_level - level)
        level, rising = next_level, rising + change
    # Rounding error must not put a queue that is exactly at its share above it.
    level *= 1 + 1e-12
    return {q: min(max(level * q.spec.weight, low), high) for q, (low, high) in bounds.items()}
