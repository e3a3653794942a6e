"""Placement's entry point: the nodes, and the pods that are charged to them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Protocol

import numpy as np

from muster.models.reports import NodeReport
from muster.values.base import Json
from scheduler.core.model.claims import resource_of
from scheduler.core.model.gang import Gang
from scheduler.core.model.node import Node
from scheduler.core.model.plan import Place
from scheduler.core.model.pod_affinity import NAMESPACE, NAMESPACE_NAME, Labels, Term
from scheduler.core.model.pod_shape import PodShape, member_labels, read_foreign
from scheduler.core.model.resources import (
    Amounts,
    format_amounts,
    plus,
)
from scheduler.core.model.shared_pod import read_once
from scheduler.core.placement.changes import Changes
from scheduler.core.placement.config import PlacementConfig
from scheduler.core.placement.costs import PodCosts
from scheduler.core.placement.dra.catalog import DeviceCatalog
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.node_completion import NodeCompleter
from scheduler.core.placement.nodes.affinity_index import AffinityIndex, TaskLabels
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.pod_set import PlacedPodSet, pod_set_of
from scheduler.core.placement.nodes.pods_by_node import PodsByNode
from scheduler.core.placement.nodes.volumes import Mounts, Storage
from scheduler.core.placement.placer import Placer
from scheduler.core.placement.regions import Regions
from scheduler.core.placement.request import (
    NodeSet,
    PartitionGap,
    TaskRequest,
)
from scheduler.core.placement.scores.interface import Scoring
from scheduler.core.placement.scores.workload_mix import WorkloadMix


class Placeable(Protocol):
    """What placement needs to know of a job's task."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> PodShape: ...
    @property
    def replicas(self) -> int: ...
    @property
    def labels(self) -> Iterable[tuple[str, str]]: ...


