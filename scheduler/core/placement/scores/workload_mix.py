"""Learns which kinds of GPU pod are common, from the jobs that have arrived."""

from collections import Counter
from functools import cache
from typing import NamedTuple

from pydantic import PositiveInt, TypeAdapter

from scheduler.core.model.pod_shape import PodShape
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.scores.waste import Waste, gpus_of

_MOST_KINDS = 96
_HALVE_AFTER = 40_000
"""After so many pods, all that was seen counts half."""
_MOST_PODS_PER_TASK = 64
"""One task counts as no more pods than this."""


class WorkloadMixState(NamedTuple):
    """A copy of all that a `WorkloadMix` has learnt."""

    counts: dict[PodShape, int]
    news: int
    kinds: tuple[tuple[PodShape, int], ...]

    def to_text(self) -> str:
        parts = (list(self.counts.items()), self.news, self.kinds)
        return _codec().dump_json(parts, exclude_defaults=True).decode()

    @classmethod
    def from_text(cls, text: str) -> "WorkloadMixState":
        """Raises `ValueError` if it is malformed."""
        counts, news, kinds = _codec().validate_json(text)
        return cls(dict(counts), news, kinds)


_Kind = tuple[PodShape, PositiveInt]


@cache
def _codec() -> TypeAdapter[tuple[list[_Kind], int, tuple[_Kind, ...]]]:
    return TypeAdapter(tuple[list[_Kind], int, tuple[_Kind, ...]])


class WorkloadMix:
    """Counts the shapes of the GPU pods that have been submitted."""

    def __init__(self, inventory: NodeInventory) -> None:
        self._inventory = inventory
        self._counts: Counter[PodShape] = Counter()
        self._total = self._news = 0
        self._kinds: tuple[tuple[PodShape, int], ...] = ()
        self._waste: Waste | None = None

    def observe(self, shape: PodShape, pods: int) -> None:
        if not pods or not gpus_of(shape):
            return
        pods = min(pods, _MOST_PODS_PER_TASK)
        self._counts[PodShape(shape.requests, shape.constraints, shape.gpus)] += pods
        self._total += pods
        self._news += pods
        if self._total > _HALVE_AFTER:
            self._counts = Counter({kind: n // 2 for kind, n in self._counts.items() if n > 1})
            self._total = self._counts.total()

    @property
    def state(self) -> WorkloadMixState:
        return WorkloadMixState(dict(self._counts), self._news, self._kinds)

    def restore(self, state: WorkloadMixState) -> None:
        """Score from now on exactly as the core that learnt this would."""
        if state.kinds != self._kinds:
            self._waste = None
        self._counts, self._news, self._kinds = (
            Counter(state.counts),
            state.news,
            state.kinds,
        )
        self._total = self._counts.total()

    @property
    def waste(self) -> Waste | None:
        """Kept until the nodes change or a fifth of the mix is new, since it caches its answers."""
        if 5 * self._news > self._total:
            self._kinds = tuple(self._counts.most_common(_MOST_KINDS))
            self._waste, self._news = None, 0
        if self._kinds and (
            self._waste is None or self._waste.version != self._inventory.table.version
        ):
            self._waste = Waste(self._inventory, self._kinds)
        return self._waste
