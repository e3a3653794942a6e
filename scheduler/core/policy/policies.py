"""The objects that set the rules: queues, priority classes, quotas, budgets and reservations."""

import difflib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from muster.values.base import Json
from scheduler.core.model.disruption import DisruptionBudget, read_budget
from scheduler.core.model.gang import Gang
from scheduler.core.model.quotas import Quota, read_quota
from scheduler.core.policy.queues import QueueSpec, QueueTree, queue_key, read_queue
from scheduler.core.policy.reservations import Reservation, read_reservation


class PriorityClass(NamedTuple):
    """A Kubernetes PriorityClass."""

    value: int
    may_preempt: bool = True
    is_default: bool = False


class AdmissionFailure(NamedTuple):
    """Why a job cannot be considered at all."""

    field: str
    reason: str
    message: str


_NO_CLASS = PriorityClass(0)
_BUILT_IN = {
    "system-cluster-critical": PriorityClass(2_000_000_000),
    "system-node-critical": PriorityClass(2_000_001_000),
}


def _read_class(obj: Json) -> PriorityClass:
    may_preempt = obj.get("preemptionPolicy") != "Never"
    return PriorityClass(int(obj.get("value") or 0), may_preempt, obj.get("globalDefault") is True)


class Policies:
    """The stored policy objects, and what they make of a job."""

    KINDS = ("Queue", "PriorityClass", "ResourceQuota", "PodDisruptionBudget", "Reservation")

    def __init__(self, orders: Collection[str]) -> None:
        self._orders = orders
        self._queue_specs: dict[str, QueueSpec] = {}
        self._classes = dict(_BUILT_IN)
        self._default_class = _NO_CLASS
        self.quotas: dict[str, dict[str, Quota]] = {}
        self.budgets: dict[str, dict[str, DisruptionBudget]] = {}
        self.reservations: dict[str, Reservation] = {}
        self.tree = QueueTree({}, {})

    def put(self, obj: Json, *, present: bool) -> bool:
        """Store or drop an object. Returns whether that changed anything."""
        key, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace") or "default"
        store: dict[str, Any]
        read: Callable[[Json], object]
        match obj["kind"]:
            case "Queue":
                key = queue_key(obj)
                store, read = self._queue_specs, lambda each: read_queue(each, self._orders)
            case "PriorityClass":
                store, read = self._classes, _read_class
            case "ResourceQuota":
                store, read = self.quotas.setdefault(namespace, {}), read_quota
            case "PodDisruptionBudget":
                store, read = self.budgets.setdefault(namespace, {}), read_budget
            case _:
                store, read = self.reservations, read_reservation
        if not present:
            return store.pop(key, None) is not None
        value: Any = read(obj)
        changed: bool = store.get(key) != value
        store[key] = value
        return changed

    def rebuild(self) -> None:
        values = {name: each.value for name, each in self._classes.items()}
        self.tree = QueueTree(self._queue_specs, values)
        defaults = [each for each in self._classes.values() if each.is_default]
        self._default_class = min(defaults, default=_NO_CLASS)

    def priority_of(self, gang: Gang) -> tuple[int, bool]:
        """The job's priority, and whether it may preempt."""
        named = self._classes.get(gang.priority_class or "", self._default_class)
        may_preempt = gang.preemption.may_preempt
        return (
            named.value if gang.priority is None else gang.priority,
            named.may_preempt if may_preempt is None else may_preempt,
        )

    def is_guarded(self, gang: Gang) -> bool:
        """Whether a disruption budget would keep the job from being evicted whole."""
        for budget in self.budgets.get(gang.namespace, {}).values():
            pods = sum(t.replicas for t in gang.tasks if budget.covers(gang.labels_of(t)))
            if pods and budget.allowance(pods, pods) < pods:
                return True
        return False

    def problem(self, gang: Gang, queue_key: str, *, running: bool) -> AdmissionFailure | None:
        queue = self.tree.queues.get(queue_key)
        if queue is None:
            names = self.tree.names_for(gang.namespace)
            return AdmissionFailure(
                "queue", "QueueNotFound", _unknown("queue", gang.queue or "", names)
            )
        if queue.closed and not running:
            closed = next(each.spec.name for each in queue.lineage if each.spec.closed)
            return AdmissionFailure("queue", "QueueClosed", f"queue {closed} is closed")
        if spec := queue.misconfigured:
            cause = f"queue {spec.name} starts nothing until an operator mends its annotation"
            return AdmissionFailure("queue", "QueueMisconfigured", f"{cause} {spec.cap_fault}")
        if gang.reservation is not None:
            reservation = self.reservations.get(gang.reservation)
            if reservation is None:
                message = _unknown("reservation", gang.reservation, self.reservations)
                return AdmissionFailure("reservation", "ReservationNotFound", message)
            if not reservation.admits(gang.namespace, queue.key, gang.group):
                message = (
                    f"reservation {reservation.name} is for other namespaces, queues or groups"
                )
                return AdmissionFailure("reservation", "ReservationForbidden", message)
        return None

    def refusal(self, gang: Gang, queue_key: str) -> AdmissionFailure | None:
        """Why a new job is not accepted. Stricter than `problem`, which is for accepted jobs."""
        if problem := self.problem(gang, queue_key, running=False):
            return problem
        if children := self.tree.queues[queue_key].children:
            names = ", ".join(child.spec.name for child in children[:5])
            message = f"queue {queue_key} has child queues; use one of them, such as {names}"
            return AdmissionFailure("queue", "QueueNotLeaf", message)
        if gang.priority_class is not None and gang.priority_class not in self._classes:
            names_known = self._classes.keys() - _BUILT_IN.keys()
            message = _unknown("priority class", gang.priority_class, names_known)
            return AdmissionFailure("priorityClassName", "PriorityClassNotFound", message)
        return None


def _unknown(kind: str, name: str, names: Collection[str]) -> str:
    message = f"there is no {kind} {name!r}"
    if nearest := difflib.get_close_matches(name, sorted(names), 1):
        return f"{message}; did you mean {nearest[0]!r}?"
    return f"{message} (choose from {', '.join(sorted(names)[:8])})" if names else message
