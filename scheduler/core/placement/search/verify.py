"""Checks places that were chosen earlier, and says why nodes take no more."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from scheduler.core.model.node import LARGEST
from scheduler.core.model.objection import Objection, has, insufficient, is_
from scheduler.core.model.plan import Place
from scheduler.core.model.pod_shape import TopologyConstraint
from scheduler.core.model.resources import format_amount
from scheduler.core.placement.filters import inter_pod
from scheduler.core.placement.filters.inter_pod import (
    InterPodFilter,
    count_fitting,
    open_nodes,
    shared_nodes,
)
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.filters.topology import label_of, required_nodes
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.pod_set import PlacedPodSet
from scheduler.core.placement.nodes.table import Mask
from scheduler.core.placement.request import Placement, PlacementRequest, TaskRequest
from scheduler.core.placement.scores.interface import Scoring
from scheduler.core.placement.search.gang import GangPlacer

_VOLUME_LIMIT = is_("at its limit of attached volumes")

Fault = tuple[str, Objection]
"""A node's name, and what is wrong with it."""


def faults(
    inventory: NodeInventory,
    request: PlacementRequest,
    placement: Placement,
    capacity: NodeCapacity,
) -> Iterator[Fault]:
    """What is wrong with these places, not yet charged. It must be run inside a trial."""
    filled = [(task, at) for task, at in zip(request.tasks, placement, strict=True) if at]
    for task, places in filled:
        for name in _nodes(places):
            node = inventory.table.get(name)
            if cause := inventory.objection(request, task, node) if node else is_("gone"):
                yield name, cause
    everywhere = [place for _, places in filled for place in places]
    if filled and (shared := shared_nodes(request, capacity)):
        yield from _on(inventory, everywhere, *shared)
    beside = [place.node for pod_set in request.placed for place in pod_set.places]
    yield from _apart(inventory, request.rules.topology, beside, everywhere)
    firsts = [
        task.depends_on_other_pods and InterPodFilter(inventory, task).is_first_of_group(capacity)
        for task, _ in filled
    ]
    pod_sets = [inventory.pod_set(task, places) for task, places in filled]
    for pod_set in pod_sets:
        for name, pods in (
            Counter(at.node for at in pod_set.places).items() if pod_set.shape.volumes else ()
        ):
            mounted = capacity.mounted.get(name, {})
            if inventory.storage.attachable(pod_set.shape.volumes, name, mounted) < pods:
                yield name, _VOLUME_LIMIT
        capacity.charge(pod_set)
    for index, (task, places) in enumerate(filled):
        yield from _short(inventory, task, places, capacity)
        yield from _apart(inventory, task.shape.topology, task.beside, places)
        start = 0
        for size, node_name in task.gaps if task.shape.partition else ():
            constraint = task.shape.partition and task.shape.partition[1]
            yield from _apart(
                inventory,
                constraint,
                [node_name] if node_name else [],
                places[start : start + size],
            )
            start += size
        if task.depends_on_other_pods:
            others = [pod_set for pod_set in pod_sets if pod_set is not pod_sets[index]]
            for cause, blocked in _inter_pod_faults(
                inventory, task, capacity, firsts[index], others
            ):
                yield from _on(inventory, places, cause, blocked)


def survey(
    inventory: NodeInventory,
    scoring: Scoring,
    request: PlacementRequest,
    task: TaskRequest,
    capacity: NodeCapacity,
) -> tuple[int, dict[Objection, list[str]]]:
    """How many of the task's pods fit, and the nodes that take none, by cause."""
    causes: dict[Objection, list[str]] = defaultdict(list)
    if not inventory.table.size:
        return 0, causes
    mask = open_nodes(inventory, request, task, [capacity])
    counts = count_fitting(inventory, task, mask, [capacity], request.maximum)
    fitting, blocks = int(counts.sum()), list(filter(None, [shared_nodes(request, capacity)]))
    if not task.is_plain or request.rules.topology:
        alone = replace(request, tasks=(task._replace(minimum=0),), minimum=1, avoid=frozenset())
        places = (GangPlacer(inventory, scoring, alone, [capacity], surplus=True).place() or [[]])[
            0
        ]
        fitting = len(places)
        # If too few fit, say what keeps the rest off each node once those have their places.
        short = fitting < (request.minimum if len(request.tasks) == 1 else task.minimum)
        used = _nodes(places) if short else []
        with capacity.trial():
            if used:
                capacity.charge(inventory.pod_set(task, places))
            blocks += InterPodFilter(inventory, task).blocks(capacity)
        partition = task.shape.partition
        blocks += _outside(inventory, request.rules.topology, used)
        blocks += _outside(inventory, task.shape.topology, used)
        blocks += _outside(inventory, partition[1] if partition else None, ())
        if short and partition:
            cause = is_(f"in no domain with room for a partition of {partition[0]}")
            blocks.append((cause, np.ones(capacity.size, np.bool_)))
        counts = np.zeros_like(counts)
        counts[[inventory.table.rows[name] for name in _nodes(places)]] = 1
    rows = inventory.table.name_order.argsort()
    rows = rows[(inventory.table.mask("any", lambda _: True) & (counts == 0))[rows]]
    names = np.array(inventory.table.names, object)
    for cause, blocked in chain(
        inventory.objections(request, task), _lacks(inventory, task, capacity), blocks
    ):
        if len(found := rows[blocked[rows]]):
            causes[cause] += names[found].tolist()
            rows = rows[~blocked[rows]]
    return fitting, causes


