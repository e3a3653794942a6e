"""Both kinds of Queue, read into one tree."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from muster.models.job import QueueScope
from muster.values.base import Json
from muster.values.duration import parse_duration
from scheduler.core.accounting import AccountUsage
from scheduler.core.model.resources import Amounts, parse_limit, total
from scheduler.core.model.selectors import Requirement
from scheduler.core.placement import NodeRestrictions, NodeSet
from scheduler.core.policy.settings import NodePool, read_job_count, read_pools, read_resource_list

T = TypeVar("T")

ROOT = "root"
DEFAULT = "default"
_RUN_LIMITS = ("muster.sh/default-run-limit", "muster.sh/max-run-limit")
_CAPS = tuple(
    f"muster.sh/{name}"
    for name in (
        "pools",
        "max-running-jobs",
        "user-max-running-jobs",
        "user-capability",
        "borrowing",
    )
)
_FAIR_SHARES = ("group", "namespace", "user", "queue")
_MOST_BRANCHES = 64
_NODE_GROUP = "volcano.sh/nodegroup-name"


@dataclass(frozen=True, slots=True)
class QueueSpec:
    """The settings of one Queue object, of either kind."""

    name: str
    namespace: str | None = None
    parent: str | None = None
    closed: bool = False
    weight: int = 1
    priority: int | None = None
    priority_class: str | None = None
    reclaimable: bool = True
    capability: Amounts = field(default_factory=dict)
    deserved: Amounts = field(default_factory=dict)
    guarantee: Amounts = field(default_factory=dict)
    restrictions: NodeRestrictions = field(default_factory=NodeRestrictions)
    order: str | None = None
    fair_share: str | None = None
    """Whose past use orders the queue's jobs; or `queue`, for it to order its children."""
    half_life: float | None = None
    sla: float | None = None
    default_run_limit: float | None = None
    max_run_limit: float | None = None
    run_limit_fault: str | None = None
    """Why one of those two cannot be read."""
    pools: tuple[NodePool, ...] = ()
    max_running_jobs: int | None = None
    user_max_running_jobs: int | None = None
    user_capability: Amounts = field(default_factory=dict)
    only_preemptable_borrows: bool = False
    cap_fault: str | None = None
    """Why one of those five cannot be read."""
    warnings: tuple[str, ...] = ()

    @property
    def counts_users(self) -> bool:
        """Whether any setting needs each submitter's use."""
        capped = self.user_max_running_jobs is not None or bool(self.user_capability)
        return capped or self.fair_share == "user"


def queue_key(obj: Json) -> str:
    """A Volcano Queue's name; `namespace/name` for kube-queue's."""
    name: str = obj["metadata"]["name"]
    if obj.get("apiVersion", "").startswith("scheduling.x-k8s.io/"):
        return f"{obj['metadata'].get('namespace') or 'default'}/{name}"
    return name


