"""Builds the core's policies from their names, and keeps a failing plugin from stopping it."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from importlib.metadata import entry_points
from typing import TypeVar

import numpy as np

from muster.errors import MusterError
from scheduler.core import Config
from scheduler.core.context.job_iterator import Turn
from scheduler.core.framework import Action, Cycle
from scheduler.core.jobs import Entry
from scheduler.core.model.node import Node
from scheduler.core.model.objection import Objection, unchecked
from scheduler.core.orders import Order
from scheduler.core.placement.filters.interface import NodeFilter, Pod
from scheduler.core.placement.nodes.table import Floats
from scheduler.core.placement.scores.builtin import BinPack, Spread
from scheduler.core.placement.scores.fragmentation import Fragmentation
from scheduler.core.placement.scores.interface import Candidates, NodeScore

__all__ = [
    "SCORES",
    "Action",
    "Candidates",
    "Cycle",
    "Entry",
    "Node",
    "NodeFilter",
    "NodeScore",
    "Order",
    "Pod",
    "Turn",
    "configured",
    "with_plugin",
]

log = logging.getLogger(__name__)
T = TypeVar("T")

GROUP = "muster.plugins"
SCORES = (Fragmentation(), BinPack(), Spread())
_HEAVIEST = 100


def configured(
    config: Config,
    *,
    plugins: Sequence[str] = (),
    score: str | None = None,
    order: str | None = None,
    levels: Sequence[str] = (),
) -> Config:
    """The config with these choices. Raises `MusterError` for one that cannot be had."""
    scores = config.placement.scores
    if score is not None and not (scores := tuple(each for each in SCORES if each.name == score)):
        names = ", ".join(each.name for each in SCORES)
        raise MusterError(f"there is no score {score!r}; choose {names}")
    config = replace(
        config, placement=replace(config.placement, scores=scores, levels=tuple(levels))
    )
    for name in dict.fromkeys(plugins):
        config = with_plugin(config, name, _load(name))
    try:
        return replace(config, default_order=order or config.default_order)
    except ValueError as error:
        raise MusterError(str(error)) from error


def with_plugin(config: Config, name: str, plugin: object) -> Config:
    """Add an order, a filter, a score or an action under this name."""
    placement, guard = config.placement, _Guard(name)
    if isinstance(plugin, NodeFilter):
        filters = (*placement.filters, _Filter(guard, plugin))
        return replace(config, placement=replace(placement, filters=filters))
    if isinstance(plugin, NodeScore):
        scores = (*placement.scores, _Score(guard, plugin))
        return replace(config, placement=replace(placement, scores=scores))
    if isinstance(plugin, Order):
        others = [each for each in config.orders if each.name != name]
        return replace(config, orders=(*others, _Order(guard, plugin)))
    if callable(getattr(plugin, "attempt", None)):
        return replace(config, actions=(_Action(guard, plugin), *config.actions))  # type: ignore[arg-type]
    raise MusterError(f"plugin {name} is not an Order, a NodeFilter, a NodeScore or an Action")


def _load(name: str) -> object:
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        names = ", ".join(sorted(installed.names)) or "none"
        raise MusterError(
            f"there is no plugin {name!r} in entry points {GROUP}; installed: {names}"
        )
    try:
        return installed[name].load()()
    except Exception as error:
        raise MusterError(f"plugin {name} did not load: {type(error).__name__}: {error}") from error


class _Guard:
    def __init__(self, name: str) -> None:
        self.name = name
        self._failures: Counter[type] = Counter()

    def ask(self, question: Callable[[], T], otherwise: T) -> T:
        try:
            return question()
        except (Exception, SystemExit) as error:
            count = self._failures[type(error)] = self._failures[type(error)] + 1
            if str(count).rstrip("0") == "1":  # The 1st, 10th, 100th and so on.
                log.exception("plugin %s failed (failure %d)", self.name, count)
            return otherwise


class _Filter(NodeFilter):
    def __init__(self, guard: _Guard, plugin: NodeFilter) -> None:
        self._guard, self._plugin = guard, plugin
        self.name, self.labels = guard.name, tuple(plugin.labels)
        self._failure: Objection | str | None = unchecked(self.name)

    def objection(self, pod: Pod, node: Node) -> Objection | str | None:
        """A failure rules the node out: the filter may be there to keep this pod off it."""

        def answer() -> Objection | str | None:
            return str(self._plugin.objection(pod, node) or "") or None

        return self._guard.ask(answer, self._failure)

    def kind(self, pod: Pod) -> Hashable:
        own: Hashable = pod
        return self._guard.ask(lambda: _hashable(self._plugin.kind(pod)), own)


class _Score(NodeScore):
    def __init__(self, guard: _Guard, plugin: NodeScore) -> None:
        self._guard, self._plugin = guard, plugin
        self.name, self.labels, self.spreads = guard.name, tuple(plugin.labels), plugin.spreads
        if not (isinstance(plugin.weight, int | float) and 0 <= plugin.weight <= _HEAVIEST):
            raise MusterError(f"plugin {self.name}: its weight must be from 0 to {_HEAVIEST}")
        self.weight = plugin.weight

    def score(self, candidates: Candidates) -> Floats:
        neutral = np.zeros(len(candidates.rows))

        def checked() -> Floats:
            values = np.asarray(self._plugin.score(candidates), np.float64)
            if values.shape != neutral.shape or not np.isfinite(values).all():
                raise ValueError(f"expected {len(neutral)} finite numbers")
            return values.clip(0, 1)

        return self._guard.ask(checked, neutral)


class _Order(Order):
    def __init__(self, guard: _Guard, plugin: Order) -> None:
        self._guard, self._plugin, self.name = guard, plugin, guard.name

    def tier(self, job: Entry) -> float:
        return self._guard.ask(lambda: _number(self._plugin.tier(job)), super().tier(job))

    def rank(self, job: Entry, now: float) -> float:
        return self._guard.ask(lambda: _number(self._plugin.rank(job, now)), 0.0)

    def kind(self, job: Entry) -> Hashable:
        return self._guard.ask(lambda: _hashable(self._plugin.kind(job)), None)


class _Action:
    def __init__(self, guard: _Guard, plugin: Action) -> None:
        self._guard, self._plugin, self.name = guard, plugin, guard.name

    def attempt(self, cycle: Cycle, turn: Turn) -> bool:
        """The job is served if it was granted or held something, whatever the plugin says."""
        self._guard.ask(lambda: self._plugin.attempt(cycle, turn), False)
        return cycle.cache.jobs[turn.job.key] is not turn.job


def _number(value: float) -> float:
    if np.isnan(number := float(value)):
        raise ValueError("expected a number")
    return number


def _hashable(value: Hashable) -> Hashable:
    hash(value)
    return value