def _lacks(
    inventory: NodeInventory, task: TaskRequest, capacity: NodeCapacity
) -> Iterator[tuple[Objection, Mask]]:
    if task.shape.devices:
        yield from inventory.claims.mismatches(task.shape.devices)
    for name, amount in task.shape.requests:
        yield insufficient(name), capacity.column(name) < min(amount, 2 * LARGEST)
    if task.shape.devices:
        yield from inventory.claims.shortages(task.shape.devices, capacity)
    if task.shape.volumes:
        counts = np.ones(capacity.size, np.int64)
        inventory.limit_to_attachable(task.shape, [capacity], counts)
        yield _VOLUME_LIMIT, counts == 0
    if need := task.shape.gpus:
        cause = has("too few free GPUs") if need.count > 1 else has("no GPU with enough left")
        if need.linked:
            cause = has(f"no {need.count} free GPUs in one NVLink group")
        yield cause, inventory.devices.count_fitting(need, [capacity], 1) == 0


def _nodes(places: Sequence[Place]) -> list[str]:
    return list(dict.fromkeys(place.node for place in places))


def _on(
    inventory: NodeInventory, places: Sequence[Place], cause: Objection, blocked: Mask
) -> Iterator[Fault]:
    return ((name, cause) for name in _nodes(places) if blocked[inventory.table.rows[name]])


def _outside(
    inventory: NodeInventory, constraint: TopologyConstraint | None, beside: Sequence[str]
) -> list[tuple[Objection, Mask]]:
    labelled, near = (
        required_nodes(inventory, constraint, ()),
        required_nodes(inventory, constraint, beside),
    )
    if constraint is None or labelled is None or near is None:
        return []
    label = label_of(inventory, constraint.required)
    return [(has(f"no label {label}"), ~labelled), (is_(f"in another domain of {label}"), ~near)]


def _apart(
    inventory: NodeInventory,
    constraint: TopologyConstraint | None,
    beside: Sequence[str],
    places: Sequence[Place],
) -> Iterator[Fault]:
    if constraint is not None:
        for anchors in (beside, _nodes(places)):
            for cause, blocked in _outside(inventory, constraint, anchors):
                yield from _on(inventory, places, cause, blocked)


def _short(
    inventory: NodeInventory, task: TaskRequest, places: Sequence[Place], capacity: NodeCapacity
) -> Iterator[Fault]:
    for resource, _ in task.shape.requests:
        for name in _nodes(places):
            if (free := int(capacity.column(resource)[inventory.table.rows[name]])) < 0:
                yield name, is_(f"short of {format_amount(resource, -free)} {resource}")
    if claims := task.shape.devices:
        for place in dict.fromkeys(places):
            node = inventory.table.get(place.node)
            if node and (cause := inventory.claims.objection(claims, node, place, capacity)):
                yield place.node, cause
    if need := task.shape.gpus:
        for name, gpus, _ in dict.fromkeys(places):
            node = inventory.table.get(name)
            if node and (cause := inventory.devices.objection(need, node, gpus, capacity)):
                yield name, cause


def _inter_pod_faults(
    inventory: NodeInventory,
    task: TaskRequest,
    capacity: NodeCapacity,
    is_first: bool,
    others: Sequence[PlacedPodSet],
) -> Iterator[tuple[Objection, Mask]]:
    """With the whole gang charged: the inter-pod rules broken in whichever order it binds."""
    own = InterPodFilter(inventory, task)
    yield from own.conflicts(capacity, present=True)
    affinity = own.rules.affinity
    for rule in affinity:
        itself = not is_first and own.is_in(*(each.term for each in affinity))
        yield inter_pod.AFFINITY, own.affinity_matches(capacity, rule.key) <= itself
    for spread in own.rules.spread:
        if spread.required:
            _, least = own.spread(capacity, spread)
            with capacity.trial():
                for pod_set in others:
                    capacity.release(pod_set)
                counts, _ = own.spread(capacity, spread)
            unlabelled = inventory.table.domains(spread.key) == 0
            yield inter_pod.SKEWED, (counts - least > spread.max_skew) | unlabelled
