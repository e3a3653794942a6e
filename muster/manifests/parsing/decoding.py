"""Turns bytes, as editors and shells save them, into documents."""

import io
import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import yaml

from muster.manifests.parsing import limits
from muster.manifests.parsing.problems import FieldError
from muster.manifests.parsing.values import Unquoted

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = {
    spelling: value
    for value, words in ((True, "true yes on"), (False, "false no off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-fA-F_]+|0o[0-7_]+|[0-9][0-9_]*)")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_JSON_GAP = re.compile(r"\s*")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([,[{])')
_CORE_TAG = "tag:yaml.org,2002:"


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and unify line ends."""
    if len(data) > limits.MAX_INPUT_BYTES:
        raise FieldError("", f"is larger than {limits.MAX_INPUT_BYTES // 2**20} MiB")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FieldError(f"line {line}", "is not UTF-8 or UTF-16 text; save it as UTF-8") from None


def load_documents(data: bytes, budget: limits.Budget = limits.UNLIMITED) -> list[Any]:
    """Every document in YAML, JSON or JSON lines. Empty documents are left out."""
    text = decode_text(data)
    json_problem = None
    if text.lstrip().startswith(("{", "[")):
        try:
            _check_json_size(text, budget)
            return budget.take(_json_documents(text))
        except json.JSONDecodeError as error:  # It may be YAML in flow style.
            json_problem = FieldError(f"line {error.lineno}", f"not valid JSON: {error.msg}")
    try:
        return [document for document in _Yaml(text, budget).documents() if document is not None]
    except yaml.YAMLError as error:
        if json_problem and re.match(r'[\s\[]*\{\s*"', text):
            raise json_problem from None
        raise _explain(error, text) from None


def _check_json_size(text: str, budget: limits.Budget) -> None:
    """Before it is parsed: a value begins a document, or follows a comma or an opening bracket."""
    if sum(map(text.count, ",[{")) > budget.values:
        marks = (token for token in _JSON_TOKEN.finditer(text) if token.lastindex)
        budget.check(values=sum(1 for _ in islice(marks, budget.values + 1)))


def _json_documents(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_int=_json_integer)
    position = 0
    while (gap := _JSON_GAP.match(text, position)) and gap.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, gap.end())
        except RecursionError:
            raise FieldError("", f"is nested more than {limits.MAX_DEPTH} deep") from None
        yield document


def _json_integer(text: str) -> int:
    if len(text) > 30:
        raise FieldError("", f"the number {text[:20]}... is too large")
    return int(text)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise FieldError("", f"the key {key[:80]!r} appears twice in one object")
        mapping[key] = value
    return mapping


def _explain(error: yaml.YAMLError, text: str) -> FieldError:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return FieldError("", f"not valid YAML: {str(error).splitlines()[0]}")
    number = error.problem_mark.line
    # The parser may notice a fault only on the line after it.
    near = text.split("\n")[max(number - 1, 0) : number + 1]
    line = "".join(near[-1:])
    cause = f"not valid YAML: {error.problem}"
    if re.match(r" *\t", line):
        cause += "; indent with spaces, not tabs"
    elif any("\xa0" in each for each in near):
        cause += "; there is a non-breaking space on or before this line"
    elif any("\ufeff" in each for each in near):
        cause += "; there is a byte-order mark on or before this line, as in joined files"
    elif line.startswith("```"):
        cause += "; remove the Markdown fence"
    elif any(re.search(r"(^|\s)//", each) for each in near):
        cause += "; a comment starts with #, and JSON has none"
    elif line.rstrip().endswith(" *"):
        cause += '; write "*" in quotes'
    return FieldError(f"line {number + 1}", cause)


class _Yaml:
    """Builds values from parser events, so that depth and aliases are bounded before they cost."""

    def __init__(self, text: str, budget: limits.Budget) -> None:
        self._budget = budget
        self._documents = self._values = 0
        self._events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = 0
        self._aliased = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._document(next(self._events), 0)

    def _document(self, event: Any, depth: int) -> Any:
        self._documents += 1
        self._budget.check(documents=self._documents - 1)  # One may be the list of the others.
        return self._value(event, depth, lists_documents=depth == 0)

    def _value(self, event: Any, depth: int, lists_documents: bool = False) -> Any:
        self._values += 1
        if self._values > self._budget.values + 1:  # A key is counted for a moment.
            self._budget.check(values=self._values)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > limits.MAX_DEPTH:
            raise _at(event, f"is nested more than {limits.MAX_DEPTH} deep")
        tag = (event.tag or "").removeprefix(_CORE_TAG)
        if tag not in ("", "!", "str", "int", "float", "bool", "null", "map", "seq"):
            raise _at(event, f"the tag {event.tag[:80]!r} is not supported")
        before = self._size, self._values
        self._size += limits.VALUE_BYTES
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            is_text = tag in ("!", "str") or (not tag and event.style)
            value = event.value if is_text else _unquoted(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            read = self._document if lists_documents else self._value
            value = [read(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before[0], self._values - before[1]
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _at(event, f"*{event.anchor[:80]} names no complete anchor above it")
        value, size, values = self._anchors[event.anchor]
        self._values += values
        self._budget.check(values=self._values)
        self._size += size
        self._aliased += size
        if self._aliased > limits.MAX_ALIAS_BYTES:
            raise _at(event, f"aliases expand to more than {limits.MAX_ALIAS_BYTES // 2**20} MiB")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise _at(event, "a key must be text; is this a template with {{ }} left in it?")
            self._value(event, depth)
            self._values -= 1
            key = event.value
            value = self._value(next(self._events), depth, (key, depth) == ("items", 1))
            if key == "<<" and not event.style:
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise _at(event, "<< merges mappings only")
                    merged = base | merged
            elif key in own:
                raise _at(event, f"the key {key[:80]!r} appears twice in one mapping")
            else:
                own[key] = value
        return merged | own if merged else own

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event


def _at(event: Any, cause: str) -> FieldError:
    return FieldError(f"line {event.start_mark.line + 1}", cause)


def _unquoted(text: str) -> Any:
    """Resolve a plain scalar as Kubernetes' YAML library does: no dates and no base 60."""
    if text in _NULLS:
        return None
    value = _BOOLEANS[text] if text in _BOOLEANS else _number(text)
    if value is None:
        return text
    if str(value).lower() == text:
        return value
    unquoted = Unquoted(text)
    unquoted.value = value
    return unquoted


def _number(text: str) -> int | float | None:
    if len(text) > 30 or text[0] not in "+-.0123456789":
        return None
    if _INTEGER.fullmatch(text):
        digits = text.replace("_", "")
        for base in (0, 8, 10):
            try:
                number = int(digits, base)
            except ValueError:
                continue
            return number if abs(number) < 2**63 else None
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return None
