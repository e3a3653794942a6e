"""Estimates how much of a node's free GPUs will stay unused, given the usual pods."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scheduler.core.model.gpus import WHOLE
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.model.resources import GPU
from scheduler.core.placement.filters.interface import Pod
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Floats, Ints

# Gaps too small for any pod (slivers), and GPUs left without CPU or memory (starved), count in
# full. These two weigh what is only a risk: GPUs that some pods cannot use, and little spare CPU.
_MISFIT = 0.2
_THIN_MARGIN = 0.1
_RARE = 0.01
"""A gap that only this part of all pods fit is as likely to stay empty as to be filled."""

_STEPS = 1000
_MOST_SHAPES = 256
_SALT = np.random.default_rng(0).integers(1, 1 << 62, (5, 128)) | 1
"""Fixed odd multipliers that fold a node's state into one number."""


def gpus_of(shape: PodShape) -> tuple[str, float] | None:
    """The resource by which the pod takes GPUs, Muster's or a device plugin's, and how many."""
    if need := shape.gpus:
        return GPU, need.count * need.share / WHOLE
    return next(((name, n) for name, n in shape.requests if name.endswith("/gpu")), None)


class _Free(NamedTuple):
    """What is free on some nodes."""

    cpu: Floats
    memory: Floats
    plugin: Floats
    """Whole GPUs of a device plugin."""
    parts: Floats
    """From 0 to 1, by node and GPU."""


