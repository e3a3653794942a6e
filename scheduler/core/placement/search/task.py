"""Places the identical pods of one task: in one step, unless their rules need more."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from scheduler.core.model.plan import Place
from scheduler.core.model.pod_shape import TopologyConstraint
from scheduler.core.placement.filters.inter_pod import InterPodFilter, count_fitting
from scheduler.core.placement.filters.interface import Pod
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.filters.topology import HOSTNAME, Group, nodes_apart
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Floats, Ints, Mask
from scheduler.core.placement.request import PlacementRequest, TaskRequest
from scheduler.core.placement.scores.interface import Candidates, Scoring
from scheduler.core.placement.scores.preferences import preferences

_SCORE_STEPS = 1 << 30
_SPARING = 16
PLENTY = 1 << 20
"""More pods than any node takes."""


@contextmanager
def trial(capacities: Sequence[NodeCapacity]) -> Iterator[None]:
    with ExitStack() as stack:
        for capacity in capacities:
            stack.enter_context(capacity.trial())
        yield


@dataclass(slots=True)
class TaskPlacer:
    """Finds places for as many of one task's pods as fit. Only `charge` changes capacities."""

    inventory: NodeInventory
    scoring: Scoring
    request: PlacementRequest
    task: TaskRequest
    capacities: Sequence[NodeCapacity]
    sparing: NodeCapacity | None = None
    level: bool = False
    """Put as few as possible on each node, to leave room there for the other tasks."""

    def place(self, mask: Mask, most: int, goal: int, done: Sequence[Place] = ()) -> list[Place]:
        """`done` are places that it was given before; `goal` more are wanted in the end."""
        shape = self.task.shape
        if shape.topology is None:
            return self._by_partition(mask, most, done)
        beside = [*self.task.beside, *(place.node for place in done)]
        return self._together(
            shape.topology, beside, mask, most, goal, lambda m: self._by_partition(m, most, done)
        )

    def charge(self, places: Sequence[Place]) -> None:
        pod_set = self.inventory.pod_set(self.task, places)
        for capacity in self.capacities:
            capacity.charge(pod_set)

    def counts(self, mask: Mask, most: int) -> Ints:
        return count_fitting(self.inventory, self.task, mask, self.capacities, most)

    def upper_bounds(self, mask: Mask, most: int) -> Ints:
        """Like `counts`, but true whichever of the gang's pods are placed first."""
        counts = self.inventory.count_fitting(self.task.shape, mask, self.capacities, most)
        if self.task.depends_on_other_pods:
            counts = InterPodFilter(self.inventory, self.task).limit(
                counts, self.capacities, lasting=True
            )
        return counts

    def preference(self, counts: Ints) -> Floats | None:
        rows = counts.nonzero()[0]
        parts = (
            list(preferences(self.inventory, self.request, self.task, self.capacities, rows))
            if len(rows)
            else []
        )
        if self.sparing is not None:
            parts.append(-self._idle(counts, rows, PLENTY))
        if not parts:
            return None
        preference = np.zeros(len(counts))
        preference[rows] = np.sum(parts, axis=0)
        return preference

    def choose(self, counts: Ints, wanted: int) -> list[Place]:
        """Fill the best nodes in turn. They must have room for `wanted` pods."""
        inventory, shape = self.inventory, self.task.shape
        if wanted > 1 and (self.level or any(each.spreads for each in self.scoring.scores)):
            rows, taken = _fill_evenly(self._best(counts, wanted), counts, wanted)
        elif wanted > 1:
            rows, taken = _fill(self._best(counts, wanted), counts, wanted)
        else:
            rows, taken = self._best(counts, 1), np.ones(1, np.int64)
        if shape.devices:
            return [
                place._replace(devices=devices)
                for row, n in zip(rows.tolist(), taken.tolist(), strict=True)
                for place, devices in zip(
                    inventory.devices.pick(shape.gpus, self.capacities, row, n)
                    if shape.gpus
                    else [Place(inventory.table.names[row])] * n,
                    inventory.claims.pick(shape.devices, self.capacities, row, n),
                    strict=True,
                )
            ]
        if need := shape.gpus:
            pairs = zip(rows.tolist(), taken.tolist(), strict=True)
            return [
                at
                for row, n in pairs
                for at in inventory.devices.pick(need, self.capacities, row, n)
            ]
        names = inventory.table.names
        return [Place(names[row]) for row in rows.repeat(taken).tolist()]

    def _together(
        self,
        constraint: TopologyConstraint,
        beside: Sequence[str],
        mask: Mask,
        most: int,
        goal: int,
        place: Callable[[Mask], list[Place]],
    ) -> list[Place]:
        counts = self.upper_bounds(mask, PLENTY)
        group = Group(
            self.inventory,
            constraint,
            beside,
            [counts],
            [0],
            [goal],
            1,
            goal,
            self.preference(counts),
        )
        best: list[Place] = []
        for nodes, enough in group.attempts():
            bound = min(most, int(counts[nodes].sum()))
            if bound > len(best):
                found = place(mask & nodes)
                if len(found) >= min(most, enough) and len(found) > len(best):
                    best = found
                if len(best) >= most:
                    break
        return best

    def _by_partition(self, mask: Mask, most: int, done: Sequence[Place]) -> list[Place]:
        """Whole partitions only, so it may place more than `most`."""
        if self.task.shape.partition is None:
            return self._pods(mask, most)
        constraint, found, end = self.task.shape.partition[1], list(done), 0
        with trial(self.capacities):
            for size, node in self.task.gaps:
                start, end = end, end + size
                if len(found) >= len(done) + most or end > self.task.maximum:
                    break
                if (wanted := end - len(found)) <= 0:
                    continue
                beside = [*filter(None, [node]), *(place.node for place in found[start:])]

                def place(nodes: Mask, wanted: int = wanted) -> list[Place]:
                    return self._pods(nodes, wanted)

                nodes = mask
                if constraint.apart:
                    taken = [*self.task.beside, *(place.node for place in found)]
                    nodes = mask & nodes_apart(self.inventory, constraint, taken, beside)
                if any(constraint):
                    run = self._together(constraint, beside, nodes, wanted, wanted, place)
                else:
                    run = place(mask)
                if len(run) < wanted:
                    break
                self.charge(run)
                found += run
        return found[len(done) :]

    def _pods(self, mask: Mask, most: int) -> list[Place]:
        pod_filter = (
            InterPodFilter(self.inventory, self.task)
            if self.task.depends_on_other_pods and most > 1
            else None
        )
        if pod_filter is None or not pod_filter.stepwise:
            counts = self.counts(mask, most)
            most = min(most, int(counts.sum()))
            return self.choose(counts, most) if most else []
        if any(pod_filter.is_first_of_group(capacity) for capacity in self.capacities):
            # The first pod settles the domain for all, so it must be one with room for them.
            constraint = TopologyConstraint(pod_filter.rules.affinity[0].key, None)
            return self._together(
                constraint, (), mask, most, most, lambda m: self._one_by_one(m, most)
            )
        found, need = self._one_by_one(mask, most), self.task.shape.devices
        if (
            len(found) < most
            and need
            and self.inventory.claims.opens_shared_claim(need, self.capacities)
        ):
            # Likewise, the first pod settles which node has the devices that they share.
            constraint = TopologyConstraint(HOSTNAME, None)
            together = self._together(
                constraint, (), mask, most, most, lambda m: self._one_by_one(m, most)
            )
            return max(found, together, key=len)
        return found

    def _one_by_one(self, mask: Mask, most: int) -> list[Place]:
        found: list[Place] = []
        with trial(self.capacities):
            while len(found) < most and (counts := self.counts(mask, 1)).any():
                found += self.choose(counts, 1)
                self.charge(found[-1:])
        return found

    def _best(self, counts: Ints, wanted: int) -> Ints:
        """At least `wanted` rows with room, or all of them, the best first."""
        inventory, task = self.inventory, self.task
        rows = (counts > 0).nonzero()[0]  # Several times quicker on booleans.
        if len(rows) == 1:
            return rows
        candidates = Candidates(
            Pod(task.shape, task.labels), inventory, self.scoring.mix, self.capacities[0], rows
        )
        score = np.zeros(len(rows))
        for policy in self.scoring.scores:
            score += policy.weight * np.asarray(policy.score(candidates))
        for part in preferences(inventory, self.request, task, self.capacities, rows):
            score += part
        if self.sparing is not None:
            score -= self._idle(counts, rows, wanted)
        rank = inventory.table.name_order[rows] - (score * _SCORE_STEPS).astype(np.int64) * len(
            counts
        )
        if wanted == 1:
            return rows[[rank.argmin()]]
        if len(rows) > 4 * wanted:
            best = rank.argpartition(wanted)[:wanted]
            rows, rank = rows[best], rank[best]
        return rows[rank.argsort()]

    def _idle(self, counts: Ints, rows: Ints, wanted: int) -> Floats:
        """A penalty for taking what is free in `sparing`."""
        assert self.sparing is not None
        idle = self.inventory.count_fitting(self.task.shape, counts > 0, [self.sparing], wanted)
        penalty: Floats = _SPARING * np.minimum(idle[rows] / counts[rows], 1)
        return penalty


def _fill(rows: Ints, counts: Ints, wanted: int) -> tuple[Ints, Ints]:
    filled = counts[rows].cumsum()
    last = int(filled.searchsorted(wanted))
    taken = counts[rows[: last + 1]]
    taken[last] -= filled[last] - wanted
    return rows[: last + 1], taken


def _fill_evenly(rows: Ints, counts: Ints, wanted: int) -> tuple[Ints, Ints]:
    """Give each node one pod in turn."""
    capacity = counts[rows]
    level = -(-wanted // len(rows))
    while np.minimum(capacity, level).sum() < wanted:
        level += 1
    taken = np.minimum(capacity, level - 1)
    taken[(capacity >= level).nonzero()[0][: wanted - int(taken.sum())]] += 1
    return rows[taken > 0], taken[taken > 0]
