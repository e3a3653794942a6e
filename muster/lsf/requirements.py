"""LSF's resource requirement string: `select[...] rusage[...] span[...]`."""

import re

from muster.lsf import units
from muster.lsf.gpus import request_gpus
from muster.lsf.request import LsfRequest
from muster.values.base import Json
from muster.values.pod_templates import first_container, section, set_resource

HOSTNAME = "kubernetes.io/hostname"
_SECTION = re.compile(r"\b(\w+)\s*\[([^\[\]]*)\]")
_CLAUSE = re.compile(r"""(!?)\s*([\w./-]+)\s*(?:(==|!=|>=|<=|=|>|<)\s*['"]?([\w.-]+)['"]?)?""")
_LOAD_INDEXES = frozenset(
    "r15s r1m r15m ut pg io ls it tmp swp swap mem maxmem maxswp maxtmp ncpus ngpus slots".split()  # noqa: SIM905
)
_AMOUNTS = {"mem": "memory", "tmp": "ephemeral-storage"}
_MAX_LENGTH = 4096
_MAX_TERMS = 64


def require(request: LsfRequest, text: str) -> None:
    """Add the string's requirements to those already made. Raises ValueError."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"is longer than {_MAX_LENGTH} characters")
    if bare := _SECTION.sub("", text).strip():
        _select(request, bare)
    for name, body in _SECTION.findall(text):
        if name == "select":
            _select(request, body)
        elif name == "rusage":
            _rusage(request, body)
        elif name == "span":
            _span(request, body)
        elif name == "order":
            request.warnings.append("order[] is ignored; the operator chooses how nodes are scored")
        else:
            raise ValueError(f"{name}[] is not supported; use select, rusage or span")


def require_nodes(template: Json, alternatives: list[Json]) -> None:
    """A node must suit one of these terms, as well as whatever the template asked before."""
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    selector = section(template, "spec", "affinity", "nodeAffinity", required)
    earlier = selector.get("nodeSelectorTerms") or [{}]
    if len(earlier) * len(alternatives) > _MAX_TERMS:
        raise ValueError(f"has more than {_MAX_TERMS} alternatives")
    selector["nodeSelectorTerms"] = [
        term | {part: [*term.get(part, ()), *rules] for part, rules in alternative.items()}
        for term in earlier
        for alternative in alternatives
    ]


def _select(request: LsfRequest, text: str) -> None:
    branches = _unwrap(text).split("||")
    terms = []
    for branch in branches:
        rules = []
        for clause in map(_unwrap, _unwrap(branch).split("&&")):
            match = _CLAUSE.fullmatch(clause)
            if not match or (match[1] and match[3]):
                raise ValueError(f"cannot read {clause[:60]!r}; use label==value with && and ||")
            negated, key, comparison, value = match.groups()
            if key in _AMOUNTS and comparison in (">", ">=") and len(branches) == 1:
                # Only a request makes sure that a node has this much free. `rusage` overrides it.
                amounts = section(first_container(request.template), "resources", "requests")
                amounts.setdefault(_AMOUNTS[key], units.memory(value))
            elif (key, value) not in (("type", "any"), ("type", "local")):
                rules.append(_rule(bool(negated), key, comparison, value))
        terms.append({"matchExpressions": rules})
    if all(term["matchExpressions"] for term in terms):
        require_nodes(request.template, terms)


def _unwrap(text: str) -> str:
    """Remove brackets that enclose the whole of `text`."""
    text = text.strip()
    while re.fullmatch(r"\((?:[^()]|\([^()]*\))*\)", text):
        text = text[1:-1].strip()
    return text


def _rule(negated: bool, key: str, comparison: str | None, value: str) -> Json:
    if key in _LOAD_INDEXES:
        raise ValueError(f"{key} is a load index, which Muster lacks; select on node labels")
    key = HOSTNAME if key == "hname" else key
    if comparison is None:
        return {"key": key, "operator": "DoesNotExist" if negated else "Exists"}
    if comparison in ("==", "=", "!="):
        return {"key": key, "operator": "NotIn" if comparison == "!=" else "In", "values": [value]}
    bound = units.whole(value) + {">=": -1, "<=": 1}.get(comparison, 0)
    return {"key": key, "operator": "Gt" if ">" in comparison else "Lt", "values": [str(bound)]}


def _rusage(request: LsfRequest, text: str) -> None:
    for part in re.split("[,:]", text):
        key, _, value = (word.strip() for word in part.partition("="))
        value = value.removesuffix("/task")
        if key in _AMOUNTS:
            set_resource(request.template, "requests", _AMOUNTS[key], units.memory(value))
        elif key == "ngpus_physical":
            request_gpus(request.template, f"num={value}")
        else:
            raise ValueError(f"rusage[{key[:60]}] is not supported; use mem, tmp or ngpus_physical")


def _span(request: LsfRequest, text: str) -> None:
    key, _, value = text.replace(" ", "").partition("=")
    if key == "ptile":
        request.per_node = units.whole(value, 1)
    elif (key, value) == ("hosts", "1"):
        section(request.fields, "topology")["required"] = HOSTNAME
    elif (key, value) != ("hosts", "-1"):
        raise ValueError(f"span[{text[:60]}] is not supported; use hosts=1 or ptile=N")