class Waste:
    """The expected waste of GPUs on each node, for one mix of pods.

    Answers are cached by pod shape and node, until what is free on that node changes.
    """

    def __init__(self, inventory: NodeInventory, kinds: Sequence[tuple[PodShape, int]]) -> None:
        self.version = inventory.table.version
        self._inventory = inventory
        shapes, memory = [shape for shape, _ in kinds], inventory.devices.memory
        taken = [gpus_of(shape) or (GPU, 0.0) for shape in shapes]
        self._plugins = sorted({name for name, _ in taken} - {GPU})
        usual = float(np.median(memory[memory > 1])) if (memory > 1).any() else np.inf
        # By kind of pod.
        self._weights = np.array([n for _, n in kinds]) / sum(n for _, n in kinds)
        self._cpu = np.array([max(1, each.amounts.get("cpu", 0)) for each in shapes], float)
        self._memory = np.array([max(1, each.amounts.get("memory", 0)) for each in shapes], float)
        self._gpus = np.array(
            [
                n or np.clip(shape.gpus.memory / usual if shape.gpus else 1, 1 / _STEPS, 1)
                for shape, (_, n) in zip(shapes, taken, strict=True)
            ],
            float,
        )
        self._counts = np.maximum(self._gpus, 1)
        steps = np.ceil(np.minimum(self._gpus, 1) * _STEPS - 1e-6).astype(np.int64)
        self._sizes, self._size_of = np.unique(steps, return_inverse=True)
        self._slivers = _slivers(
            self._sizes, np.bincount(self._size_of, self._weights).astype(float)
        )
        demand = self._weights * self._gpus
        self._cpu_per_gpu = self._weights @ self._cpu / demand.sum()
        self._memory_per_gpu = self._weights @ self._memory / demand.sum()
        # Small pods soak up what large ones leave over, unless large ones are much of the demand.
        self._large = self._weights * (demand[self._gpus > 1].sum() / demand.sum()) ** 2
        # By node.
        eligible = np.array(
            [
                inventory.passing(Pod(shape, ())) & (inventory.empty.column(name) > 0)
                for shape, (name, _) in zip(shapes, taken, strict=True)
            ]
        )
        self._useful, self._unwanted = eligible.sum(0) > 0, self._weights @ ~eligible
        self._kinds = _SALT[0, : len(shapes)] @ eligible + _SALT[1, : len(memory)] @ memory
        self._known: dict[PodShape, tuple[Ints, Floats]] = {}

    def concerns(self, rows: Ints) -> bool:
        """Whether any of these nodes has GPUs that could be wasted."""
        return bool(self._useful[rows].any())

    def added(self, shape: PodShape, capacity: NodeCapacity, rows: Ints) -> Floats:
        """By how many GPUs one more such pod would raise each node's waste."""
        if shape not in self._known:
            if len(self._known) >= _MOST_SHAPES:
                del self._known[next(iter(self._known))]
            self._known[shape] = np.zeros(capacity.size, np.int64), np.zeros(capacity.size)
        seen, added = self._known[shape]
        states = self._states(capacity)
        stale = rows[(seen != states)[rows]]
        if len(stale):
            seen[stale] = states[stale]
            _, first, same = np.unique(states[stale], return_index=True, return_inverse=True)
            distinct = stale[first]
            before = self._free(capacity, distinct)
            pairs = zip(before, self._after(before, shape, distinct), strict=True)
            waste = self._waste(_Free(*map(np.concatenate, pairs)), np.tile(distinct, 2))
            added[stale] = (waste[len(first) :] - waste[: len(first)])[same]
        return added[rows]

    def _states(self, capacity: NodeCapacity) -> Ints:
        states: Ints = self._kinds.copy()
        for salt, name in zip(_SALT[2], ("cpu", "memory", *self._plugins), strict=False):
            states += salt * capacity.column(name)
        if width := self._inventory.devices.width:
            shares, memory = capacity.gpus(width)
            states += _SALT[3, :width] @ shares + _SALT[4, :width] @ memory
        states *= self._useful
        return states

    def _free(self, capacity: NodeCapacity, rows: Ints) -> _Free:
        devices = self._inventory.devices
        parts = devices.left([capacity], rows) / (WHOLE * np.maximum(devices.memory[:, rows], 1))
        plugin = np.zeros(len(rows))
        for name in self._plugins:
            plugin += np.maximum(capacity.column(name)[rows], 0)
        cpu, memory = (capacity.column(name)[rows].astype(float) for name in ("cpu", "memory"))
        return _Free(cpu, memory, plugin, parts.T)

    def _after(self, free: _Free, shape: PodShape, rows: Ints) -> _Free:
        amounts, parts, devices = shape.amounts, free.parts, self._inventory.devices
        if need := shape.gpus:
            cost = (devices.cost(need, rows) / (WHOLE * np.maximum(devices.memory[:, rows], 1))).T
            fits = (parts >= cost - 1e-12) & devices.suitable(need, rows).T
            fullest = np.where(fits, parts / cost, np.inf).argsort(1)[:, : need.count]
            chosen = np.arange(len(parts))[:, None], fullest
            parts = parts.copy()
            parts[chosen] -= cost[chosen]
        return _Free(
            free.cpu - amounts.get("cpu", 0),
            free.memory - amounts.get("memory", 0),
            free.plugin - sum(amounts.get(name, 0) for name in self._plugins),
            parts,
        )

    def _waste(self, free: _Free, rows: Ints) -> Floats:
        gaps = (np.maximum(free.parts, 0) * _STEPS + 1e-6).astype(np.int64)
        cpu, memory = np.maximum(free.cpu, 0), np.maximum(free.memory, 0)
        slivers = self._slivers[gaps].sum(1)
        usable = gaps.sum(1) / _STEPS + free.plugin - slivers
        fed = np.minimum(cpu / self._cpu_per_gpu, memory / self._memory_per_gpu)
        starved = np.maximum(usable - fed, 0)
        margin = usable**2 / (usable + fed + 1e-9)

        # Were the node filled with each kind of pod alone.
        slices = np.floor(gaps[:, :, None] / self._sizes).sum(1) + free.plugin[:, None]
        slots = slices[:, self._size_of]
        by_gpus = np.floor(slots / self._counts)
        by_rest = np.floor(np.minimum(cpu[:, None] / self._cpu, memory[:, None] / self._memory))
        misfit = np.maximum(by_gpus - by_rest, 0) @ (self._weights * self._gpus)
        misfit += usable * self._unwanted[rows]
        odd = (slots - by_gpus * self._counts) @ self._large

        waste: Floats = slivers + starved + odd + _MISFIT * misfit + _THIN_MARGIN * margin
        waste *= self._useful[rows]
        return waste


def _slivers(sizes: Ints, weights: Floats) -> Floats:
    """For each gap on one GPU: how much is left, on average, once random pods have filled it."""
    left = np.zeros(_STEPS + 1)
    for start in range(0, _STEPS + 1, int(sizes[0])):  # Each block depends on earlier ones only.
        gaps = np.arange(start, min(start + sizes[0], _STEPS + 1))
        after = gaps[:, None] - sizes
        odds = weights * (after >= 0)
        filled = (odds * left[np.maximum(after, 0)]).sum(1)
        left[gaps] = (_RARE * gaps / _STEPS + filled) / (_RARE + odds.sum(1))
    return left
