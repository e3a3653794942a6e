"""Checks places that were chosen earlier, and says why nodes take no more."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from scheduler.core.model.node import LARGEST
from scheduler.core.model.plan import Place
from scheduler.core.model.pod_shape import TopologyConstraint
from scheduler.core.model.resources import format_amount
from scheduler.core.placement.filters import inter_pod
from scheduler.core.placement.filters.inter_pod import (
    InterPodFilter,
    capacity,
    open_nodes,
    shared_nodes,
)
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.filters.topology import label_of, required_nodes
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.load import PlacedPodSet
from scheduler.core.placement.nodes.table import Mask
from scheduler.core.placement.request import Placement, PlacementRequest, TaskRequest
from scheduler.core.placement.search.gang import GangPlacer, is_plain

Fault = tuple[str, str]
"""A node's name, and the words that follow it."""


def faults(
    site: NodeInventory, request: PlacementRequest, placement: Placement, room: NodeCapacity
) -> Iterator[Fault]:
    """What is wrong with these places, not yet charged. It must be run inside a trial."""
    filled = [(ask, at) for ask, at in zip(request.asks, placement, strict=True) if at]
    for ask, places in filled:
        for name in _nodes(places):
            node = site.table.get(name)
            if cause := site.objection(request, ask, node) if node else "is gone":
                yield name, cause
    everywhere = [place for _, places in filled for place in places]
    if filled and (shared := shared_nodes(request, room)):
        yield from _on(site, everywhere, *shared)
    beside = [place.node for load in request.placed for place in load.places]
    yield from _apart(site, request.rules.topology, beside, everywhere)
    founders = [ask.sociable and InterPodFilter(site, ask).founds(room) for ask, _ in filled]
    loads = [site.load(ask, places) for ask, places in filled]
    for load in loads:
        room.charge(load)
    for index, (ask, places) in enumerate(filled):
        yield from _short(site, ask, places, room)
        yield from _apart(site, ask.shape.topology, ask.beside, places)
        start = 0
        for size, node_name in ask.runs if ask.shape.partition else ():
            within = ask.shape.partition and ask.shape.partition[1]
            yield from _apart(
                site, within, [node_name] if node_name else [], places[start : start + size]
            )
            start += size
        if ask.sociable:
            others = [load for load in loads if load is not loads[index]]
            for cause, barred in _in_company(site, ask, room, founders[index], others):
                yield from _on(site, places, cause, barred)


def survey(
    site: NodeInventory, request: PlacementRequest, ask: TaskRequest, room: NodeCapacity
) -> tuple[int, dict[str, list[str]]]:
    """How many of the ask's pods fit, and the nodes that take none, by cause."""
    causes: dict[str, list[str]] = defaultdict(list)
    if not site.table.size:
        return 0, causes
    mask = open_nodes(site, request, ask, [room])
    counts = capacity(site, ask, mask, [room], request.maximum)
    fitting, bars = int(counts.sum()), list(filter(None, [shared_nodes(request, room)]))
    if not is_plain(ask) or request.rules.topology:
        alone = replace(request, asks=(ask._replace(minimum=0),), minimum=1, avoid=frozenset())
        places = (GangPlacer(site, alone, [room], surplus=True).place() or [[]])[0]
        fitting = len(places)
        # If too few fit, say what keeps the rest off each node once those have their places.
        short = fitting < (request.minimum if len(request.asks) == 1 else ask.minimum)
        used = _nodes(places) if short else []
        with room.trial():
            if used:
                room.charge(site.load(ask, places))
            bars += InterPodFilter(site, ask).bars(room)
        partition = ask.shape.partition
        bars += _outside(site, request.rules.topology, used)
        bars += _outside(site, ask.shape.topology, used)
        bars += _outside(site, partition[1] if partition else None, ())
        if short and partition:
            cause = f"is in no domain with room for a partition of {partition[0]}"
            bars.append((cause, np.ones(room.size, np.bool_)))
        counts = np.zeros_like(counts)
        counts[[site.table.rows[name] for name in _nodes(places)]] = 1
    rows = site.table.name_order.argsort()
    rows = rows[(site.table.mask("any", lambda _: True) & (counts == 0))[rows]]
    names = np.array(site.table.names, object)
    for cause, barred in chain(site.objections(request, ask), _lacks(site, ask, room), bars):
        if len(found := rows[barred[rows]]):
            causes[cause] += names[found].tolist()
            rows = rows[~barred[rows]]
    return fitting, causes


def _lacks(site: NodeInventory, ask: TaskRequest, room: NodeCapacity) -> Iterator[tuple[str, Mask]]:
    for name, amount in ask.shape.requests:
        yield f"has insufficient {name}", room.column(name) < min(amount, 2 * LARGEST)
    if need := ask.shape.gpus:
        cause = "has too few free GPUs" if need.count > 1 else "has no GPU with enough left"
        if need.linked:
            cause = f"has no {need.count} free GPUs in one NVLink group"
        yield cause, site.devices.capacity(need, [room], 1) == 0


def _nodes(places: Sequence[Place]) -> list[str]:
    return list(dict.fromkeys(place.node for place in places))


def _on(site: NodeInventory, places: Sequence[Place], cause: str, barred: Mask) -> Iterator[Fault]:
    return ((name, cause) for name in _nodes(places) if barred[site.table.rows[name]])


def _outside(
    site: NodeInventory, within: TopologyConstraint | None, beside: Sequence[str]
) -> list[tuple[str, Mask]]:
    labelled, near = required_nodes(site, within, ()), required_nodes(site, within, beside)
    if within is None or labelled is None or near is None:
        return []
    label = label_of(site, within.required)
    return [(f"has no label {label}", ~labelled), (f"is in another domain of {label}", ~near)]


def _apart(
    site: NodeInventory,
    within: TopologyConstraint | None,
    beside: Sequence[str],
    places: Sequence[Place],
) -> Iterator[Fault]:
    if within is not None:
        for anchors in (beside, _nodes(places)):
            for cause, barred in _outside(site, within, anchors):
                yield from _on(site, places, cause, barred)


def _short(
    site: NodeInventory, ask: TaskRequest, places: Sequence[Place], room: NodeCapacity
) -> Iterator[Fault]:
    for resource, _ in ask.shape.requests:
        for name in _nodes(places):
            if (free := int(room.column(resource)[site.table.rows[name]])) < 0:
                yield name, f"is short of {format_amount(resource, -free)} {resource}"
    if need := ask.shape.gpus:
        for name, gpus in dict.fromkeys(places):
            node = site.table.get(name)
            if node and (cause := site.devices.objection(need, node, gpus, room)):
                yield name, cause


def _in_company(
    site: NodeInventory,
    ask: TaskRequest,
    room: NodeCapacity,
    founder: bool,
    others: Sequence[PlacedPodSet],
) -> Iterator[tuple[str, Mask]]:
    """With the whole gang in the room: what would be wrong in whichever order its pods came."""
    own = InterPodFilter(site, ask)
    yield from own.conflicts(room, present=True)
    affinity = own.rules.affinity
    for stance in affinity:
        itself = not founder and own.is_in(*(each.term for each in affinity))
        yield inter_pod.AFFINITY, own.friends(room, stance.key) <= itself
    for spread in own.rules.spread:
        if spread.required:
            _, least = own.spread(room, spread)
            with room.trial():
                for load in others:
                    room.release(load)
                counts, _ = own.spread(room, spread)
            unlabelled = site.table.domains(spread.key) == 0
            yield inter_pod.SKEWED, (counts - least > spread.max_skew) | unlabelled
