"""Keeps what makes a pass long out of a shadow's passes, which would otherwise be as long."""

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from scheduler.core import Config
from scheduler.core.actions.allocate import Allocate
from scheduler.core.actions.preempt import Preempt
from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Action, Cycle
from scheduler.core.whatif.shadow import ShadowScheduler

SLOW_SECONDS = 0.3
_REST_FACTOR = 10
"""A slow job is left out for this many times what its turn took."""


class Attempt(NamedTuple):
    """One action's work for one job."""

    job: str
    action: str


SlowAttempts = dict[Attempt, float]
"""Each with the monotonic time until which it is not made again."""


class Abandoned(Exception):
    """Nobody waits for this shadow's answer any more."""


class PacedShadow(ShadowScheduler):
    """A shadow that times its actions, and skips those that are known to be slow."""

    def __init__(self, config: Config, slow: SlowAttempts) -> None:
        actions = tuple(_Paced(action.name, action, self) for action in config.actions)
        super().__init__(replace(config, actions=actions))
        self._slow = slow
        self.under_way: tuple[Attempt, float] | None = None
        """With the time at which it began. Another thread may read it."""
        self.abandoned = False
        self.begin("", math.inf)

    def begin(self, subject: str, search_seconds: float) -> None:
        """Searches for victims for jobs other than `subject` get this much CPU time in all."""
        self.left_out = False
        self._subject, self._search_seconds = subject, search_seconds
        for attempt, until in list(self._slow.items()):
            if until < time.monotonic():
                self._slow.pop(attempt, None)
        self._skipped = set(self._slow)
        if any(each.action == Preempt.name for each in self._skipped):
            self._search_seconds = 0.0  # Where one search is slow, more are likely to be.
        # The other actions take it that a job has been found not to fit.
        self._unplaced = {each.job for each in self._skipped if each.action == Allocate.name}

    def attempt(self, action: Action, cycle: Cycle, turn: Turn) -> bool:
        if self.abandoned:
            raise Abandoned
        attempt = Attempt(turn.job.key, action.name)
        rationed = action.name == Preempt.name and attempt.job != self._subject
        known = attempt in self._skipped or attempt.job in self._unplaced
        if known or (rationed and self._search_seconds <= 0):
            self.left_out = True
            return False
        self.under_way, cpu = (attempt, time.monotonic()), time.thread_time()
        try:
            return action.attempt(cycle, turn)
        finally:
            now, began, self.under_way = time.monotonic(), self.under_way[1], None
            self._search_seconds -= rationed * (time.thread_time() - cpu)
            if attempt in self._slow:
                self._slow[attempt] = now + _REST_FACTOR * (now - began)


@dataclass(eq=False)
class _Paced:
    name: str
    action: Action
    shadow: PacedShadow

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        return self.shadow.attempt(self.action, cycle, turn)
