"""Node pools that grow and shrink: the part that an autoscaler and its cloud play."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

from muster.errors import InvalidJob
from muster.models.reasons import counted
from muster.values.base import Json
from muster.values.duration import parse_duration
from scheduler.core import Members, Scheduler
from scheduler.core.context.context import SchedulingContext
from scheduler.core.jobs import want_of
from scheduler.core.model.resources import Amounts, parse_amounts
from scheduler.core.model.scale_up import (
    AutoscalerAnswer,
    ScaleUpOutcome,
    ScaleUpPhase,
    ScaleUpPlan,
)
from scheduler.core.model.selectors import matches
from scheduler.core.placement import NodeSet, Placement
from scheduler.core.whatif.shadow import ShadowScheduler

_MOST, _BOOT, _IDLE = "muster.sh/sim-pool-max", "muster.sh/sim-boot", "muster.sh/sim-idle"
_DEFAULT_IDLE = "10m"
"""The cluster autoscaler's."""
_LAST_TRY = 16
"""With nothing else to come, more refusals than this in a row would only repeat themselves."""


def is_pool(obj: Json) -> bool:
    """Whether it is a Node that stands for a pool of such nodes."""
    annotations = obj["metadata"].get("annotations") or {}
    return obj["kind"] == "Node" and not annotations.keys().isdisjoint((_MOST, _BOOT, _IDLE))


@dataclass(slots=True)
class NodeLifetime:
    """One node that a pool added."""

    pool: str
    allocatable: Amounts
    requested_at: float
    ready_at: float
    removed_at: float = math.inf
    idle_since: float = math.inf


class _Pool:
    def __init__(self, template: Json) -> None:
        self.name: str = template["metadata"]["name"]
        self._template, annotations, key = template, template["metadata"]["annotations"], _MOST
        try:
            if not str(annotations.get(key, "")).isdecimal():
                raise ValueError("a pool needs it, as a whole number of nodes")
            self.most = int(annotations[key])
            self.boot = parse_duration(annotations.get(key := _BOOT, 0))
            self.idle = parse_duration(annotations.get(key := _IDLE, _DEFAULT_IDLE))
        except ValueError as error:
            raise InvalidJob(f"Node {self.name}: annotations[{key}]: {error}") from error
        alone = Scheduler()
        if fault := alone.apply(template):
            raise InvalidJob(f"Node {self.name}: {fault}")
        self.allocatable = parse_amounts(alone.nodes()[0].allocatable)
        self.nodes: set[str] = set()

    def node(self, name: str, created: float) -> Json:
        metadata = self._template["metadata"]
        labels = {**(metadata.get("labels") or {}), "kubernetes.io/hostname": name}
        own = {"name": name, "labels": labels, "creationTimestamp": created}
        return self._template | {"metadata": metadata | own}


