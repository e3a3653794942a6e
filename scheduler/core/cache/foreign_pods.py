"""Other schedulers' pods: they take room, count against quotas, and are never evicted."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.accounting import Charge, ResourceState
from scheduler.core.model.disruption import PodHealth, read_health
from scheduler.core.model.quotas import QuotaAccount, scope_of
from scheduler.core.model.resources import Amounts, pod_limits, pod_requests
from scheduler.core.model.shared_pod import read_once
from scheduler.core.placement import Cluster, PlacedPodSet
from scheduler.core.policy.reservations import parse_time


class ForeignPod(NamedTuple):
    """A live pod that none of Muster's jobs accounts for."""

    account: QuotaAccount
    amounts: Amounts
    health: PodHealth | None
    """None for a stand-in, since budgets count the pod itself."""
    pod_set: PlacedPodSet | None
    gone_by: float | None
    """The end of its grace period, once it is terminating."""

    @property
    def charge(self) -> Charge:
        pod_sets = (self.pod_set,) if self.pod_set else ()
        return Charge(pod_sets, ((self.account, self.amounts),), self.amounts)


def is_stand_in(pod: Json) -> bool:
    """Whether it only charges quotas for an adopted pod. No real pod has a colon in its name."""
    return ":" in pod["metadata"]["name"]


@lru_cache(maxsize=4096)
def _shared(
    account: QuotaAccount, amounts: tuple[tuple[str, int], ...]
) -> tuple[QuotaAccount, Amounts]:
    """One copy for pods that are alike, which saves memory."""
    return account, dict(amounts)


class ForeignPods:
    """All such pods. It keeps them charged to their nodes and quotas."""

    def __init__(self, cluster: Cluster, states: tuple[ResourceState, ...]) -> None:
        self._cluster = cluster
        self._states = states
        self._pods: dict[str, dict[str, ForeignPod]] = {}
        self.terminating: dict[str, ForeignPod] = {}

    def put(self, obj: Json, *, present: bool) -> tuple[ForeignPod | None, ForeignPod | None]:
        """Store or drop a pod. Returns what was and what is now known of it."""
        metadata = obj["metadata"]
        namespace = metadata.get("namespace") or "default"
        key = read_once(obj, "key", lambda _: f"{namespace}/{metadata['name']}")
        pods = self._pods.setdefault(namespace, {})
        new = None
        if present and (obj.get("status") or {}).get("phase") not in ("Succeeded", "Failed"):
            deleted = metadata.get("deletionTimestamp")
            account, amounts = _shared(
                QuotaAccount(namespace, scope_of(obj)),
                tuple((pod_requests(obj) | pod_limits(obj)).items()),
            )
            health = None if is_stand_in(obj) else read_once(obj, "health", read_health)
            gone_by = parse_time(deleted) if deleted else None
            pod_set = self._cluster.set_pod(key, obj if obj["spec"].get("nodeName") else None)
            new = ForeignPod(account, amounts, health, pod_set, gone_by)
        else:
            self._cluster.set_pod(key, None)
        old = pods.pop(key, None)
        self.terminating.pop(key, None)
        for state in self._states:
            state.book(old.charge.usage if old else (), -1)
            state.book(new.charge.usage if new else (), 1)
        if new:
            pods[key] = new
            if new.gone_by is not None:
                self.terminating[key] = new
        return old, new

    def in_namespace(self, namespace: str) -> Iterator[ForeignPod]:
        return iter(self._pods.get(namespace, {}).values())