def read_queue(obj: Json, orders: Collection[str]) -> QueueSpec:
    namespace, _, name = queue_key(obj).rpartition("/")
    spec, status = obj.get("spec") or {}, obj.get("status") or {}
    annotations = obj["metadata"].get("annotations") or {}
    warnings = []

    def choice(key: str, value: str | None, choices: Collection[str]) -> str | None:
        if value is None or str(value).lower() in choices:
            return value and value.lower()
        warnings.append(f"{key}: {value!r} is not one of {', '.join(choices)}")
        return None

    def setting(name: str, read: Callable[[str], T]) -> T | None:
        key = f"muster.sh/{name}"
        try:
            return read(str(annotations[key])) if key in annotations else None
        except (ArithmeticError, ValueError) as error:
            warnings.append(f"{key}: {error}")
            return None

    order = choice("muster.sh/order", annotations.get("muster.sh/order"), orders)
    fair_share = annotations.get("muster.sh/fair-share")
    default_run_limit = setting("default-run-limit", parse_duration)
    max_run_limit = setting("max-run-limit", parse_duration)
    borrowing = annotations.get("muster.sh/borrowing")
    return QueueSpec(
        name=name,
        namespace=namespace or None,
        parent=str(spec["parent"]) if spec.get("parent") else None,
        closed=any(part.get("state") in ("Closed", "Closing") for part in (spec, status)),
        weight=max(1, int(spec.get("weight") or 1)),
        priority=None if spec.get("priority") is None else int(spec["priority"]),
        priority_class=str(spec.get("priorityClassName") or "") or None,
        reclaimable=spec.get("reclaimable") is not False,
        capability=parse_limit(spec.get("capability")),
        deserved=parse_limit(spec.get("deserved")),
        guarantee=parse_limit((spec.get("guarantee") or {}).get("resource")),
        restrictions=_node_groups(name, spec.get("affinity") or {}),
        order=order or choice("queuePolicy", spec.get("queuePolicy"), orders),
        default_run_limit=default_run_limit or None,
        max_run_limit=max_run_limit or None,
        run_limit_fault=next((each for each in warnings if each.startswith(_RUN_LIMITS)), None),
        fair_share=choice("muster.sh/fair-share", fair_share, _FAIR_SHARES),
        half_life=setting("fair-share-half-life", parse_duration),
        sla=setting("sla-waiting-time", parse_duration),
        pools=setting("pools", read_pools) or (),
        max_running_jobs=setting("max-running-jobs", read_job_count),
        user_max_running_jobs=setting("user-max-running-jobs", read_job_count),
        user_capability=setting("user-capability", read_resource_list) or {},
        only_preemptable_borrows=bool(choice("muster.sh/borrowing", borrowing, ("preemptable",))),
        cap_fault=next((each for each in warnings if each.startswith(_CAPS)), None),
        warnings=tuple(warnings),
    )


def _node_groups(queue: str, affinity: Json) -> NodeRestrictions:
    def groups(kind: str, strength: str, title: str) -> tuple[NodeSet, ...]:
        names = (affinity.get(kind) or {}).get(f"{strength}DuringSchedulingIgnoredDuringExecution")
        if not names:
            return ()
        selector = (Requirement(_NODE_GROUP, "In", tuple(map(str, names))),)
        return (NodeSet(title, selector=selector),)

    own, other = f"the node groups of queue {queue}", f"a node group that queue {queue} avoids"
    return NodeRestrictions(
        inside=groups("nodeGroupAffinity", "required", own),
        outside=groups("nodeGroupAntiAffinity", "required", other),
        preferred=groups("nodeGroupAffinity", "preferred", own),
        avoided=groups("nodeGroupAntiAffinity", "preferred", other),
    )


