"""The cluster's room together with each account's use: now, or in an imagined future."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.core.placement import Load, Room
from scheduler.core.resources import Amounts, plus

Usage = tuple[tuple[Hashable, Amounts], ...]
"""Amounts by account. An account is a queue's key, a `QuotaAccount` or a `GroupAccount`."""

NOTHING: Amounts = {}


class Charge(NamedTuple):
    """Everything that some of a job's pods take."""

    loads: tuple[Load, ...]
    usage: Usage
    amounts: Amounts


@dataclass(slots=True)
class Ledger:
    """Use by account. Amounts are replaced, never edited, so copies can share them."""

    used: dict[Hashable, Amounts]

    def of(self, account: Hashable) -> Amounts:
        return self.used.get(account, NOTHING)

    def book(self, usage: Usage, sign: int) -> None:
        for account, amounts in usage:
            if balance := plus(self.used.get(account, NOTHING), amounts, sign):
                self.used[account] = balance
            else:
                self.used.pop(account, None)


@dataclass(slots=True)
class World(Ledger):
    room: Room

    def copy(self) -> "World":
        return World(dict(self.used), self.room.copy())

    def charge(self, charge: Charge) -> None:
        for load in charge.loads:
            self.room.charge(load)
        self.book(charge.usage, 1)

    def release(self, charge: Charge) -> None:
        for load in charge.loads:
            self.room.release(load)
        self.book(charge.usage, -1)