class SimulatedAutoscaler:
    """Adds all the nodes that a request needs, or none, and removes those that stay idle."""

    def __init__(
        self,
        core: Scheduler,
        pools: Sequence[Json],
        fixed: Collection[str],
        at: Callable[..., None],
    ) -> None:
        self._core, self._fixed, self._at = core, fixed, at
        self._pools = {pool.name: pool for pool in map(_Pool, pools)}
        self._shadow = ShadowScheduler(core.config)
        self._nodes: dict[str, NodeLifetime] = {}
        self._removed: list[NodeLifetime] = []
        self._booting: set[str] = set()
        self._pods = Counter[str]()
        self._booked: dict[str, set[str]] = {}
        """For each request that it has agreed to, the nodes that it counts on."""
        self._changed_at = 0.0

    def step(self, now: float, *, more_to_come: bool) -> float:
        """Answer the core's requests. Returns when it, or the core, should next be asked."""
        plans = self._core.scale_ups(now, {})
        changed = self._store(plans)
        if answers := self._answer([plan for plan in plans if plan.wanted], now):
            changed |= self._store(plans := self._core.scale_ups(now, answers))
        self._booked = {p.job: self._booked.get(p.job, set()) for p in plans if p.wanted}
        times = [
            scale_up.until
            for plan in plans
            if (scale_up := plan.scale_up)
            and scale_up.until > now
            and (
                more_to_come
                or scale_up.failures < _LAST_TRY
                or scale_up.asked_at < self._changed_at
            )
        ]
        return min([now if changed else math.inf, self._remove_idle(now), *times])

    def note_pods(self, members: Members, sign: int, now: float) -> None:
        self._changed_at = now
        for place in members.values():
            if node := self._nodes.get(place.node):
                self._pods[place.node] += sign
                node.idle_since = math.inf if self._pods[place.node] else now

    def lifetimes(self, end: float) -> list[NodeLifetime]:
        """A node that is still there counts until `end`."""
        staying = (replace(n, removed_at=max(end, n.requested_at)) for n in self._nodes.values())
        return [*self._removed, *staying]

    def _store(self, plans: Sequence[ScaleUpPlan]) -> bool:
        changed = False
        for plan in plans:
            gang, standing = self._core.gang(plan.job), self._core.standing(plan.job)
            if standing.scale_up != plan.scale_up:
                self._core.set_job(gang, replace(standing, scale_up=plan.scale_up))
                changed = True
        return changed

    def _answer(self, plans: Sequence[ScaleUpPlan], now: float) -> dict[str, AutoscalerAnswer]:
        new = [p for p in plans if p.scale_up and p.scale_up.phase is ScaleUpPhase.REQUESTED]
        if not new:
            return {}
        shadow, pods = self._shadow, sum(each.pods for plan in new for each in plan.wanted)
        shadow.load(self._core.snapshot(now))
        for name in sorted(self._booting):
            shadow.apply(self._pools[self._nodes[name].pool].node(name, now))
        spare = {pool: self._spare_names(pool, pods) for pool in self._pools.values()}
        for pool, names in spare.items():
            for name in names:
                shadow.apply(pool.node(name, now))
        for plan in plans:
            if plan not in new and (found := self._place(plan, spare, {}, now)):
                self._book(plan, found)
        return {plan.job: self._grow(plan, spare, now) for plan in new}

    def _spare_names(self, pool: _Pool, pods: int) -> list[str]:
        names = (f"{pool.name}-{number}" for number in count(1))
        free = (name for name in names if name not in self._nodes and name not in self._fixed)
        return list(islice(free, max(0, min(pods, pool.most - len(pool.nodes)))))

    def _grow(
        self, plan: ScaleUpPlan, spare: dict[_Pool, list[str]], now: float
    ) -> AutoscalerAnswer:
        """Add as few nodes as will do, from the pools that are listed first."""
        added = {pool: len(names) for pool, names in spare.items()}
        if not self._place(plan, spare, added, now):
            return AutoscalerAnswer(
                ScaleUpOutcome.REFUSED, "no pool has enough suitable nodes to add"
            )
        for pool in reversed(spare):

            def is_enough(nodes: int, pool: _Pool = pool) -> bool:
                return bool(self._place(plan, spare, added | {pool: nodes}, now))

            added[pool] = bisect_left(range(added[pool]), True, key=is_enough)
        self._book(plan, self._place(plan, spare, added, now) or [])
        for pool, number in added.items():
            for name in spare[pool][:number]:
                pool.nodes.add(name)
                self._booting.add(name)
                self._nodes[name] = NodeLifetime(pool.name, pool.allocatable, now, now + pool.boot)
                self._at(now + pool.boot, self._join, pool, name)
            del spare[pool][:number]
        parts = [f"{counted(n, 'node')} in pool {pool.name}" for pool, n in added.items() if n]
        return AutoscalerAnswer(ScaleUpOutcome.ACCEPTED, ", ".join(parts))

    def _place(
        self, plan: ScaleUpPlan, spare: dict[_Pool, list[str]], added: dict[_Pool, int], now: float
    ) -> Placement | None:
        """Where all the pods would go, with so many of each pool's spare nodes."""
        context = SchedulingContext(self._shadow.cache, now)
        want, wanted = want_of(context.cache.jobs[plan.job]), {w.task: w for w in plan.wanted}
        counts = [wanted[task.name].pods if task.name in wanted else 0 for task in want.tasks]
        terms, closed = [term for each in plan.wanted for term in each.node_terms], set[str]()
        for pool, names in spare.items():
            labels = pool.node(pool.name, now)["metadata"]["labels"]
            suits = any(matches(term, labels) for term in terms)
            closed.update(names[added.get(pool, 0) if suits else 0 :])
        own = want.request.restrictions
        restrictions = own._replace(outside=(*own.outside, NodeSet("", frozenset(closed))))
        request = replace(
            want.request.capped(counts), minimum=sum(counts), restrictions=restrictions
        )
        return context.cluster.placer.place(request, [context.settled.capacity], surplus=False)

    def _book(self, plan: ScaleUpPlan, found: Placement) -> None:
        job = self._shadow.cache.jobs[plan.job]
        members = {**job.standing.members, **want_of(job).members(found)}
        self._shadow.set_job(job.gang, replace(job.standing, members=members))
        self._booked[plan.job] = {place.node for places in found for place in places}

    def _join(self, pool: _Pool, name: str) -> None:
        node = self._nodes[name]
        self._booting.remove(name)
        node.idle_since = self._changed_at = node.ready_at
        self._core.apply(pool.node(name, node.ready_at))

    def _remove_idle(self, now: float) -> float:
        """Returns when the next one is due."""
        booked, due = set[str]().union(*self._booked.values()), math.inf
        for name, node in list(self._nodes.items()):
            if node.idle_since == math.inf or name in booked:
                continue
            pool = self._pools[node.pool]
            if now < node.idle_since + pool.idle:
                due = min(due, node.idle_since + pool.idle)
                continue
            self._core.delete(pool.node(name, now))
            pool.nodes.remove(name)
            node.removed_at = self._changed_at = now
            self._removed.append(self._nodes.pop(name))
        return due
