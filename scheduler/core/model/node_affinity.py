"""The constraints that depend on a node alone: selectors, node affinity and taints."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.model.node import Node, Taint
from scheduler.core.model.objection import Objection, does, has, is_
from scheduler.core.model.selectors import Selector, matches, read_expressions, read_labels

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Toleration(NamedTuple):
    """A pod's toleration. An empty key or effect matches any."""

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
    """One term of a node affinity: requirements on a node's labels and on its name."""

    labels: Selector
    fields: Selector

    def matches(self, node: Node) -> bool:
        return (
            bool(self.labels or self.fields)
            and matches(self.labels, node.labels)
            and matches(self.fields, {"metadata.name": node.name})
        )


NodeTerms = tuple[NodeTerm, ...]
"""Any one term must match."""


@dataclass(frozen=True)
class Constraints:
    """A pod's node name, node selector, node affinity and tolerations."""

    node_name: str | None = None
    selector: Selector = ()
    affinity: NodeTerms | None = None
    tolerations: tuple[Toleration, ...] = ()
    preferred: tuple[tuple[int, NodeTerm], ...] = ()

    def objection(self, node: Node) -> Objection | None:
        """Why such a pod may not go on the node, worded to follow the node's name."""
        if not node.ready:
            return is_("not ready")
        if node.cordoned and not self._tolerates(_CORDON):
            return is_("cordoned")
        if self.node_name not in (None, node.name):
            return is_("not the pod's nodeName")
        return self.mismatch(node) or self.repulsion(node)

    def mismatch(self, node: Node) -> Objection | None:
        if not matches(self.selector, node.labels):
            return does("not match the node selector")
        if self.affinity is not None and not any(term.matches(node) for term in self.affinity):
            return does("not match the node affinity")
        return None

    def repulsion(self, node: Node) -> Objection | None:
        for taint in node.taints:
            if not taint.soft and not self._tolerates(taint):
                return has(f"the untolerated taint {taint}")
        return None

    def preference(self, node: Node) -> int:
        return sum(weight for weight, term in self.preferred if term.matches(node))

    def soft_taints(self, node: Node) -> int:
        return sum(taint.soft and not self._tolerates(taint) for taint in node.taints)

    def _tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    @cached_property
    def _hash(self) -> int:
        return hash((self.node_name, self.selector, self.affinity, self.tolerations))

    def __hash__(self) -> int:
        return self._hash


def read_node_terms(selector: Json | None) -> NodeTerms | None:
    """Read a `NodeSelector`."""
    if selector is None:
        return None
    return tuple(map(_read_term, selector.get("nodeSelectorTerms") or ()))


def read_constraints(spec: Json) -> Constraints:
    node_affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    tolerations = tuple(
        Toleration(
            item.get("key") or "",
            None if item.get("operator") == "Exists" else str(item.get("value") or ""),
            item.get("effect") or "",
        )
        for item in spec.get("tolerations") or ()
    )
    return Constraints(
        node_name=spec.get("nodeName") or None,
        selector=read_labels(spec.get("nodeSelector")),
        affinity=read_node_terms(node_affinity.get(REQUIRED)),
        tolerations=tolerations,
        preferred=tuple(
            (int(item["weight"]), _read_term(item.get("preference") or {}))
            for item in node_affinity.get(PREFERRED) or ()
        ),
    )


def _read_term(term: Json) -> NodeTerm:
    labels, fields = term.get("matchExpressions"), term.get("matchFields")
    return NodeTerm(read_expressions(labels), read_expressions(fields))
