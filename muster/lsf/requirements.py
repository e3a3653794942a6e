"""LSF's resource requirement string: `select[...] rusage[...] span[...]`."""

import re

from muster.lsf import units
from muster.lsf.request import LsfRequest
from muster.values.base import Json
from muster.values.pod_templates import first_container, section, set_resource

HOSTNAME = "kubernetes.io/hostname"
_SECTION = re.compile(r"\b(\w+)\s*\[([^\[\]]*)\]")
_CLAUSE = re.compile(r"""(!?)\s*([\w./-]+)\s*(?:(==|!=|>=|<=|=|>|<)\s*['"]?([\w.-]+)['"]?)?""")
_LOAD_INDEXES = frozenset(
    """r15s r1m r15m ut pg io ls it tmp swp swap mem maxmem maxswp maxtmp ncpus ncores nprocs slots
    maxslots cpuf status""".split()  # noqa: SIM905
)
_AMOUNTS = {"mem": "memory", "tmp": "ephemeral-storage"}
_GPU_COUNTS = ("ngpus", "ngpus_physical", "ngpus_excl_p", "ngpus_excl_t", "ngpus_shared", "gpu")
_GPU_TRAITS = {"gpu_model0": "gmodel", "gpu_mtotal0": "gmem"}
_ARCHITECTURES = {"x86_64": "amd64", "linux64": "amd64", "linuxppc64le": "ppc64le"}
_UNHEEDED = {
    "order": "the operator chooses how nodes are scored",
    "same": "select the nodes by their labels",
    "cu": "a native job's topology keeps it within a rack",
}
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
        elif name == "affinity":
            _affinity(request, body)
        elif name in _UNHEEDED:
            request.warnings.append(f"{name}[] is ignored; {_UNHEEDED[name]}")
        else:
            raise ValueError(f"{name}[] is not supported; use select, rusage, span or affinity")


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
                amounts.setdefault(_AMOUNTS[key], request.size(value))
            elif (
                key in _GPU_TRAITS
                and comparison not in (None, "!=", "<", "<=")
                and not branches[1:]
            ):
                request.gpus |= {_GPU_TRAITS[key]: value, "j_exclusive": "yes"}
            elif key in _LOAD_INDEXES:
                request.warnings.append(f"select[{key}] is ignored: Muster has no load indexes")
            elif key.startswith("ngpus"):
                continue  # The request for GPUs finds a node that has them.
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
    if key == "type" and value and value.lower() in _ARCHITECTURES:
        key, value = "kubernetes.io/arch", _ARCHITECTURES[value.lower()]
    key = HOSTNAME if key == "hname" else key
    if comparison is None:
        return {"key": key, "operator": "DoesNotExist" if negated else "Exists"}
    if comparison in ("==", "=", "!="):
        return {"key": key, "operator": "NotIn" if comparison == "!=" else "In", "values": [value]}
    bound = units.whole(value) + {">=": -1, "<=": 1}.get(comparison, 0)
    return {"key": key, "operator": "Gt" if ">" in comparison else "Lt", "values": [str(bound)]}


def _rusage(request: LsfRequest, text: str) -> None:
    for part in filter(str.strip, re.split("[,:]", text)):
        key, _, value = (word.strip() for word in part.partition("="))
        amount, _, scope = value.partition("/")
        if scope not in ("", "task", "host", "job"):
            raise ValueError(f"rusage[{part[:60]}]: an amount is for each /task, /host or /job")
        if key in _AMOUNTS:
            set_resource(request.template, "requests", _AMOUNTS[key], request.size(amount))
            request.scopes[_AMOUNTS[key]] = scope or "host"
        elif key in _GPU_COUNTS:
            count = units.whole(re.sub(r"\.0*$", "", amount))
            request.gpus["num"] = f"{count}/{scope or 'host'}"
        elif key in ("gmodel", "gmem", "nvlink", "glink"):
            request.gpus[key] = value
        elif key in ("swp", "swap", "duration", "decay", "ut"):
            request.warnings.append(f"rusage[{key}] is ignored")
        else:
            raise ValueError(f"rusage[{key[:60]}] is not supported; use mem, tmp or ngpus_physical")


def _affinity(request: LsfRequest, text: str) -> None:
    """Each slot gets the cores. Which ones they are is up to the kubelet."""
    unit, *binding = text.replace(" ", "").split(":")
    match = re.fullmatch(r"(?:core|thread)(?:\(([0-9]{1,4})(,.*)?\))?(?:\*([0-9]{1,4}))?", unit)
    if not match:
        raise ValueError(f"affinity[{unit[:60]}] is not supported; use core(N) or thread(N)")
    cores = units.whole(match[1] or "1", 1) * units.whole(match[3] or "1", 1)
    set_resource(request.template, "requests", "cpu", str(cores))
    if binding or match[2]:
        request.warnings.append("affinity[]: only the number of cores is used")


def _span(request: LsfRequest, text: str) -> None:
    key, _, value = text.replace(" ", "").partition("=")
    if key == "stripe" or value.strip("'") == "!":
        request.warnings.append(f"span[{text[:60]}] is ignored; use ptile=N")
    elif key in ("ptile", "block"):
        request.per_node = units.whole(value, 1)
    elif (key, value) == ("hosts", "1"):
        section(request.fields, "topology")["required"] = HOSTNAME
    elif (key, value) != ("hosts", "-1"):
        raise ValueError(f"span[{text[:60]}] is not supported; use hosts=1 or ptile=N")
