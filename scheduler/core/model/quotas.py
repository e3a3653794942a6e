"""ResourceQuotas: which pods each covers, and what it allows."""

from dataclasses import dataclass
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.model.resources import Amounts, parse_amount
from scheduler.core.model.selectors import Requirement, Selector, matches

_PLAIN = ("cpu", "memory", "ephemeral-storage", "pods")
CLAIMS = "count/resourceclaims.resource.k8s.io"
DEVICES = ".deviceclass.resource.k8s.io/devices"
"""After a class's name, the devices that claims ask of it, whatever they get."""


class QuotaScope(NamedTuple):
    """The facts about a pod that a quota's scopes select on."""

    priority_class: str | None
    best_effort: bool
    terminating: bool

    def as_labels(self) -> dict[str, str]:
        labels = {
            "BestEffort" if self.best_effort else "NotBestEffort": "",
            "Terminating" if self.terminating else "NotTerminating": "",
        }
        return labels | ({"PriorityClass": self.priority_class} if self.priority_class else {})


class QuotaAccount(NamedTuple):
    """The pods of one namespace and scope. A quota's use is the sum of the accounts it covers."""

    namespace: str
    scope: QuotaScope


def scope_of(pod: Json) -> QuotaScope:
    spec = pod.get("spec") or {}
    holders = [spec, *(spec.get("containers") or ()), *(spec.get("initContainers") or ())]
    sized = any(
        name in ((holder.get("resources") or {}).get(kind) or ())
        for holder in holders
        for kind in ("requests", "limits")
        for name in ("cpu", "memory")
    )
    terminating = spec.get("activeDeadlineSeconds") is not None
    return QuotaScope(spec.get("priorityClassName") or None, not sized, terminating)


@dataclass(frozen=True, slots=True)
class Quota:
    """A ResourceQuota's limits on pods, and the scopes that it applies to."""

    name: str
    hard: Amounts
    """Only what pods use: requests under the resource's own name, and the rest under the key."""
    scopes: Selector

    def covers(self, scope: QuotaScope) -> bool:
        return not self.scopes or matches(self.scopes, scope.as_labels())


def read_quota(obj: Json) -> Quota:
    spec = obj.get("spec") or {}
    hard: Amounts = {}
    for key, quantity in (spec.get("hard") or {}).items():
        if name := _resource(key):
            amount = parse_amount(name, quantity)
            hard[name] = min(amount, hard.get(name, amount))
    scopes = [Requirement(name, "Exists") for name in spec.get("scopes") or ()]
    scopes += [
        Requirement(item["scopeName"], item["operator"], tuple(item.get("values") or ()))
        for item in (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
    ]
    if scopes:  # No claim is in any scope.
        hard = {name: n for name, n in hard.items() if not _is_of_claims(name)}
    return Quota(obj["metadata"]["name"], hard, tuple(scopes))


def _is_of_claims(key: str) -> bool:
    return key == CLAIMS or key.endswith(DEVICES)


def _resource(key: str) -> str | None:
    if key == "count/pods":
        return "pods"
    if key in _PLAIN or _is_of_claims(key) or key.startswith(("hugepages-", "limits.")):
        return key
    if key.startswith("requests.") and key != "requests.storage":
        return key.removeprefix("requests.")
    return None
