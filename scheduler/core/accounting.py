"""Free resources and each account's use: now, or in a copy that tries out a change."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from scheduler.core.model.resources import Amounts, plus
from scheduler.core.placement import NodeCapacity, PlacedPodSet

T = TypeVar("T")
Usage = tuple[tuple[Hashable, Amounts], ...]
"""Amounts by account. An account is a queue's key, a `QuotaAccount` or a `GroupAccount`."""

NOTHING: Amounts = {}
_WORTH_COUNTING = 6


class Charge(NamedTuple):
    """Everything that some of a job's pods take."""

    pod_sets: tuple[PlacedPodSet, ...]
    usage: Usage
    amounts: Amounts


@dataclass(slots=True)
class AccountUsage:
    """Use by account. Amounts are replaced, never edited, so copies can share them."""

    used: dict[Hashable, Amounts]

    def of(self, account: Hashable) -> Amounts:
        return self.used.get(account, NOTHING)

    def book(self, usage: Usage, times: int) -> None:
        for account, amounts in usage:
            if balance := plus(self.used.get(account, NOTHING), amounts, times):
                self.used[account] = balance
            else:
                self.used.pop(account, None)

    def book_all(self, usages: Sequence[Usage], sign: int) -> None:
        """Like `book` for each, but replaces an account's amounts only once."""
        changes: dict[Hashable, Amounts] = defaultdict(dict)
        for usage, times in counted(usages):
            for account, amounts in usage:
                change = changes[account]
                for name, amount in amounts.items():
                    change[name] = change.get(name, 0) + amount * times
        self.book(tuple(changes.items()), sign)


@dataclass(slots=True)
class ResourceState(AccountUsage):
    """Use by account, together with what is free on each node."""

    capacity: NodeCapacity

    def copy(self) -> "ResourceState":
        return ResourceState(dict(self.used), self.capacity.copy())

    def charge(self, charge: Charge) -> None:
        for pod_set in charge.pod_sets:
            self.capacity.charge(pod_set)
        self.book(charge.usage, 1)

    def release(self, charge: Charge) -> None:
        for pod_set in charge.pod_sets:
            self.capacity.release(pod_set)
        self.book(charge.usage, -1)

    def release_all(self, charges: Sequence[Charge]) -> None:
        self._add_all(charges, -1)

    def charge_all(self, charges: Sequence[Charge]) -> None:
        self._add_all(charges, 1)

    def _add_all(self, charges: Sequence[Charge], sign: int) -> None:
        if len(charges) < _WORTH_COUNTING:
            for charge in charges:
                (self.charge if sign > 0 else self.release)(charge)
            return
        self.capacity.add_all([pod_set for charge in charges for pod_set in charge.pod_sets], -sign)
        self.book_all([charge.usage for charge in charges], sign)


def counted(items: Sequence[T]) -> Iterator[tuple[T, int]]:
    """Each distinct object, and how often it comes. Alike jobs share their usage and amounts."""
    keys = list(map(id, items))
    by_key = dict(zip(keys, items, strict=True))
    return ((by_key[key], times) for key, times in Counter(keys).items())
