"""The nodes and what is charged to them: placement's front door."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Protocol

import numpy as np

from muster.models.reports import NodeReport
from muster.values.base import Json
from scheduler.core.model.gpus import INVENTORY, read_inventory
from scheduler.core.model.node import Node, read_node
from scheduler.core.model.plan import Place
from scheduler.core.model.pod_affinity import NAMESPACE, NAMESPACE_NAME
from scheduler.core.model.pod_shape import PodShape, member_labels, read_foreign
from scheduler.core.model.resources import GPU, GPU_MEMORY, Amounts, format_amounts, plus
from scheduler.core.placement.config import PlacementConfig
from scheduler.core.placement.filters.inter_pod import capacity, open_nodes
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.filters.topology import domains_of, label_of
from scheduler.core.placement.nodes.affinity_index import AffinityIndex, TaskLabels
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.load import PlacedPodSet, load_of
from scheduler.core.placement.nodes.pods_by_node import PodsByNode
from scheduler.core.placement.nodes.table import Ints
from scheduler.core.placement.nodes.volumes import Storage
from scheduler.core.placement.request import (
    NodeSet,
    PartitionGap,
    Placement,
    PlacementRequest,
    TaskRequest,
)
from scheduler.core.placement.search import verify
from scheduler.core.placement.search.gang import GangPlacer, is_plain


class Placeable(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> PodShape: ...
    @property
    def replicas(self) -> int: ...
    @property
    def labels(self) -> Iterable[tuple[str, str]]: ...


@dataclass(slots=True)
class Changes:
    """What has happened, since the last pass, that could let a blocked request fit."""

    everything: bool = False
    """A node came, went or changed."""
    foreign: bool = False
    """Another scheduler's pod came or went, so `Cluster.base` is different."""
    company: bool = False
    """Any pod came or went."""
    storage: bool = False
    freed: list[PlacedPodSet] = field(default_factory=list)
    rows: Ints | None = None

    def reopen(self, request: PlacementRequest) -> bool:
        """Whether the request may fit now even though no room has come free for it."""
        return (self.company and request.seeks_company) or (
            self.storage and any(ask.shape.volumes for ask in request.asks)
        )


