"""Completes nodes with what other objects say of them: their devices and their HyperNode tiers."""

from collections.abc import Callable
from dataclasses import replace

from muster.values.base import Json
from scheduler.core.model.gpus import INVENTORY, read_inventory
from scheduler.core.model.node import Node, read_node
from scheduler.core.placement.dra.catalog import DeviceCatalog
from scheduler.core.placement.nodes.hypernodes import HyperNodes


class NodeCompleter:
    """Keeps the nodes as they were read, and hands each on whenever it may be different."""

    def __init__(
        self, catalog: DeviceCatalog, hypernodes: HyperNodes, on_node: Callable[[Node], None]
    ) -> None:
        self._catalog, self._hypernodes, self._on_node = catalog, hypernodes, on_node
        self._as_read: dict[str, Node] = {}
        self._tiers: dict[str, dict[str, str]] = {}
        self._tiers_stale = False

    def put_node(self, obj: Json) -> None:
        node = read_node(obj)
        try:
            if (listed := (obj["metadata"].get("annotations") or {}).get(INVENTORY)) is not None:
                # A node with a bad list is reported, but must not go stale: it has no GPUs.
                node = node.with_gpus(())
                node = node.with_gpus(read_inventory(listed))
        finally:
            if self._as_read.get(node.name) != node:
                self._as_read[node.name] = node
                self._tiers_stale |= bool(self._hypernodes.tiers)
                self._complete(node)

    def remove_node(self, name: str) -> None:
        del self._as_read[name]
        self._catalog.forget(name)

    def put_devices(self, obj: Json, *, present: bool) -> None:
        """Take in an object of one of `DeviceCatalog.KINDS`."""
        for name in self._catalog.put(obj, present=present) & self._as_read.keys():
            self._complete(self._as_read[name])

    def put_hypernode(self, obj: Json, *, present: bool) -> bool:
        """Returns whether that changed anything. The nodes follow at the next `refresh`."""
        changed = self._hypernodes.put(obj, present=present)
        self._tiers_stale |= changed
        return changed

    def refresh(self) -> None:
        """Work out which HyperNodes each node is in, if that may have changed."""
        if self._tiers_stale:
            self._tiers = self._hypernodes.labels(self._as_read.values())
            self._tiers_stale = False
            for node in self._as_read.values():
                self._complete(node)

    def _complete(self, node: Node) -> None:
        if tiers := self._tiers.get(node.name):
            node = replace(node, labels=node.labels | tiers)
        if devices := self._catalog.amounts(node):
            node = replace(node, allocatable=node.allocatable | devices)
        self._on_node(node)
