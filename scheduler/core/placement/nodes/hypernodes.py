"""Volcano's HyperNodes, turned into one node label for each tier."""

import re
from collections.abc import Collection
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.model.node import Node
from scheduler.core.model.selectors import Selector, matches, read_selector


class _Members(NamedTuple):
    names: frozenset[str]
    patterns: tuple[re.Pattern[str], ...]
    selectors: tuple[Selector, ...]

    def among(self, labelled: dict[str, dict[str, str]]) -> set[str]:
        found = {name for name in self.names if name in labelled}
        for name, labels in labelled.items() if self.patterns or self.selectors else ():
            if any(each.search(name) for each in self.patterns) or any(
                matches(each, labels) for each in self.selectors
            ):
                found.add(name)
        return found


class _HyperNode(NamedTuple):
    tier: int
    tier_name: str | None
    nodes: _Members
    children: _Members


def tier_label(tier: int) -> str:
    return f"topology.volcano.sh/tier-{tier}"


class HyperNodes:
    """The network's hierarchy, if the cluster describes it this way."""

    def __init__(self) -> None:
        self.tiers: list[int] = []
        self.tier_names: dict[str, int] = {}
        self._known: dict[str, _HyperNode] = {}

    def put(self, obj: Json, *, present: bool) -> bool:
        """Store or drop one. Returns whether that changed anything."""
        name, new = obj["metadata"]["name"], _read(obj["spec"]) if present else None
        old = self._known.pop(name, None)
        if new:
            self._known[name] = new
        self.tiers = sorted({each.tier for each in self._known.values()})
        self.tier_names = {e.tier_name: e.tier for e in self._known.values() if e.tier_name}
        return old != new

    def label_of(self, tier: int) -> str:
        """That of the widest tier that is no higher."""
        return tier_label(max((each for each in self.tiers if each <= tier), default=tier))

    def labels(self, nodes: Collection[Node]) -> dict[str, dict[str, str]]:
        """By node. One that is in nothing of some tier keeps its HyperNode of the tier below."""
        labelled = {node.name: node.labels for node in nodes}
        found: dict[str, dict[str, str]] = {name: {} for name in labelled}
        inside: dict[str, set[str]] = {}
        widest: dict[str, str] = {}
        for tier in self.tiers:
            lower: dict[str, dict[str, str]] = {name: {} for name in inside}
            for name, each in sorted(self._known.items(), reverse=True):
                if each.tier == tier:
                    below = (inside[child] for child in each.children.among(lower))
                    inside[name] = each.nodes.among(labelled).union(*below)
                    widest |= dict.fromkeys(inside[name], name)
            for node, name in widest.items():
                found[node][tier_label(tier)] = name
        return found


def _read(spec: Json) -> _HyperNode:
    def members(kind: str) -> _Members:
        chosen = [m.get("selector") or {} for m in spec.get("members") or () if m["type"] == kind]
        try:
            patterns = [re.compile(s["regexMatch"]["pattern"]) for s in chosen if "regexMatch" in s]
        except re.error as error:
            raise ValueError(f"regexMatch.pattern: {error}") from error
        labels = [s["labelMatch"] for s in chosen if "labelMatch" in s and kind == "Node"]
        names = frozenset(s["exactMatch"]["name"] for s in chosen if "exactMatch" in s)
        return _Members(names, tuple(patterns), tuple(map(read_selector, labels)))

    return _HyperNode(
        int(spec["tier"]), spec.get("tierName"), members("Node"), members("HyperNode")
    )