class Cluster:
    def __init__(self, config: PlacementConfig) -> None:
        site = self._site = NodeInventory(config)
        self.now = NodeCapacity(PodsByNode(site.namespaces))
        """With everything charged. Whoever releases from it also calls `note_freed`."""
        self.base = NodeCapacity(PodsByNode(site.namespaces), hopeful=True)
        """With only other schedulers' pods: the most that Muster's jobs could have."""
        self.empty = site.empty
        self.mix = site.mix
        self.allocatable: Amounts = {}
        """The sum over ready, uncordoned nodes."""
        self._table = site.table
        self._tenants = AffinityIndex(site.namespaces)
        self._plugin_labels = {key for each in config.filters for key in each.labels}
        self._plugin_labels |= {key for each in config.scores for key in each.labels}
        self._foreign: dict[str, PlacedPodSet] = {}
        self._departed: set[int] = set()
        self._changes = Changes()

    def apply(self, obj: Json) -> None:
        """Take in a Node, or another kind that only placement reads. Others are ignored."""
        if obj["kind"] != "Node":
            self._put_other(obj, present=True)
            return
        node = read_node(obj)
        try:
            if (listed := (obj["metadata"].get("annotations") or {}).get(INVENTORY)) is not None:
                # A node with a bad list is reported, but must not go stale: it has no GPUs.
                node = node.with_gpus(())
                node = node.with_gpus(read_inventory(listed))
        finally:
            self._put(self._row(node.name), node)

    def delete(self, obj: Json) -> None:
        if obj["kind"] != "Node":
            self._put_other(obj, present=False)
        elif self.has_node(name := obj["metadata"]["name"]):
            self._put(self._table.rows[name], None)
            self._departed.add(self._table.rows[name])

    def set_pod(self, key: str, pod: Json | None) -> PlacedPodSet | None:
        """Charge another scheduler's bound pod, or with None release it. Returns its load."""
        old, new = self._foreign.get(key), None
        if pod is not None:
            shape, labels, gpus = read_foreign(pod)
            places = [Place(pod["spec"]["nodeName"], gpus)]
            if old and (old.shape, old.places, old.labels) == (shape, places, labels):
                return old
            new = load_of(shape, labels, places, self._row)
            self._tenants.count(shape, 1)
        if old:
            del self._foreign[key]
            self._tenants.count(old.shape, -1)
            self.base.release(old)
            self.now.release(old)
            self.note_freed(old)
        if new:
            self._foreign[key] = new
            self.base.charge(new)
            self.now.charge(new)
        if old or new:
            self._changes.foreign = self._changes.company = True
        return new

    def enrol(self, job: str, tasks: Iterable[Placeable], name: str = "") -> None:
        """Take in a job's tasks, before any is asked for or loaded. With none, forget the job.

        `name` goes into its pods' labels. The key of a job that is only tried does not end in it.
        """
        namespace = job.partition("/")[0]
        tenants = {}
        for task in tasks:
            labels = member_labels(namespace, name, task.name, task.labels)
            tenants[task.name] = TaskLabels(job, task.shape, labels)
            if job not in self._tenants.by_job:
                self._site.mix.observe(task.shape, task.replicas)
        self._tenants.put(job, tenants)

    def take_stale(self) -> Collection[str]:
        """The jobs whose asks must be made again, because an affinity has come to select them."""
        stale, self._tenants.stale = self._tenants.stale, set()
        return sorted(stale)

    def ask(
        self, job: str, task: str, minimum: int, slots: Collection[int], has: Mapping[int, Place]
    ) -> TaskRequest:
        """The ask for these slots, in rising order, of a task that has pods in those."""
        tasks = self._tenants.by_job[job]
        shape, labels = tasks[task].shape, tasks[task].labels
        keys = self._plugin_labels
        for other in tasks.values():
            if other.shape.neighbours:
                keys = keys | {NAMESPACE, *other.shape.neighbours.keys()}
        read = tuple(sorted((key, labels[key]) for key in keys if key in labels)) if keys else ()
        beside = tuple(place.node for place in has.values()) if shape.topology else ()
        runs: tuple[PartitionGap, ...] = ()
        if shape.partition:
            size = shape.partition[0]
            nodes = {slot // size: place.node for slot, place in has.items()}
            groups = groupby(slots, lambda slot: slot // size)
            runs = tuple(PartitionGap(len(list(run)), nodes.get(number)) for number, run in groups)
        return TaskRequest(
            shape, minimum, len(slots), read, self._tenants.targeting(labels), beside, runs
        )

    def usable(self, resource: str, room: NodeCapacity | None = None) -> int:
        """How much is free on ready, uncordoned nodes: in this room, or else in `base`."""
        ready = self._table.mask("ready", lambda node: node.ready and not node.cordoned)
        return int(np.maximum((room or self.base).column(resource)[ready], 0).sum())

    def has_node(self, name: str) -> bool:
        return self._table.get(name) is not None

    def is_in(self, name: str, nodes: NodeSet) -> bool:
        node = self._table.get(name)
        return node is not None and nodes.contains(node)

    def load(self, job: str, task: str, places: Sequence[Place]) -> PlacedPodSet:
        """Prepare pods for charging. An unknown node gets a row, which outdates copied rooms."""
        tenant = self._tenants.by_job[job][task]
        return load_of(tenant.shape, tenant.labels, places, self._row)

    def amounts(self, shape: PodShape, places: Sequence[Place]) -> Amounts:
        """What the pods count against limits. GPU memory also counts as that part of its GPU."""
        amounts = plus({}, shape.amounts, len(places))
        if shape.gpus and not shape.gpus.share:
            amounts[GPU] = sum(
                self._part(shape, self._table.get(at.node), at.gpus) for at in places
            )
        return amounts

    def gpu_cost(self, shape: PodShape) -> int:
        """The most that one pod could count, in thousandths of a GPU, wherever it goes."""
        if not shape.gpus or shape.gpus.share:
            return shape.amounts.get(GPU, 0)

        def most(node: Node) -> int:
            suitable = [at for at, gpu in enumerate(node.gpus) if need.suits(gpu)]
            return self._part(shape, node, suitable) if suitable else 0

        need = shape.gpus
        return max(1, int(self._table.numbers(("cost", need), most).max(initial=0)))

    def _part(self, shape: PodShape, node: Node | None, gpus: Sequence[int]) -> int:
        memory = shape.amounts[GPU_MEMORY]
        sizes = [node.gpus[at].memory for at in gpus if at < len(node.gpus)] if node else []
        return max(1, 1000 * memory // max(memory, min(sizes, default=0)))

    def note_arrival(self) -> None:
        """Have requests that other pods could help tried again."""
        self._changes.company = True

    def note_freed(self, load: PlacedPodSet) -> None:
        """Have requests that could use these nodes tried again."""
        self._changes.company = True
        if len(self._changes.freed) > 1024:  # Also bounds the list where nobody takes it.
            self._changes.everything = True
        else:
            self._changes.freed.append(load)

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        if changes.freed:
            changes.rows = np.hstack([load.rows for load in changes.freed])
        return changes

    def may_help(self, changes: Changes, request: PlacementRequest) -> bool:
        """False only if the request, which did not fit before, certainly still does not."""
        if changes.everything or request.sociable:
            return True
        return changes.rows is not None and any(
            self._site.allowed(request, ask)[changes.rows].any() for ask in request.asks
        )

    def place(
        self,
        request: PlacementRequest,
        rooms: Sequence[NodeCapacity],
        *,
        surplus: bool = True,
        sparing: NodeCapacity | None = None,
    ) -> Placement | None:
        """Find places that are free in all the rooms, scored in the first. Charges nothing.

        Without `surplus` it places the minimum only. With `sparing` it leaves as much as it can
        of what is free in that room.
        """
        return GangPlacer(self._site, request, rooms, surplus=surplus, sparing=sparing).place()

    def fits(self, request: PlacementRequest, room: NodeCapacity) -> bool:
        ask, wanted = request.asks[0], request.minimum
        if len(request.asks) > 1 or request.rules.topology or not is_plain(ask):
            return self.place(request, [room], surplus=False) is not None
        mask = open_nodes(self._site, request, ask, [room])
        return int(self._site.capacity(ask.shape, mask, [room], wanted).sum()) >= wanted

    def gains(
        self, request: PlacementRequest, before: NodeCapacity, after: NodeCapacity
    ) -> dict[str, int]:
        """The nodes that take more of the request's pods after than before, and how many more."""
        site, gain = self._site, np.zeros(self._table.size, np.int64)
        for ask in request.asks:
            for room, sign in ((after, 1), (before, -1)):
                mask = open_nodes(site, request, ask, [room])
                gain += sign * capacity(site, ask, mask, [room], min(ask.maximum, request.minimum))
        return {self._table.names[row]: int(gain[row]) for row in (gain > 0).nonzero()[0].tolist()}

    def shortfalls(
        self, request: PlacementRequest, room: NodeCapacity
    ) -> list[tuple[list[str], int]]:
        """If the pods must share a domain: each one's nodes, and how many pods it is short of."""
        site, asks = self._site, request.asks
        within = request.rules.topology or (asks[0].shape.topology if len(asks) == 1 else None)
        if within is None or (label := label_of(site, within.required)) is None:
            return []
        domains, lacking = domains_of(site, label), np.array([request.minimum], np.float64)
        for ask in asks:
            counts = capacity(
                site, ask, open_nodes(site, request, ask, [room]), [room], ask.maximum
            )
            lacking = lacking - np.minimum(np.bincount(domains, counts), ask.maximum)
        nodes = defaultdict(list)
        for row, node in site.by_name():
            nodes[int(domains[row])].append(node.name)
        return [(names, max(1, int(lacking[code]))) for code, names in nodes.items() if code]

    def reach(self, request: PlacementRequest) -> int:
        """A bit for each node that could take one of its pods. Valid until `base` changes."""
        usable = np.zeros(self._table.size, np.bool_)
        for ask in request.asks:
            mask = self._site.allowed(request, ask)
            usable |= self._site.capacity(ask.shape, mask, [self.base], 1) > 0
        return int.from_bytes(np.packbits(usable).tobytes())

    def objection(
        self, request: PlacementRequest, placement: Placement, room: NodeCapacity
    ) -> str | None:
        """Why these places, not yet charged to the room, do not suit the request's asks."""
        with room.trial():
            fault = next(verify.faults(self._site, request, placement, room), None)
        return f"Node {' '.join(fault)}" if fault else None

    def survey(
        self, request: PlacementRequest, ask: TaskRequest, room: NodeCapacity
    ) -> tuple[int, dict[str, list[str]]]:
        """How many of the ask's pods fit, and the nodes that take none, by cause."""
        return verify.survey(self._site, request, ask, room)

    def reports(self) -> list[NodeReport]:
        return [
            NodeReport(
                name=node.name,
                ready=node.ready,
                cordoned=node.cordoned,
                labels=node.labels,
                taints=[str(taint) for taint in node.taints],
                allocatable=format_amounts(node.allocatable),
                allocated=format_amounts(
                    {n: has - int(self.now.free[n][row]) for n, has in node.allocatable.items()}
                ),
            )
            for row, node in self._site.by_name()
        ]

    def _put_other(self, obj: Json, *, present: bool) -> None:
        if obj["kind"] in Storage.KINDS:
            self._changes.storage |= self._site.storage.put(obj, present=present)
        elif obj["kind"] == "Namespace":
            namespaces, name = self._site.namespaces, obj["metadata"]["name"]
            labels = dict(obj["metadata"].get("labels") or {}) if present else {}
            labels.pop(NAMESPACE_NAME, None)
            if namespaces.pop(name, {}) != labels:
                self._tenants.namespaces_changed()
                self._changes.everything = True
                for room in (self.now, self.base):
                    room.residents.forget()
            if labels:
                namespaces[name] = labels

    def _row(self, name: str) -> int:
        table = self._table
        if (row := table.rows.get(name)) is not None:
            return row
        if not table.vacant:
            table.grow()
            self._site.devices.resize()
            for room in (self.now, self.base, self.empty):
                room.resize(table.size)
        return table.occupy(name)

    def _put(self, row: int, node: Node | None) -> None:
        old = self._table.nodes[row]
        if node == old:
            return
        change = dict(node.allocatable) if node else {}
        for name, amount in (old.allocatable if old else {}).items():
            change[name] = change.get(name, 0) - amount
        for room in (self.now, self.base, self.empty):
            room.adjust(row, change)
        for each, sign in ((old, -1), (node, 1)):
            if each and each.ready and not each.cordoned:
                self.allocatable = plus(self.allocatable, each.allocatable, sign)
        self._table.put(row, node)
        if (node and node.gpus) or (old and old.gpus):
            self._site.devices.put(row, node.gpus if node else ())
        self._changes.everything = True
        self._departed.discard(row)
        for unused in [r for r in self._departed if not self.now.column("pods")[r]]:
            self._departed.remove(unused)
            self._table.vacate(unused)
