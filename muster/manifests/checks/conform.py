"""Checks a value against a shape, and returns it with each scalar in its field's own type."""

import re
from collections.abc import Mapping
from typing import Any

from muster.manifests.parsing.problems import FieldError, Reading, join, nearest
from muster.manifests.parsing.shapes import SHAPES
from muster.manifests.parsing.values import resolve
from muster.values.base import Json
from muster.values.quantity import parse_quantity
from muster.values.scalars import as_text

_HOMES = {
    "PodTemplate": {
        "PodSpec": "under template.spec",
        "Metadata": "under metadata",
        "Container": "in a container",
    },
    "Metadata": {"PodTemplate": "beside metadata, not under it"},
    "PodSpec": {"Container": "in a container", "Metadata": "under metadata"},
    "Container": {"PodSpec": "in the pod's spec", "Resources": "under resources"},
}
"""Where a field belongs that is often indented wrongly."""
_OF_THE_JOB = (
    *("backoffLimit", "parallelism", "completions", "completionMode", "ttlSecondsAfterFinished"),
    *("replicas", "minAvailable", "maxRetry", "queue", "policies"),
)
_MISSPELT = 0.78
"""Less like a known field than this, a field may be one that Kubernetes has added since."""


def conform(value: Any, kind: str, path: str, reading: Reading) -> Any:
    if kind == "any":
        return resolve(value)
    if kind in SHAPES:
        return conform_fields(value, SHAPES[kind], path, reading, _HOMES.get(kind))
    if kind[0] == "[":
        items = enumerate(_expect(value, list, "a list", path))
        return [conform(item, kind[1:-1], f"{path}[{at}]", reading) for at, item in items]
    if kind[0] == "{":
        entries = _expect(value, dict, "a mapping", path).items()
        return {key: conform(item, kind[1:-1], join(path, key), reading) for key, item in entries}
    if kind == "bool":
        value = {"true": True, "false": False}.get(str(value), resolve(value))
        return _expect(value, bool, "true or false", path)
    if kind == "int":
        return _integer(resolve(value), path)
    text = str(_expect(as_text(value), str, "text" if kind == "text" else "a quantity", path))
    return text if kind == "text" else _quantity(text.strip(), path)


def conform_fields(
    value: Any,
    fields: Mapping[str, str],
    path: str,
    reading: Reading,
    homes: Mapping[str, str] | None = None,
) -> Json:
    result = {}
    for name, item in _expect(value, dict, "a mapping", path).items():
        if name in fields:
            result[name] = conform(item, fields[name], f"{path}.{name}".lstrip("."), reading)
            continue
        where = join(path, name)
        home = next((home for shape, home in (homes or {}).items() if name in SHAPES[shape]), None)
        if reading.legacy and fields is SHAPES["PodTemplate"] and home == "in a container":
            home = None
        if home and name == "imagePullPolicy":
            reading.warn(where, f"ignored, since it belongs {home}")
        elif home:
            raise FieldError(where, f"unknown field here; it belongs {home}")
        elif homes and name in _OF_THE_JOB and not reading.legacy:
            raise FieldError(where, "unknown field here; it belongs outside the pod's template")
        elif close := nearest(name, fields, _MISSPELT) or _one_slip_from(name, fields):
            raise FieldError(where, f"unknown field; did you mean {close!r}?")
        elif not re.fullmatch(r"[a-z][A-Za-z0-9]*", name) or fields is SHAPES["Resources"]:
            raise FieldError(where, f"unknown field; expected one of {', '.join(fields)}")
        else:
            reading.warn(where, "is not a field that Muster knows, so Kubernetes will judge it")
            result[name] = resolve(item)
    return result


def _one_slip_from(name: str, fields: Mapping[str, str]) -> str | None:
    """Short names are too short for a likeness score: find swapped or mistyped letters."""
    for field in fields:
        if len(field) == len(name):
            differing = sum(ours != theirs for ours, theirs in zip(field, name, strict=True))
            if differing == 1 or sorted(field) == sorted(name):
                return field
    return None


def _expect(value: Any, expected: type, words: str, path: str) -> Any:
    if isinstance(value, expected):
        return value
    given = {dict: "a mapping", list: "a list", type(None): "nothing"}.get(type(value))
    raise FieldError(path, f"expected {words}, not {given or repr(value)[:60]}")


def _integer(value: Any, path: str) -> int:
    if not isinstance(value, dict | list) and re.fullmatch(r"-?[0-9]{1,18}(\.0)?", str(value)):
        return int(str(value).removesuffix(".0"))
    raise FieldError(path, f"expected a whole number, not {value!r:.60}")


def _quantity(text: str, path: str) -> str:
    try:
        amount = parse_quantity(text)
    except ValueError as error:
        raise FieldError(path, str(error)) from None
    if not 0 <= amount < 2**63:
        raise FieldError(path, f"{text} " + ("is negative" if amount < 0 else "is too large"))
    return text
