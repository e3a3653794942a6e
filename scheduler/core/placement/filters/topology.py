"""Chooses the domains of the node hierarchy in which to try a group of pods, tightest first."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from scheduler.core.model.pod_shape import TopologyConstraint
from scheduler.core.model.resources import Amounts
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.hypernodes import tier_label
from scheduler.core.placement.nodes.table import Floats, Ints, Mask

HOSTNAME = "kubernetes.io/hostname"
_USUAL_LEVELS = ("rack", "block", "zone")
_TRIES_PER_LEVEL = 6


def levels_of(inventory: NodeInventory) -> tuple[str, ...]:
    """The hierarchy's labels, tightest first."""
    table = inventory.table
    if inventory.configured_levels:
        return inventory.configured_levels
    if inventory.hypernodes.tiers:
        return tuple(map(tier_label, inventory.hypernodes.tiers))
    if inventory.found_levels[0] != table.version:
        found = []
        for word in _USUAL_LEVELS:
            labels = [key for key in table.labels if re.split(r"[/._-]", key)[-1] == word]
            if labels:
                found.append(max(labels, key=lambda key: (table.labels[key], key)))
        inventory.found_levels = table.version, tuple(found)
    return inventory.found_levels[1]


def label_of(inventory: NodeInventory, level: str | int | None) -> str | None:
    """A tier above the hierarchy is its widest level. With no hierarchy, no node has a tier."""
    hypernodes = inventory.hypernodes
    if not isinstance(level, int):
        return tier_label(hypernodes.tier_names[level]) if level in hypernodes.tier_names else level
    if hypernodes.tiers and not inventory.configured_levels:
        return hypernodes.label_of(level)
    levels = levels_of(inventory)
    return levels[min(level, len(levels)) - 1] if levels else f"for topology tier {level}"


def domains_of(inventory: NodeInventory, label: str) -> Ints:
    if label == HOSTNAME:  # Nodes in a simulation often leave the label out.
        return np.arange(1, inventory.table.size + 1)
    return inventory.table.domains(label)


def required_nodes(
    inventory: NodeInventory, constraint: TopologyConstraint | None, beside: Collection[str]
) -> Mask | None:
    """The nodes in the required domain of a group with pods on `beside`. None for all nodes."""
    label = label_of(inventory, constraint.required) if constraint else None
    if label is None:
        return None
    domains = domains_of(inventory, label)
    taken = [code for row in _rows(inventory, beside) if (code := int(domains[row]))]
    allowed: Mask = domains == max(taken, key=taken.count) if taken else domains > 0
    return allowed


def nodes_apart(
    inventory: NodeInventory,
    constraint: TopologyConstraint,
    taken: Collection[str],
    own: Collection[str],
) -> Mask:
    """The nodes outside the required domains of `taken`, or in that of `own`."""
    domains = domains_of(inventory, label_of(inventory, constraint.required) or HOSTNAME)
    theirs, ours = ({int(domains[row]) for row in _rows(inventory, each)} for each in (taken, own))
    return ~np.isin(domains, list(theirs - ours))