class Cluster:
    """The nodes and their free capacity. Its `placer` answers whether and where pods fit."""

    def __init__(self, config: PlacementConfig) -> None:
        self._foreign: dict[str, PlacedPodSet] = {}
        inventory = self._inventory = NodeInventory(
            config.filters, config.levels, self._foreign, gates_lift=config.gates_lift
        )
        self.now = NodeCapacity(PodsByNode(inventory.namespaces))
        """With everything charged. Whoever releases from it also calls `note_freed`."""
        self.base = NodeCapacity(PodsByNode(inventory.namespaces), best_case=True)
        """With only other schedulers' pods: the most that Muster's jobs could have."""
        self.empty = inventory.empty
        self.regions = Regions(inventory, self.base)
        self.mix = WorkloadMix(inventory)
        self.placer = Placer(inventory, Scoring(config.scores, self.mix), self.base)
        self.costs = PodCosts(inventory, self.regions)
        self.allocatable: Amounts = {}
        """The sum over ready, uncordoned nodes."""
        self._table = inventory.table
        self._affinities = AffinityIndex(inventory.namespaces)
        self._plugin_labels = {key for each in config.filters for key in each.labels}
        self._plugin_labels |= {key for each in config.scores for key in each.labels}
        self._catalog = inventory.claims.catalog
        self._catalog_version = 0
        self._nodes = NodeCompleter(self._catalog, inventory.hypernodes, self._put_node)
        self._departed: set[int] = set()
        self._changes = Changes()

    def apply(self, obj: Json) -> None:
        """Take in a Node, or another kind that only placement reads. Others are ignored."""
        if obj["kind"] == "Node":
            self._nodes.put_node(obj)
        else:
            self._put_other(obj, present=True)

    def delete(self, obj: Json) -> None:
        if obj["kind"] != "Node":
            self._put_other(obj, present=False)
        elif self.has_node(name := obj["metadata"]["name"]):
            self._nodes.remove_node(name)
            self._put(self._table.rows[name], None)
            self._departed.add(self._table.rows[name])

    def refresh(self) -> None:
        """Give the nodes the tiers of any HyperNodes that have changed."""
        self._nodes.refresh()

    def resolve(self, gang: Gang) -> Gang:
        """The gang with what its resource claims ask for. Valid until `claims_version` changes."""
        return self._catalog.resolve(gang)

    @property
    def claims_version(self) -> int:
        return self._catalog.meaning

    def set_pod(self, key: str, pod: Json | None) -> PlacedPodSet | None:
        """Charge another scheduler's bound pod, or with None release it. Returns the charge."""
        old, new = self._foreign.get(key), None
        if pod is not None:
            shape, labels, places = read_once(pod, "placed", _read_placed)
            if old and (old.shape, old.places, old.labels) == (shape, places, labels):
                return old
            new = pod_set_of(shape, labels, places, self._row)
            self._affinities.count(shape, 1)
        if old:
            del self._foreign[key]
            self._affinities.count(old.shape, -1)
            self.base.release(old)
            self.now.release(old)
            self.note_freed(old)
        if new:
            self._foreign[key] = new
            self.base.charge(new)
            self.now.charge(new)
        if old or new:
            self._changes.foreign = self._changes.pods = True
            self._catalog.note_pod(key)
        return new

    def set_tasks(self, job: str, tasks: Iterable[Placeable], name: str = "") -> None:
        """Register a job's tasks, before any is requested or charged. With none, forget the job.

        `name` goes into its pods' labels. It is not taken from `job`, which a dry run alters.
        """
        namespace = job.partition("/")[0]
        entries = {}
        for task in tasks:
            labels = member_labels(namespace, name, task.name, task.labels)
            entries[task.name] = TaskLabels(job, task.shape, labels)
            if job not in self._affinities.by_job:
                self.mix.observe(task.shape, task.replicas)
        self._affinities.put(job, entries)

    def take_stale(self) -> Collection[str]:
        """The jobs whose requests must be built again, because a new affinity selects them."""
        stale, self._affinities.stale = self._affinities.stale, set()
        return sorted(stale)

    def task_request(
        self,
        job: str,
        task: str,
        minimum: int,
        slots: Collection[int],
        has: Mapping[int, Place],
    ) -> TaskRequest:
        """The request for `slots`, in rising order, of a task whose present pods are `has`."""
        entries = self._affinities.by_job[job]
        shape, labels = entries[task].shape, entries[task].labels
        keys = self._plugin_labels
        for other in entries.values():
            if other.shape.inter_pod:
                keys = keys | {NAMESPACE, *other.shape.inter_pod.keys()}
        read = tuple(sorted((key, labels[key]) for key in keys if key in labels)) if keys else ()
        matters = shape.topology or (shape.partition and shape.partition[1].apart)
        beside = tuple(place.node for place in has.values()) if matters else ()
        gaps: tuple[PartitionGap, ...] = ()
        if shape.partition:
            size = shape.partition[0]
            nodes = {slot // size: place.node for slot, place in has.items()}
            groups = groupby(slots, lambda slot: slot // size)
            gaps = tuple(PartitionGap(len(list(run)), nodes.get(number)) for number, run in groups)
        return TaskRequest(
            shape, minimum, len(slots), read, self._affinities.targeting(labels), beside, gaps
        )

    def has_node(self, name: str) -> bool:
        return self._table.get(name) is not None

    def label(self, name: str, key: str) -> str | None:
        node = self._table.get(name)
        return node.labels.get(key) if node else None

    def mounts(self, shape: PodShape) -> Mounts:
        return self._inventory.storage.mounts(shape.volumes)

    def tasks_matching(self, job: str, term: Term) -> set[str]:
        """The job's tasks whose pods the term selects."""
        entries, namespaces = self._affinities.by_job[job], self._inventory.namespaces
        return {name for name, each in entries.items() if term.matches(each.labels, namespaces)}

    def is_in(self, name: str, nodes: NodeSet) -> bool:
        node = self._table.get(name)
        return node is not None and nodes.contains(node)

    def pod_set(self, job: str, task: Placeable, places: Sequence[Place]) -> PlacedPodSet:
        """Prepare pods for charging. An unknown node gets a row, which voids copied capacities."""
        labels = self._affinities.by_job[job][task.name].labels
        return pod_set_of(task.shape, labels, places, self._row)

    def note_arrival(self) -> None:
        """Note a new pod, so that requests that need to be near other pods are tried again."""
        self._changes.pods = True

    def note_freed(self, pod_set: PlacedPodSet) -> None:
        """Note released pods, so that requests that could use their nodes are tried again."""
        self._changes.pods = True
        if len(self._changes.freed) > 1024:  # Also bounds the list where nobody takes it.
            self._changes.everything = True
        else:
            self._changes.freed.append(pod_set)

    def retry_failed_filters(self, now: float) -> None:
        """Forget what is cached of the nodes on which a filter failed, once a retry is due."""
        for name in self._inventory.failures.take_due(now):
            if node := self._table.get(name):
                self._table.put(self._table.rows[name], node)
                self._changes.everything = True

    @property
    def next_filter_retry(self) -> float:
        return self._inventory.failures.wake_at

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        changes.storage |= self._catalog_version != self._catalog.version
        self._catalog_version = self._catalog.version
        if changes.freed:
            changes.rows = np.hstack([pod_set.rows for pod_set in changes.freed])
        return changes

    def reports(self) -> list[NodeReport]:
        classes = map(resource_of, self._catalog.classes)
        free = self.now.free | {n: self._inventory.claims.free(n, self.now) for n in classes}
        return [
            NodeReport(
                name=node.name,
                ready=node.ready,
                cordoned=node.cordoned,
                labels=node.labels,
                taints=[str(taint) for taint in node.taints],
                allocatable=format_amounts(node.allocatable),
                allocated=format_amounts(
                    {n: has - int(free[n][row]) for n, has in node.allocatable.items()}
                ),
            )
            for row, node in self._inventory.by_name()
        ]

    def _put_other(self, obj: Json, *, present: bool) -> None:
        if obj["kind"] in Storage.KINDS:
            self._changes.storage |= self._inventory.storage.put(obj, present=present)
        elif obj["kind"] in DeviceCatalog.KINDS:
            self._nodes.put_devices(obj, present=present)
        elif obj["kind"] == "HyperNode":
            if self._nodes.put_hypernode(obj, present=present):
                self._changes.everything = True
        elif obj["kind"] == "Namespace":
            namespaces, name = self._inventory.namespaces, obj["metadata"]["name"]
            labels = dict(obj["metadata"].get("labels") or {}) if present else {}
            labels.pop(NAMESPACE_NAME, None)
            if namespaces.pop(name, {}) != labels:
                self._affinities.namespaces_changed()
                self._changes.everything = True
                for capacity in (self.now, self.base):
                    capacity.pods_by_node.forget()
            if labels:
                namespaces[name] = labels

    def _put_node(self, node: Node) -> None:
        self._put(self._row(node.name), node)

    def _row(self, name: str) -> int:
        table = self._table
        if (row := table.rows.get(name)) is not None:
            return row
        if not table.vacant:
            table.grow()
            self._inventory.devices.resize()
            for capacity in (self.now, self.base, self.empty):
                capacity.resize(table.size)
        return table.occupy(name)

    def _put(self, row: int, node: Node | None) -> None:
        old = self._table.nodes[row]
        if node == old:
            return
        change = dict(node.allocatable) if node else {}
        for name, amount in (old.allocatable if old else {}).items():
            change[name] = change.get(name, 0) - amount
        for capacity in (self.now, self.base, self.empty):
            capacity.adjust(row, change)
        for each, sign in ((old, -1), (node, 1)):
            if each and each.ready and not each.cordoned:
                self.allocatable = plus(self.allocatable, each.allocatable, sign)
        self._table.put(row, node)
        if (node and node.gpus) or (old and old.gpus):
            self._inventory.devices.put(row, node.gpus if node else ())
        self._changes.everything = True
        self._departed.discard(row)
        for unused in [r for r in self._departed if not self.now.column("pods")[r]]:
            self._departed.remove(unused)
            self._table.vacate(unused)


def _read_placed(pod: Json) -> tuple[PodShape, Labels, Sequence[Place]]:
    shape, labels, gpus = read_foreign(pod)
    return shape, labels, _only_place(pod["spec"]["nodeName"], gpus)


@lru_cache(maxsize=8192)
def _only_place(node: str, gpus: tuple[int, ...]) -> Sequence[Place]:
    """One object for all the pods of a node, which saves memory."""
    return (Place(node, gpus),)
