"""Chooses devices for the requests of identical pods on one node. A device is a bit of an integer.

It backtracks over `firstAvailable` alternatives and over the values of matched attributes. Once
those are fixed, what is left is bipartite matching, which may move an earlier choice aside.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

from scheduler.core.model.claims import Alternative

_MOST_STEPS = 2000
"""For one pod. A claim that needs more is taken not to fit, so that it cannot stall the pass."""

Budget = tuple[tuple[int, int], ...]
"""Sets of devices, and how many of each set the pods may take in all."""


class Option(NamedTuple):
    """An alternative on one node."""

    claim: int
    alternative: Alternative
    devices: int
    constraints: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class DeviceProblem:
    """A pod's requests on one node. Nodes that are alike share one, and so its answers."""

    requests: tuple[tuple[Option, ...], ...]
    groups: tuple[tuple[int, ...], ...]
    """For each constraint, the devices that have each value of its attribute."""
    shared: frozenset[int]
    """The claims that are allocated once for all the pods."""


class Solution(NamedTuple):
    """For each pod that fits, its devices by position. Those of shared claims are the first's."""

    pods: tuple[tuple[tuple[Option, int], ...], ...]
    unlimited: bool
    """Further pods need no devices of their own."""


problem_of = lru_cache(maxsize=4096)(DeviceProblem)


@lru_cache(maxsize=16384)
def solve(
    problem: DeviceProblem, free: int, most: int, done: frozenset[int], budget: Budget
) -> Solution:
    """Devices for up to `most` pods. The claims in `done` have theirs already."""
    first = [each for each in problem.requests if each[0].claim not in done]
    own = [each for each in first if each[0].claim not in problem.shared]
    state, ends = _Matching(free, budget), [0]
    while len(ends) <= (most if own else 1):
        search = _Search(problem.groups, own if len(ends) > 1 else first)
        if (grown := search.extend(state, 0, {})) is None:
            break
        state = grown
        ends.append(len(state.units))
    device_of = {unit: bit.bit_length() - 1 for bit, unit in state.owners.items()}
    pods = tuple(
        tuple((state.units[unit][0], device_of[unit]) for unit in range(start, end))
        for start, end in pairwise(ends)
    )
    return Solution(pods, bool(pods) and not own)


@dataclass(slots=True)
class _Matching:
    free: int
    budget: Budget
    units: list[tuple[Option, int]] = field(default_factory=list)
    """One for each device that is wanted, with those that would do."""
    owners: dict[int, int] = field(default_factory=dict)
    """The unit that has each taken bit."""
    taken: int = 0
    _seen: int = 0

    def plus(self, option: Option, devices: int) -> "_Matching | None":
        devices &= self.free
        if devices.bit_count() < option.alternative.amount:
            return None
        grown = _Matching(self.free, self.budget, [*self.units], dict(self.owners), self.taken)
        for _ in range(option.alternative.amount):
            grown.units.append((option, devices))
            grown._seen = 0
            for members, most in self.budget:
                if (grown.taken & members).bit_count() >= most:
                    grown._seen |= members & ~grown.taken
            if not grown._augment(len(grown.units) - 1):
                return None
        return grown

    def _augment(self, unit: int) -> bool:
        candidates = self.units[unit][1] & ~self._seen
        if idle := candidates & ~self.taken:
            self.taken |= idle & -idle
            self.owners[idle & -idle] = unit
            return True
        self._seen |= candidates
        for bit in _bits(candidates):
            if self._augment(self.owners[bit]):
                self.owners[bit] = unit
                return True
        return False


class _Search:
    def __init__(
        self, groups: Sequence[Sequence[int]], requests: Sequence[Sequence[Option]]
    ) -> None:
        self._groups, self._requests, self._steps = groups, requests, 0

    def extend(self, state: _Matching, at: int, chosen: Mapping[int, int]) -> _Matching | None:
        """Meet the requests from `at` on. `chosen` has the group of each constraint met so far."""
        if at == len(self._requests):
            return state
        idle = state.free & ~state.taken
        for option in self._requests[at]:
            open_ = [each for each in option.constraints if each not in chosen]
            # The smallest group first, which keeps large ones whole for large claims.
            choices = [
                sorted(
                    (g for g in self._groups[each] if g & option.devices & state.free),
                    key=lambda group: (group & idle).bit_count(),
                )
                for each in open_
            ]
            for groups in product(*choices):
                self._steps += 1
                if self._steps > _MOST_STEPS:
                    return None
                fixed, devices = {**chosen, **dict(zip(open_, groups, strict=True))}, option.devices
                for each in option.constraints:
                    devices &= fixed[each]
                grown = state.plus(option, devices)
                if grown and (found := self.extend(grown, at + 1, fixed)):
                    return found
        return None


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield mask & -mask
        mask &= mask - 1
