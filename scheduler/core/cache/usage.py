"""Each fair-share group's past use of the cluster, decaying with time."""

import math
from collections.abc import Callable, Mapping

from scheduler.core.policy.accounts import GroupAccount

_FORGOTTEN = 1e-9


def dominant_share(amounts: Mapping[str, int], whole: Mapping[str, int]) -> float:
    """The largest fraction of the whole, pod slots aside unless nothing else is used."""
    names = [name for name in amounts if name != "pods"] or amounts
    return max((amounts[name] / whole[name] for name in names if whole.get(name)), default=0.0)


class PastUse:
    """Past use by account. Using all of some resource of the cluster for one second adds 1."""

    def __init__(self) -> None:
        self.values: dict[GroupAccount, float] = {}
        self.rates: dict[GroupAccount, float] = {}
        """Each group's dominant share since `updated_at`."""
        self.updated_at: float | None = None

    def at(self, now: float, half_life: Callable[[str], float]) -> dict[GroupAccount, float]:
        elapsed = 0.0 if self.updated_at is None else max(0.0, now - self.updated_at)
        values = {}
        for account in self.values.keys() | self.rates.keys():
            mean_life = half_life(account.queue) / math.log(2)
            lost = -math.expm1(-elapsed / mean_life)
            value = self.values.get(account, 0.0) * (1 - lost)
            value += self.rates.get(account, 0.0) * mean_life * lost
            if value > _FORGOTTEN:
                values[account] = value
        return values