@dataclass(eq=False)
class Queue:
    """A queue in its place in the tree."""

    key: str
    spec: QueueSpec
    priority: int = 0
    parent: "Queue | None" = None
    children: list["Queue"] = field(default_factory=list)
    lineage: tuple["Queue", ...] = ()
    """Itself, its parent and so on, up to the root."""
    warnings: list[str] = field(default_factory=list)
    _branches: dict["Queue", tuple["Queue", ...]] = field(default_factory=dict, repr=False)

    def subtree(self) -> Iterator["Queue"]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def usage(self, accounts: AccountUsage) -> Amounts:
        if not self.children:
            return accounts.of(self.key)
        return total(filter(None, map(accounts.used.get, self._subtree_keys)))

    @cached_property
    def _subtree_keys(self) -> list[str]:
        return [queue.key for queue in self.subtree()]

    @cached_property
    def listed_share(self) -> dict[str, float]:
        """Its `deserved`, kept between its guarantee and its cap."""
        spec = self.spec
        return {
            name: min(max(amount, spec.guarantee.get(name, 0)), spec.capability.get(name, math.inf))
            for name, amount in spec.deserved.items()
        }

    def branch(self, other: "Queue") -> tuple["Queue", ...]:
        """Itself and its ancestors, up to but without the first that it shares with the other."""
        if (branch := self._branches.get(other)) is None:
            branch = tuple(each for each in self.lineage if each not in other.lineage)
            if len(self._branches) < _MOST_BRANCHES:
                self._branches[other] = branch
        return branch

    @cached_property
    def capped(self) -> bool:
        """Whether it or an ancestor has a `capability`."""
        return any(queue.spec.capability for queue in self.lineage)

    @cached_property
    def closed(self) -> bool:
        return any(queue.spec.closed for queue in self.lineage)

    @cached_property
    def misconfigured(self) -> QueueSpec | None:
        """The nearest of itself and its ancestors that has a cap which cannot be read."""
        return next((queue.spec for queue in self.lineage if queue.spec.cap_fault), None)

    @cached_property
    def fair_share_owner(self) -> "Queue":
        """Whose `fair-share` orders its jobs: its own, else an ancestor's that is by user."""
        by_user = (queue for queue in self.lineage if queue.spec.fair_share == "user")
        return self if self.spec.fair_share else next(by_user, self)

    @cached_property
    def only_preemptable_borrows(self) -> bool:
        return any(queue.spec.only_preemptable_borrows for queue in self.lineage)

    @cached_property
    def restrictions(self) -> NodeRestrictions:
        """Its own node groups, else those of its nearest ancestor that has some."""
        return next(
            (q.spec.restrictions for q in self.lineage if any(q.spec.restrictions)),
            self.spec.restrictions,
        )


class QueueTree:
    """All queues, built afresh whenever one changes. `root` and `default` always exist."""

    def __init__(self, specs: dict[str, QueueSpec], class_values: dict[str, int]) -> None:
        specs = {ROOT: QueueSpec(ROOT), DEFAULT: QueueSpec(DEFAULT)} | specs
        self.queues = {key: Queue(key, specs[key]) for key in sorted(specs)}
        self.root = self.queues[ROOT]
        self.guaranteed = any(spec.guarantee for key, spec in specs.items() if key != ROOT)
        self._by_namespace: dict[str, list[str]] = {}
        for queue in self.queues.values():
            spec = queue.spec
            by_class = class_values.get(spec.priority_class or "", 0)
            queue.priority = by_class if spec.priority is None else spec.priority
            queue.warnings += spec.warnings
            if spec.namespace:
                self._by_namespace.setdefault(spec.namespace, []).append(queue.key)
            if queue is not self.root:
                queue.parent = self._parent_of(queue)
                queue.parent.children.append(queue)
        self.top_down = list(self.root.subtree())
        for queue in self.top_down:
            queue.lineage = (queue, *(queue.parent.lineage if queue.parent else ()))
        self.depth = max(len(queue.lineage) for queue in self.queues.values()) - 1

    def resolve(self, namespace: str, name: str | None, scope: QueueScope | None) -> str:
        """The key of the queue that a job in this namespace means, whether or not it exists."""
        own = () if scope == "Cluster" else self._by_namespace.get(namespace, ())
        if name is None:
            if len(own) == 1:
                return own[0]
            name = DEFAULT
        if scope == "Namespaced" or f"{namespace}/{name}" in own:
            return f"{namespace}/{name}"
        # A slash must not reach into another namespace's queues.
        return f"/{name}" if "/" in name else name

    def names_for(self, namespace: str) -> list[str]:
        """The queues that a job in this namespace could name."""
        return [
            queue.spec.name
            for queue in self.queues.values()
            if not queue.children and queue.spec.namespace in (None, namespace)
        ]

    def _parent_of(self, queue: Queue) -> Queue:
        name = queue.spec.parent or ROOT
        parent = ancestor = self.queues.get(name)
        while ancestor is not None and ancestor is not queue:
            ancestor = ancestor.parent
        if parent is not None and ancestor is None:
            return parent
        fault = "does not exist" if parent is None else "is also its descendant"
        queue.warnings.append(f"parent: queue {name} {fault}")
        return self.root
