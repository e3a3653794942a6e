"""What ResourceQuotas count of the claims that none of Muster's jobs is charged for."""

from collections import defaultdict

from muster.values.base import Json
from scheduler.core.cache.foreign_pods import is_stand_in
from scheduler.core.model.claims import quota_use_of
from scheduler.core.model.resources import Amounts, total


class ForeignClaims:
    """Kubernetes counts a claim for as long as it exists, allocated or not.

    One that was made for a pod of Muster's is charged with that pod's slot instead.
    """

    def __init__(self) -> None:
        self._claims: dict[str, dict[str, tuple[str | None, Amounts]]] = defaultdict(dict)
        """By namespace and name: the UID of the pod that it was made for, and what it counts."""
        self._pods: dict[tuple[str, str], str] = {}
        """The UIDs of other schedulers' and adopted pods that have claims."""
        self._used: dict[str, Amounts] = {}

    def put(self, obj: Json, *, present: bool) -> bool:
        """Store or drop a claim or a pod. Returns whether a quota may have more left now."""
        metadata = obj["metadata"]
        namespace, name = metadata.get("namespace") or "default", metadata["name"]
        self._used.pop(namespace, None)
        if obj["kind"] == "Pod":
            uid = name.rpartition(":")[2] if is_stand_in(obj) else metadata.get("uid", "")
            before = self._pods.pop((namespace, name), None)
            if present:
                self._pods[namespace, name] = uid
            return before is not None and not present
        old = self._claims[namespace].pop(name, None)
        if present:
            owners = metadata.get("ownerReferences") or ()
            owner = next((each.get("uid") for each in owners if each.get("kind") == "Pod"), None)
            self._claims[namespace][name] = owner, quota_use_of(obj)
        return old is not None and old != self._claims[namespace].get(name)

    def used(self, namespace: str) -> Amounts:
        if not (claims := self._claims.get(namespace)):
            return {}
        if namespace not in self._used:
            foreign = {None, *self._pods.values()}
            self._used[namespace] = total(use for pod, use in claims.values() if pod in foreign)
        return self._used[namespace]