@dataclass(slots=True)
class Group:
    """Pods that should be close together. Lists have one item for each of its tasks."""

    inventory: NodeInventory
    constraint: TopologyConstraint
    beside: Collection[str]
    """The nodes of the pods that it already has."""
    counts: list[Ints]
    """The most that each node could take."""
    minima: list[int]
    maxima: list[int]
    minimum: int
    goal: int
    """How many pods to leave room for, if a domain has it."""
    preference: Floats | None = None
    least: tuple[Amounts, NodeCapacity] | None = None
    """What the minimum takes in all, which tells whether several tasks fit side by side."""

    def attempts(self) -> Iterator[tuple[Mask, int]]:
        """Sets of nodes, each with the number of pods that must fit for it to be taken."""
        inventory, required = self.inventory, label_of(self.inventory, self.constraint.required)
        outer = np.ones(inventory.table.size, np.int64)
        if (
            required
            and (nodes := required_nodes(inventory, self.constraint, self.beside)) is not None
        ):
            outer = domains_of(inventory, required) * nodes
        options, usable = self._ranked(outer, self.minimum)
        if not options:
            return
        # An elastic job starts with as many pods as fit, so closeness must not cost it any.
        target = int(usable[options[0]])
        ladder = [(outer > 0) * self._split(codes, outer) for codes in self._ladder(required)]
        for domains in ladder:
            if own := {int(domains[row]) for row in _rows(inventory, self.beside)}:
                domains = domains * (domains == own.pop()) * (not own)
            tight, _ = self._ranked(domains, target)
            half = _TRIES_PER_LEVEL // 2
            for code in tight[:half] + tight[half:][-half:]:
                yield domains == code, target
        for code in options:
            inside = outer == code
            if (
                len(ladder) > 1
                and (few := self._fewest(ladder[1] * inside, int(usable[code]))).any()
            ):
                yield few, int(usable[code])
            yield inside, self.minimum

    def _ladder(self, required: str | None) -> Iterator[Ints]:
        """Single nodes, then each level that could be tighter than the required one."""
        inventory = self.inventory
        if required == HOSTNAME:
            return
        yield domains_of(inventory, HOSTNAME)
        levels = [label for label in levels_of(inventory) if label != HOSTNAME]
        preferred = label_of(inventory, self.constraint.preferred)
        last = levels.index(required) if required in levels else len(levels)
        ladder = [inventory.table.domains(*levels[at:]) for at in range(last)]
        if preferred is not None and preferred not in (*levels, HOSTNAME):
            ladder.append(inventory.table.domains(preferred))
            ladder.sort(key=lambda codes: -np.count_nonzero(np.bincount(codes)[1:]))
        yield from ladder

    @staticmethod
    def _split(domains: Ints, outer: Ints) -> Ints:
        """Labels need not nest, so cut each domain where it crosses the outer ones."""
        widest = np.zeros(int(domains.max()) + 1, np.int64)
        widest[domains[outer > 0]] = outer[outer > 0]
        if ((widest[domains] == outer) | (domains == 0) | (outer == 0)).all():
            return domains
        _, codes = np.unique(domains * (int(outer.max()) + 1) + outer, return_inverse=True)
        split: Ints = (codes + 1) * (domains > 0)
        return split

    def _ranked(self, domains: Ints, wanted: int) -> tuple[list[int], Floats]:
        """The domains that could take so many: by pods taken, preference, then least to spare."""
        sums = [np.bincount(domains, counts) for counts in self.counts]
        usable = np.sum([np.minimum(s, n) for s, n in zip(sums, self.maxima, strict=True)], axis=0)
        usable = np.minimum(usable, max(self.goal, wanted))
        fitting = usable >= max(1, wanted)
        for each, least in zip(sums, self.minima, strict=True):
            fitting &= each >= least
        if self.least:
            amounts, capacity = self.least
            for name, amount in amounts.items():
                free = np.bincount(domains, np.maximum(capacity.column(name), 0))
                fitting &= free >= amount * (1 - 1e-9)
        fitting[0] = False
        codes = fitting.nonzero()[0]
        if len(codes) > 1:
            mean_preference = np.zeros(len(fitting))
            if self.preference is not None:
                pods = np.sum(self.counts, axis=0)
                mean_preference = np.bincount(domains, self.preference * pods) / np.maximum(
                    np.sum(sums, axis=0), 1
                )
            keys = (
                self._first_names(domains),
                np.sum(sums, axis=0),
                -mean_preference.round(6),
                -usable,
            )
            codes = codes[np.lexsort([key[codes] for key in keys])]
        return codes.tolist(), usable

    def _fewest(self, domains: Ints, wanted: int) -> Mask:
        """The fewest domains that could hold so many between them, or none."""
        pods = np.bincount(domains, np.max(self.counts, axis=0))
        pods[0] = 0
        elsewhere = np.ones(len(pods), np.bool_)
        elsewhere[domains[_rows(self.inventory, self.beside)]] = False
        order = np.lexsort((self._first_names(domains), -pods, elsewhere))
        enough = int(pods[order].cumsum().searchsorted(wanted))
        chosen: Mask = np.isin(domains, order[: enough + 1]) & (domains > 0)
        return chosen & (enough < len(order))

    def _first_names(self, domains: Ints) -> Ints:
        first = np.full(int(domains.max()) + 1, len(domains))
        np.minimum.at(first, domains, self.inventory.table.name_order)
        return first


def _rows(inventory: NodeInventory, nodes: Collection[str]) -> list[int]:
    return [inventory.table.rows[name] for name in nodes if inventory.table.get(name)]
