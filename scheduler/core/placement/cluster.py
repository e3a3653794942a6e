"""The nodes and what is charged to them: placement's front door."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from muster.base import Json
from muster.reports import NodeReport
from scheduler.core.contract import Place
from scheduler.core.placement.filters import allowed, capacity, objection
from scheduler.core.placement.gang import GangPlacer
from scheduler.core.placement.nodes import Ints, Node, NodeTable, read_node
from scheduler.core.placement.request import NodeSet, Placement, Request
from scheduler.core.placement.room import Load, Room
from scheduler.core.placement.shape import Shape, foreign_shape
from scheduler.core.resources import Amounts, format_amount, format_amounts, plus


@dataclass(slots=True)
class Changes:
    """What has happened, since the last pass, that could let a blocked request fit."""

    everything: bool = False
    """A node came, went or changed."""
    foreign: bool = False
    """Another scheduler's pod came or went, so `Cluster.base` is different."""
    freed: list[Load] = field(default_factory=list)
    rows: Ints | None = None


class Cluster:
    def __init__(self) -> None:
        self.now = Room()
        """With everything charged. Whoever releases from it also calls `note_freed`."""
        self.base = Room()
        """With only other schedulers' pods: the most that Muster's jobs could have."""
        self.empty = Room()
        self.allocatable: Amounts = {}
        """The sum over ready, uncordoned nodes."""
        self._table = NodeTable()
        self._foreign: dict[str, Load] = {}
        self._departed: set[int] = set()
        self._changes = Changes()

    def apply(self, obj: Json) -> None:
        """Take in a Node, or another kind that only placement reads. Others are ignored."""
        if obj["kind"] == "Node":
            node = read_node(obj)
            self._put(self._row(node.name), node)

    def delete(self, obj: Json) -> None:
        if obj["kind"] == "Node" and self.has_node(name := obj["metadata"]["name"]):
            self._put(self._table.rows[name], None)
            self._departed.add(self._table.rows[name])

    def set_pod(self, key: str, pod: Json | None) -> Load | None:
        """Charge another scheduler's bound pod, or with None release it. Returns its load."""
        old, new = self._foreign.get(key), None
        if pod is not None:
            shape, places = foreign_shape(pod), [Place(pod["spec"]["nodeName"])]
            if old and (old.shape, old.places) == (shape, places):
                return old
            new = self.load(key, shape, places)
        if old:
            del self._foreign[key]
            self.base.release(old)
            self.now.release(old)
            self.note_freed(old)
        if new:
            self._foreign[key] = new
            self.base.charge(new)
            self.now.charge(new)
        self._changes.foreign |= bool(old or new)
        return new

    def usable(self, resource: str, room: Room | None = None) -> int:
        """How much is free on ready, uncordoned nodes: in this room, or else in `base`."""
        ready = self._table.mask("ready", lambda node: node.ready and not node.cordoned)
        return int(np.maximum((room or self.base).column(resource)[ready], 0).sum())

    def has_node(self, name: str) -> bool:
        return self._table.get(name) is not None

    def is_in(self, name: str, nodes: NodeSet) -> bool:
        node = self._table.get(name)
        return node is not None and nodes.contains(node)

    def load(self, owner: str, shape: Shape, places: Sequence[Place]) -> Load:
        """Prepare pods for charging. An unknown node gets a row, which outdates copied rooms."""
        if len(places) == 1:
            return Load(owner, shape, places, self._row(places[0].node), 1)
        counts = Counter([place.node for place in places])
        rows = [self._row(name) for name in counts]
        if len(rows) == 1:
            return Load(owner, shape, places, rows[0], len(places))
        amounts = np.array(list(counts.values()), np.int64)
        return Load(owner, shape, places, np.array(rows, np.int64), amounts)

    def note_freed(self, load: Load) -> None:
        """Have requests that could use these nodes tried again."""
        if len(self._changes.freed) > 1024:  # Also bounds the list where nobody takes it.
            self._changes.everything = True
        else:
            self._changes.freed.append(load)

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        if changes.freed:
            changes.rows = np.hstack([load.rows for load in changes.freed])
        return changes

    def may_help(self, changes: Changes, request: Request) -> bool:
        """False only if the request, which did not fit before, certainly still does not."""
        if changes.everything:
            return True
        return changes.rows is not None and any(
            allowed(self._table, request, ask.shape)[changes.rows].any() for ask in request.asks
        )

    def place(
        self,
        request: Request,
        rooms: Sequence[Room],
        *,
        surplus: bool = True,
        sparing: Room | None = None,
    ) -> Placement | None:
        """Find places that are free in all the rooms, scored in the first. Charges nothing.

        Without `surplus` it places the minimum only. With `sparing` it leaves as much as it can
        of what is free in that room.
        """
        return GangPlacer(self._table, self.empty, request, rooms, sparing).place(surplus)

    def fits(self, request: Request, room: Room) -> bool:
        if len(request.asks) > 1:
            return self.place(request, [room], surplus=False) is not None
        shape, wanted = request.asks[0].shape, request.minimum
        mask = allowed(self._table, request, shape)
        return int(capacity(shape, mask, [room], wanted).sum()) >= wanted

    def gains(self, request: Request, before: Room, after: Room) -> dict[str, int]:
        """The nodes that take more of the request's pods after than before, and how many more."""
        gain = np.zeros(self._table.size, np.int64)
        for shape, _, most in request.asks:
            mask, most = allowed(self._table, request, shape), min(most, request.minimum)
            gain += capacity(shape, mask, [after], most) - capacity(shape, mask, [before], most)
        return {self._table.names[row]: int(gain[row]) for row in (gain > 0).nonzero()[0].tolist()}

    def reach(self, request: Request) -> int:
        """A bit for each node that could take one of its pods. Valid until `base` changes."""
        usable = np.zeros(self._table.size, np.bool_)
        for ask in request.asks:
            mask = allowed(self._table, request, ask.shape)
            usable |= capacity(ask.shape, mask, [self.base], 1) > 0
        return int.from_bytes(np.packbits(usable).tobytes())

    def objection(self, request: Request, placement: Placement, room: Room) -> str | None:
        """Why these places, not yet charged to the room, do not suit the request's asks."""
        with room.trial():
            for ask, places in zip(request.asks, placement, strict=True):
                names = list(dict.fromkeys(place.node for place in places))
                for name in names:
                    node = self._table.get(name)
                    if cause := objection(request, ask.shape, node) if node else "is gone":
                        return f"Node {name} {cause}"
                room.charge(self.load("", ask.shape, places))
                for resource, _ in ask.shape.requests:
                    for name in names:
                        if (free := int(room.column(resource)[self._table.rows[name]])) < 0:
                            short = format_amount(resource, -free)
                            return f"Node {name} is short of {short} {resource}"
        return None

    def survey(
        self, request: Request, shape: Shape, room: Room
    ) -> tuple[int, dict[str, list[str]]]:
        """How many pods of the shape fit, and the nodes that take none, by cause."""
        counts = capacity(shape, allowed(self._table, request, shape), [room], request.maximum)
        causes = defaultdict(list)
        for row, node in self._by_name():
            if not counts[row]:
                cause = objection(request, shape, node) or next(
                    f"has insufficient {name}"
                    for name, amount in shape.requests
                    if int(room.column(name)[row]) < amount
                )
                causes[cause].append(node.name)
        return int(counts.sum()), causes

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
            for row, node in self._by_name()
        ]

    def _by_name(self) -> Iterator[tuple[int, Node]]:
        for _, row in sorted(self._table.rows.items()):
            if node := self._table.nodes[row]:
                yield row, node

    def _row(self, name: str) -> int:
        table = self._table
        if (row := table.rows.get(name)) is not None:
            return row
        if not table.vacant:
            table.grow()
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
        self._changes.everything = True
        self._departed.discard(row)
        for unused in [r for r in self._departed if not self.now.column("pods")[r]]:
            self._departed.remove(unused)
            self._table.vacate(unused)
