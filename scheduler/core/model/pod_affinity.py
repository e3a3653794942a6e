"""A pod's rules about other pods: affinity, anti-affinity, topology spread and host ports."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from muster.values.base import Json
from scheduler.core.model.node_affinity import PREFERRED, REQUIRED
from scheduler.core.model.selectors import Requirement, Selector, matches, read_selector

Labels = Mapping[str, str]
"""A pod's labels, with the two facts below under keys that no real label can have."""
NAMESPACE = " namespace"
TERMINATING = " terminating"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
JOB_LABEL = "muster.sh/job"

Namespaces = Mapping[str, Mapping[str, str]]
"""Each namespace's labels."""
_ANY_ADDRESS = "0.0.0.0"


class Term(NamedTuple):
    """Selects pods by their labels and their namespace."""

    selector: Selector | None
    """None selects no pod."""
    namespaces: frozenset[str] = frozenset()
    namespace_selector: Selector | None = None

    def matches(self, labels: Labels, namespaces: Namespaces) -> bool:
        if self.selector is None or not matches(self.selector, labels):
            return False
        name = labels.get(NAMESPACE, "")
        if name in self.namespaces or self.namespace_selector is None:
            return name in self.namespaces
        own = {**namespaces.get(name, {}), NAMESPACE_NAME: name}
        return matches(self.namespace_selector, own)

    @property
    def anchor(self) -> Requirement | None:
        """A label that all its pods have, to look them up by. A job's name narrows it most."""
        listed = [each for each in self.selector or () if each.operator == "In"]
        return max(listed, key=lambda each: "job" in each.key, default=None)


class AffinityTerm(NamedTuple):
    """A pod affinity or anti-affinity: be near these pods, or not, by the node label `key`."""

    term: Term
    key: str
    weight: int = 0
    """0 for a required term, above 0 for a preferred affinity, below 0 for an anti-affinity."""


class TopologySpread(NamedTuple):
    """One of a pod's `topologySpreadConstraints`."""

    term: Term
    key: str
    max_skew: int
    min_domains: int
    required: bool
    honours_affinity: bool
    honours_taints: bool


class Port(NamedTuple):
    """A host port that a pod uses."""

    protocol: str
    number: int
    address: str | None
    """None stands for the port's use on whichever address."""

    @property
    def rivals(self) -> tuple["Port", ...]:
        if self.address == _ANY_ADDRESS:
            return (self._replace(address=None),)
        return self, self._replace(address=_ANY_ADDRESS)


class InterPodRules(NamedTuple):
    """All of one pod's rules that depend on where other pods are."""

    affinity: tuple[AffinityTerm, ...] = ()
    """Required."""
    symmetric: tuple[AffinityTerm, ...] = ()
    """Required anti-affinity, and preferences. They also bind pods that arrive later."""
    spread: tuple[TopologySpread, ...] = ()
    ports: tuple[Port, ...] = ()

    def keys(self, *, required: bool = False) -> Iterator[str]:
        """The pod labels that the rules read."""
        terms = [each.term for each in self.affinity]
        terms += [each.term for each in self.symmetric if not (required and each.weight)]
        terms += [each.term for each in self.spread if each.required or not required]
        return (requirement.key for term in terms for requirement in term.selector or ())


def read_inter_pod_rules(spec: Json, labels: Labels) -> InterPodRules | None:
    affinity = spec.get("affinity") or {}
    drawn, repelled = (affinity.get(kind) or {} for kind in ("podAffinity", "podAntiAffinity"))
    symmetric = [_affinity_term(term, labels) for term in repelled.get(REQUIRED) or ()]
    symmetric += [
        _affinity_term(item["podAffinityTerm"], labels, sign * int(item["weight"]))
        for kind, sign in ((drawn, 1), (repelled, -1))
        for item in kind.get(PREFERRED) or ()
        if item["weight"]
    ]
    found = InterPodRules(
        tuple([_affinity_term(term, labels) for term in drawn.get(REQUIRED) or ()]),
        tuple(symmetric),
        tuple([_spread(item, labels) for item in spec.get("topologySpreadConstraints") or ()]),
        _ports(spec),
    )
    return found if any(found) else None


def host_ports(spec: Json, container: Json) -> list[Json]:
    ports = container.get("ports") or ()
    if spec.get("hostNetwork"):
        return [
            port | {"hostPort": port.get("hostPort") or port.get("containerPort")} for port in ports
        ]
    return [port for port in ports if port.get("hostPort")]


def _ports(spec: Json) -> tuple[Port, ...]:
    sidecars = [c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always"]
    return tuple(
        Port(
            port.get("protocol") or "TCP", int(port["hostPort"]), port.get("hostIP") or _ANY_ADDRESS
        )
        for container in (*sidecars, *(spec.get("containers") or ()))
        for port in host_ports(spec, container)
    )


def _selector(item: Json, labels: Labels) -> Selector | None:
    if item.get("labelSelector") is None:
        return None
    own = [
        Requirement(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in item.get(field) or ()
        if key in labels
    ]
    return tuple(sorted({*read_selector(item["labelSelector"]), *own}))


def _affinity_term(item: Json, labels: Labels, weight: int = 0) -> AffinityTerm:
    names, by_label = frozenset(item.get("namespaces") or ()), item.get("namespaceSelector")
    if not names and by_label is None:
        names = frozenset([labels[NAMESPACE]])
    chosen = None if by_label is None else read_selector(by_label)
    return AffinityTerm(Term(_selector(item, labels), names, chosen), item["topologyKey"], weight)


def _spread(item: Json, labels: Labels) -> TopologySpread:
    # As in kube-scheduler, an empty selector counts no pod, and terminating pods never count.
    selector = _selector(item, labels)
    counted = (*selector, Requirement(TERMINATING, "DoesNotExist")) if selector else None
    if (max_skew := int(item["maxSkew"])) < 1:
        raise ValueError("topologySpreadConstraints.maxSkew must be at least 1")
    return TopologySpread(
        term=Term(counted, frozenset([labels[NAMESPACE]])),
        key=item["topologyKey"],
        max_skew=max_skew,
        min_domains=int(item.get("minDomains") or 1),
        required=item.get("whenUnsatisfiable") != "ScheduleAnyway",
        honours_affinity=item.get("nodeAffinityPolicy") != "Ignore",
        honours_taints=item.get("nodeTaintsPolicy") == "Honor",
    )
