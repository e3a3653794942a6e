"""The constraints that depend on a node alone: selectors, node affinity and taints."""

from dataclasses import dataclass
from typing import NamedTuple

from muster.base import Json
from scheduler.core.placement.nodes import Node, Taint
from scheduler.core.selectors import Selector, matches, read_expressions, read_labels

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Toleration(NamedTuple):
    key: str
    value: str | None
    """None tolerates any value."""
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and self.value in (None, taint.value)
        )


class NodeTerm(NamedTuple):
    labels: Selector
    fields: Selector

    def matches(self, node: Node) -> bool:
        return (
            bool(self.labels or self.fields)
            and matches(self.labels, node.labels)
            and matches(self.fields, {"metadata.name": node.name})
        )


@dataclass(frozen=True, slots=True)
class Constraints:
    node_name: str | None = None
    selector: Selector = ()
    affinity: tuple[NodeTerm, ...] | None = None
    """Any one term must match."""
    tolerations: tuple[Toleration, ...] = ()

    def objection(self, node: Node) -> str | None:
        """Why such a pod may not go on the node, worded to follow the node's name."""
        if not node.ready:
            return "is not ready"
        if node.cordoned and not self._tolerates(_CORDON):
            return "is cordoned"
        if self.node_name not in (None, node.name):
            return "is not the pod's nodeName"
        if not matches(self.selector, node.labels):
            return "does not match the node selector"
        if self.affinity is not None and not any(term.matches(node) for term in self.affinity):
            return "does not match the node affinity"
        for taint in node.taints:
            if taint.effect != "PreferNoSchedule" and not self._tolerates(taint):
                return f"has the untolerated taint {taint}"
        return None

    def _tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


def read_constraints(spec: Json) -> Constraints:
    node_affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    terms = None
    if required is not None:
        terms = tuple(
            NodeTerm(
                read_expressions(term.get("matchExpressions")),
                read_expressions(term.get("matchFields")),
            )
            for term in required.get("nodeSelectorTerms") or ()
        )
    tolerations = tuple(
        Toleration(
            item.get("key") or "",
            None if item.get("operator") == "Exists" else str(item.get("value") or ""),
            item.get("effect") or "",
        )
        for item in spec.get("tolerations") or ()
    )
    selector = read_labels(spec.get("nodeSelector"))
    return Constraints(spec.get("nodeName") or None, selector, terms, tolerations)
