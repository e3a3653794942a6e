"""Keeps one user from using up a replica: a token bucket for each."""

import time
from collections.abc import Callable

from cachetools import LRUCache

from muster.models.wire import TooManyRequests

BURST_SECONDS = 20
_MAX_USERS = 20_000


class RateLimit:
    """A limit on each user's requests per second, which allows bursts."""

    def __init__(
        self, per_second: float, what: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """A rate of 0 is no limit."""
        self._rate = per_second
        self._what = what
        self._clock = clock
        self._full_at: LRUCache[str, float] = LRUCache(_MAX_USERS)
        """When each user's bucket is full again."""

    def admit(self, user: str) -> None:
        """Count one request, or refuse it. A refused one costs nothing."""
        if not self._rate:
            return
        wait = self._full_at.get(user, 0.0) - self._clock() - BURST_SECONDS
        if user in self._full_at and wait >= 0:
            raise TooManyRequests(
                f"{user} is over the limit of {self._rate:g} {self._what} a second; "
                f"try again in {int(wait) + 1} s",
                retry_after=int(wait) + 1,
            )
        self.charge(user, 1)

    def charge(self, user: str, count: int) -> None:
        """This may overdraw the bucket, so that a request bigger than a burst can still run."""
        if not self._rate:
            return
        now = self._clock()
        self._full_at[user] = max(self._full_at.get(user, now), now) + count / self._rate
