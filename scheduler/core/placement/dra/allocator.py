"""Counts, picks and checks the devices for pods with resource claims."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.core.model.claims import DeviceNeed
from scheduler.core.model.node import Node
from scheduler.core.model.objection import Objection, has, is_
from scheduler.core.model.plan import DeviceUse, Place
from scheduler.core.model.resources import DEVICE_CLASS
from scheduler.core.placement.dra.catalog import DeviceCatalog
from scheduler.core.placement.dra.matching import Budget, Solution, solve
from scheduler.core.placement.dra.node_devices import NodeDevices
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Floats, Ints, Mask, NodeTable

Settled = dict[int, tuple[DeviceUse, ...]]
"""The devices of those of a pod's shared claims that are allocated already, by position."""

_NO_ROOM = Solution((), False)


class DeviceAllocator:
    """Answers for one pod shape at a time. It charges nothing."""

    def __init__(self, catalog: DeviceCatalog, table: NodeTable, empty: NodeCapacity) -> None:
        self.catalog, self._table, self._empty = catalog, table, empty
        self._idle: dict[str, tuple[tuple[int, int], Ints]] = {}

    def count_fitting(
        self, need: DeviceNeed, capacities: Sequence[NodeCapacity], bounds: Ints
    ) -> Ints:
        """How many pods each node has devices for, up to its bound."""
        counts = np.zeros_like(bounds)
        if (settled := self._settled(need, capacities)) is not None:
            rows = bounds.nonzero()[0]
            for row, most in zip(rows.tolist(), bounds[rows].tolist(), strict=True):
                found = self._solve(need, capacities, settled, row, most)
                counts[row] = most if found.unlimited else len(found.pods)
        return counts

    def pick(
        self, need: DeviceNeed, capacities: Sequence[NodeCapacity], row: int, count: int
    ) -> list[tuple[DeviceUse, ...]]:
        """The devices of each of so many pods, which must fit."""
        node, settled = self._table.nodes[row], self._settled(need, capacities)
        assert node and settled is not None
        devices = self.catalog.on(node).devices
        pods = [
            [
                DeviceUse(
                    need.refs[option.claim].holder,
                    option.alternative.name,
                    option.alternative.device_class,
                    devices[at].pool,
                    devices[at].name,
                )
                for option, at in pod
            ]
            for pod in self._solve(need, capacities, settled, row, count).pods
        ]
        shared = {use for uses in (pods[0], *settled.values()) for use in uses if use.shared}
        pods += [[]] * (count - len(pods))
        return [tuple(sorted(shared.union(own))) for own in pods]

    def preference(
        self, need: DeviceNeed, capacities: Sequence[NodeCapacity], rows: Ints
    ) -> Floats:
        """From 0 to 1: how early in their `firstAvailable` lists the next pod's devices come."""
        settled, ranks = self._settled(need, capacities) or {}, []
        order = {
            (claim, each.name): rank
            for claim, spec in enumerate(need.specs)
            for request in spec.requests
            for rank, each in enumerate(request)
        }
        for row in rows.tolist():
            pods = self._solve(need, capacities, settled, row, 1).pods
            chosen = {(o.claim, o.alternative.name) for pod in pods for o, _ in pod}
            ranks.append(sum(order[each] for each in chosen))
        return 1 - np.array(ranks, np.float64) / max([1, *ranks])

    def opens_shared_claim(self, need: DeviceNeed, capacities: Sequence[NodeCapacity]) -> bool:
        """Whether the next pod would decide where a shared claim's devices are."""
        return sum(ref.shared for ref in need.refs) > len(self._settled(need, capacities) or ())

    def free(self, resource: str, capacity: NodeCapacity) -> Ints:
        """How many of each node's own devices of a class nobody has."""
        catalog, name = self.catalog, resource.removeprefix(DEVICE_CLASS)
        stamp, known = (catalog.version, self._table.version), self._idle.get(resource)
        unused = not capacity.attached and capacity is not self._empty
        if unused and known and known[0] == stamp:
            return known[1]
        free = np.zeros(self._table.size, np.int64)
        for row in self._empty.column(resource).nonzero()[0].tolist():
            if node := self._table.nodes[row]:
                devices = catalog.on(node)
                idle = catalog.members(devices, name) & ~self._taken(devices, [capacity])
                free[row] = idle.bit_count()
        if unused:
            self._idle[resource] = stamp, free
        return free

    def mismatches(self, need: DeviceNeed) -> Iterator[tuple[Objection, Mask]]:
        """The nodes whose devices would not do even if all were free, by cause."""
        masks: dict[Objection, Mask] = defaultdict(lambda: np.zeros(self._table.size, np.bool_))
        settled = self._settled(need, [self._empty]) or {}
        for row, node in enumerate(self._table.nodes):
            if node and need.fault:
                masks[is_(f"of no use while {need.fault}")][row] = True
            elif node and not self._solve(need, [self._empty], settled, row, 1).pods:
                masks[self._mismatch(need, node, settled)][row] = True
        yield from masks.items()

    def shortages(
        self, need: DeviceNeed, capacity: NodeCapacity
    ) -> Iterator[tuple[Objection, Mask]]:
        """The nodes on which the devices that would do are taken."""
        settled, size = self._settled(need, [capacity]) or {}, self._table.size
        for claim, uses in settled.items():
            ref, nodes = need.refs[claim], self._table.nodes
            far = [bool(node and not self._reaches(node, ref.key, uses)) for node in nodes]
            yield is_(f"out of reach of the devices of {ref.title}"), np.array(far, np.bool_)
        cause = has(f"too few free devices for {_titles(need)}")
        yield cause, self.count_fitting(need, [capacity], np.ones(size, np.int64)) == 0

    def objection(
        self, need: DeviceNeed, node: Node, place: Place, capacity: NodeCapacity
    ) -> Objection | None:
        """Why these devices, already charged, do not do."""
        catalog, devices, own = self.catalog, self.catalog.on(node), 0
        if need.fault:
            return is_(f"of no use while {need.fault}")
        done = {at: r for at, r in enumerate(need.refs) if r.shared and r.key in catalog.foreign}
        for ref in done.values():
            uses = catalog.foreign[ref.key].uses
            granted = {use for use in place.devices if use.claim == ref.key}
            if granted != set(uses) or not self._reaches(node, ref.key, uses):
                return is_(f"not where the devices of {ref.title} now are")
        for use in place.devices:
            if use.claim in catalog.foreign:
                continue
            own |= devices.bit(use.pool, use.device)
            if catalog.taken.get(use.pool, {}).get(use.device) or any(
                other.device == use.device and (other != use or (n > 1 and not use.shared))
                for other, n in capacity.attached[use.pool].items()
            ):
                return has(f"device {use.device} in use")
        if not solve(devices.problem(need), own, 1, frozenset(done), ()).pods:
            return has(f"no longer the devices that were chosen for {_titles(need)}")
        return None

    def _settled(self, need: DeviceNeed, capacities: Sequence[NodeCapacity]) -> Settled | None:
        """None if the pod can go nowhere."""
        settled: Settled = {}
        for at, ref in enumerate(need.refs):
            if not ref.shared:
                continue
            found = {frozenset(each.attached.get((ref.key,), ())) for each in capacities}
            found.discard(frozenset())
            if foreign := self.catalog.foreign.get(ref.key):
                found.add(frozenset(foreign.uses))
            if len(found) > 1:
                return None
            for uses in found:
                names = {(use.pool, use.device) for use in uses}
                for capacity in capacities:  # One may have them promised to another claim.
                    rivals = (o for pool, _ in names for o in capacity.attached.get(pool, ()))
                    if any(o.claim != ref.key and (o.pool, o.device) in names for o in rivals):
                        return None
                settled[at] = tuple(sorted(uses))
        return None if need.fault else settled

    def _solve(
        self,
        need: DeviceNeed,
        capacities: Sequence[NodeCapacity],
        settled: Settled,
        row: int,
        most: int,
    ) -> Solution:
        if (node := self._table.nodes[row]) is None:
            return _NO_ROOM
        for at, uses in settled.items():
            if not self._reaches(node, need.refs[at].key, uses):
                return _NO_ROOM
        devices = self.catalog.on(node)
        free = devices.usable & ~self._taken(devices, capacities)
        budget: Budget = ()
        for name in () if need.shared else sorted(need.uncertain & need.most.keys()):
            # A cap is applied by lowering a class's column, which must steer the choice too.
            members = free & self.catalog.members(devices, name.removeprefix(DEVICE_CLASS))
            left = min(each.column(name).item(row) for each in capacities)
            if left < members.bit_count():
                budget += ((members, left),)
        most = min(most, max(1, free.bit_count()))
        return solve(devices.problem(need), free, most, frozenset(settled), budget)

    def _taken(self, devices: NodeDevices, capacities: Sequence[NodeCapacity]) -> int:
        taken, foreign = 0, {} if capacities[0] is self._empty else self.catalog.taken
        for pool, bits in devices.bits.items():
            for name in foreign.get(pool, ()):
                taken |= bits.get(name, 0)
            for capacity in capacities:
                for use in capacity.attached.get(pool, ()):
                    taken |= bits.get(use.device, 0)
        return taken

    def _reaches(self, node: Node, claim: str, uses: Sequence[DeviceUse]) -> bool:
        if foreign := self.catalog.foreign.get(claim):
            return foreign.reach is None or any(term.matches(node) for term in foreign.reach)
        return all(self.catalog.on(node).bit(use.pool, use.device) for use in uses)

    def _mismatch(self, need: DeviceNeed, node: Node, settled: Settled) -> Objection:
        devices = self.catalog.on(node)
        for at, (ref, spec) in enumerate(zip(need.refs, need.specs, strict=True)):
            if at in settled and not self._reaches(node, ref.key, settled[at]):
                return is_(f"out of reach of the devices of {ref.title}")
            for request in () if at in settled else spec.requests:
                answers = [(each, *devices.selected(each.selectors)) for each in request]
                if any((m & devices.usable).bit_count() >= a.amount for a, m, _ in answers):
                    continue
                where = f"request {request[0].name.partition('/')[0]} of {ref.title}"
                for _, mask, error in answers:
                    if error:
                        return has(f"devices on which a selector of {where} fails: {error}")
                    if barred := mask & ~devices.usable:
                        field = devices.devices[barred.bit_length() - 1].unusable
                        return has(f"devices with {field}, which Muster does not allocate")
                some = any(mask for _, mask, _ in answers)
                return has(f"{'too few devices' if some else 'no device'} for {where}")
        attributes = sorted({each.attribute for spec in need.specs for each in spec.constraints})
        matching = f" with the same {' and '.join(attributes)}" if attributes else ""
        return has(f"too few devices{matching} for all the requests of {_titles(need)}")


def _titles(need: DeviceNeed) -> str:
    return " and ".join(dict.fromkeys(ref.title for ref in need.refs))
