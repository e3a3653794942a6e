"""Describes a job's pods to an autoscaler: only what bears on which nodes, and how many.

The description has none of the tenant's labels, images or secrets, and means the same in any
namespace.
"""

from collections.abc import Iterable, Iterator

from muster.values.base import Json
from scheduler.core import format_amount
from scheduler.core.model.gang import GangTask
from scheduler.core.model.node_affinity import REQUIRED
from scheduler.core.model.pod_affinity import JOB_LABEL, AffinityTerm, InterPodRules, Term
from scheduler.core.model.scale_up import PodsWanted
from scheduler.core.model.selectors import Requirement, Selector
from scheduler.records.record import JobRecord

REQUEST_LABEL = "muster.sh/scale-up"
_TASK_LABEL = "muster.sh/scale-up-task"
_HOST = "kubernetes.io/hostname"
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def pod_template(record: JobRecord, request: str, wanted: PodsWanted) -> Json:
    """No pod that is made from it ever runs, so its image is never pulled."""
    task = next(each for each in record.core_gang.tasks if each.name == wanted.task)
    given = next(each for each in record.gang.tasks if each.name == wanted.task).template["spec"]
    requests = {name: format_amount(name, n) for name, n in task.shape.requests if name != "pods"}
    resources = {"requests": requests, "limits": requests}
    container = {"name": "main", "image": "pause", "securityContext": _RESTRICTED}
    rules = _PodRules(record, request, task)
    affinity = {
        "nodeAffinity": _node_affinity(wanted.node_terms, task.shape.constraints.selector),
        "podAffinity": list(rules.together()),
        "podAntiAffinity": list(rules.apart()),
    }
    spec = {
        "containers": [container | {"resources": resources}],
        "nodeSelector": given.get("nodeSelector"),
        "tolerations": given.get("tolerations"),
        "affinity": {kind: {REQUIRED: terms} for kind, terms in affinity.items() if terms},
        "topologySpreadConstraints": list(rules.spread()),
    }
    return {
        "metadata": {"labels": {REQUEST_LABEL: request, _TASK_LABEL: task.name}},
        "spec": {field: value for field, value in spec.items() if value}
        | {"automountServiceAccountToken": False},
    }


def kept_off(template: Json, nodes: Iterable[str]) -> Json:
    """The template, for none of these nodes."""
    # A requirement on a field takes one value.
    fields = [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in nodes]
    if not fields:
        return template
    affinity = template["spec"].get("affinity", {})
    own = affinity.get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms", [{}])
    required = {"nodeSelectorTerms": [term | {"matchFields": fields} for term in own]}
    narrowed = affinity | {"nodeAffinity": {REQUIRED: required}}
    return template | {"spec": template["spec"] | {"affinity": narrowed}}


def _node_affinity(terms: tuple[Selector, ...], node_selector: Selector) -> Json | None:
    rest = [[each for each in term if each not in node_selector] for term in terms]
    return {"nodeSelectorTerms": list(map(_expressions, rest))} if all(rest) else None


def _expressions(selector: Iterable[Requirement]) -> Json:
    return {
        "matchExpressions": [
            {"key": key, "operator": operator} | ({"values": list(values)} if values else {})
            for key, operator, values in selector
        ]
    }


class _PodRules:
    """A task's required rules about other pods. Those about its own gang select the stand-ins."""

    def __init__(self, record: JobRecord, request: str, task: GangTask) -> None:
        self._record, self._gang, self._task = record, record.core_gang, task
        self._request = Requirement(REQUEST_LABEL, "In", (request,))
        self._rules = task.shape.inter_pod or InterPodRules()

    def together(self) -> Iterator[Json]:
        is_growing = bool(self._record.allocation.members)
        for rule in self._rules.affinity:
            own = None if is_growing else self._own(rule.term)
            yield _near(own, rule.key) if own else _as_written(rule)
        job = Requirement(JOB_LABEL, "In", (self._gang.name,))
        for topology, tasks in (
            (self._gang.rules.topology, ()),
            (self._task.shape.topology, (self._task.name,)),
        ):
            if not (topology and isinstance(key := topology.required, str)):
                continue
            if is_growing:
                running = (job, *_among("muster.sh/task", tasks))
                yield _near(running, key) | {"namespaces": [self._gang.namespace]}
            else:
                yield _near((self._request, *_among(_TASK_LABEL, tasks)), key)

    def apart(self) -> Iterator[Json]:
        for rule in self._rules.symmetric:
            if not rule.weight and rule.term.selector is not None:
                yield _as_written(rule)
                if own := self._own(rule.term):
                    yield _near(own, rule.key)
        if self._rules.ports:  # Pod security may forbid the ports themselves.
            yield _near((self._request, *_among(_TASK_LABEL, [self._task.name])), _HOST)
        if self._gang.exclusive:
            for label, own_name in (JOB_LABEL, self._gang.name), (REQUEST_LABEL, *self._request[2]):
                others = Requirement(label, "Exists"), Requirement(label, "NotIn", (own_name,))
                yield _near(others, _HOST) | {"namespaceSelector": {}}

    def spread(self) -> Iterator[Json]:
        by_key = {rule.key: rule for rule in self._rules.spread if rule.required}
        for key, rule in by_key.items():
            if own := self._own(rule.term):
                yield _near(own, key) | {
                    "maxSkew": rule.max_skew,
                    "minDomains": rule.min_domains,
                    "whenUnsatisfiable": "DoNotSchedule",
                }

    def _own(self, term: Term) -> Selector | None:
        gang = self._gang
        tasks = [task.name for task in gang.tasks if term.matches(gang.labels_of(task), {})]
        return (self._request, *_among(_TASK_LABEL, tasks)) if tasks else None


def _among(label: str, values: Iterable[str]) -> Selector:
    listed = tuple(values)
    return (Requirement(label, "In", listed),) if listed else ()


def _near(selector: Selector, key: str) -> Json:
    return {"labelSelector": _expressions(selector), "topologyKey": key}


def _as_written(rule: AffinityTerm) -> Json:
    selector, namespaces, by_label = rule.term
    term: Json = {"topologyKey": rule.key} if selector is None else _near(selector, rule.key)
    if namespaces:
        term["namespaces"] = sorted(namespaces)
    return term if by_label is None else term | {"namespaceSelector": _expressions(by_label)}
