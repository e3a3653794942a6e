"""How readers say what is wrong: a field's path, the cause, and the nearest right spelling."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from muster.errors import InvalidJob
from muster.manifests.parsing.limits import MAX_WARNINGS
from muster.manifests.parsing.shapes import SHAPES

_M = TypeVar("_M", bound=BaseModel)
_CAUSES = {
    "missing": "is required",
    "model_type": "expected a mapping",
    "dict_type": "expected a mapping",
    "list_type": "expected a list",
    "too_short": "must not be empty",
    "timezone_aware": "needs a time zone, as in 2030-01-31T09:00:00Z",
}


class FieldError(InvalidJob):
    """One field's fault. `Reading.locate` adds the source."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(cause, field=path)

    def __str__(self) -> str:
        return printable(super().__str__())


@dataclass
class Reading:
    """What one document is read with, and what reading it has to say."""

    source: str = ""
    suffix: str = ""
    namespace: str | None = None
    warnings: list[str] = field(default_factory=list)
    legacy: bool = False
    """Read as release 0.1 did, for a workflow that it started and that reads its job again."""
    origins: dict[str, str] = field(default_factory=dict)
    """Where the native job's fields came from, so that messages name what the user wrote."""

    runtimes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The specs of the input's training runtimes."""
    warned: int = 0

    def warn(self, path: str, cause: str) -> None:
        self.warned += 1
        if self.warned > MAX_WARNINGS:
            raise FieldError(path, f"{cause}; and over {MAX_WARNINGS} other warnings came before")
        self.warnings.append(str(self._located(path, cause)))

    @contextmanager
    def locate(self) -> Iterator[None]:
        try:
            yield
        except FieldError as problem:
            raise self._located(problem.field, problem.detail) from None

    def _located(self, path: str, cause: str) -> InvalidJob:
        for native in sorted(self.origins, key=len, reverse=True):
            if path == native or path.startswith((f"{native}.", f"{native}[")):
                path = self.origins[native] + path.removeprefix(native)
                break
        return InvalidJob(printable(cause), field=printable(path), source=printable(self.source))


def printable(text: str) -> str:
    """Keep control characters in users' text away from terminals and logs."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:1000])


def join(path: str, *parts: str | int) -> str:
    for part in parts:
        if isinstance(part, int):
            path += f"[{part}]"
        elif re.fullmatch(r"[\w-]{1,80}", part):
            path += f".{part}" if path else part
        else:
            path += f"[{part[:80]!r}]"
    return path


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:80].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a wrong word: the nearest right one, else all of them."""
    choices = list(choices)
    if close := nearest(word, choices):
        return f"did you mean {close!r}?"
    return f"expected one of {', '.join(choices)}" if choices else "there are none"


def validate(model: type[_M], data: object, path: str = "") -> _M:
    """Like `model_validate`, but raises a FieldError for the fault that best explains the rest."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = error.errors(include_url=False)
    fault = next((each for each in faults if each["type"] == "extra_forbidden"), faults[0])
    kind, location, given = fault["type"], fault["loc"], fault["input"]
    if kind == "extra_forbidden":
        cause = _unknown(
            str(location[-1]), _model_at(model, location[:-1]), join(path, *location[:-1])
        )
    elif kind in ("enum", "literal_error"):
        choices = re.findall(r"'([^']*)'", fault["ctx"]["expected"])
        cause = f"{given!r:.60} is not supported; {suggest(str(given), choices)}"
    elif kind == "value_error":
        cause = str(fault["ctx"]["error"])
    else:
        cause = _CAUSES.get(kind) or fault["msg"].replace("Input should be", "must be")
        if isinstance(given, str | int | float):
            cause += f" (got {given!r:.60})"
    if kind != "missing":
        location = _written_part(location, data)
    raise FieldError(join(path, *location), cause)


def _written_part(location: Sequence[str | int], data: Any) -> tuple[str | int, ...]:
    """Pydantic appends the names of a union's members to a location; cut those."""
    for depth, part in enumerate(location):
        keys = range(len(data)) if isinstance(data, list) else data
        if not isinstance(data, dict | list) or part not in keys:
            return tuple(location[:depth])
        data = data[part]  # type: ignore[index]
    return tuple(location)


def _unknown(name: str, model: type[BaseModel], path: str) -> str:
    """A pod's field that was indented too little is told its place, and is no misspelling."""
    fields = [info.alias or key for key, info in model.model_fields.items()]
    of_pod = name in SHAPES["PodSpec"] or (name in SHAPES["Container"] and name != "name")
    if not (of_pod and _has_template(model)):
        return f"unknown field; {suggest(name, fields)}"
    own = "template" in fields and not _model_in(model.model_fields["template"].annotation)
    home = join(path, "template", "spec") if own else "each template.spec"
    inside = "" if name in SHAPES["PodSpec"] and name != "resources" else "in a container, "
    return f"unknown field here; it belongs {inside}under {home}"


def _has_template(model: type[BaseModel]) -> bool:
    parts = (_model_in(info.annotation) for info in model.model_fields.values())
    return "template" in model.model_fields or any(map(_has_template, filter(None, parts)))


def _model_at(model: type[BaseModel], location: Sequence[str | int]) -> type[BaseModel]:
    for part in location:
        for name, info in model.model_fields.items():
            if part in (name, info.alias):
                model = _model_in(info.annotation) or model
                break
    return model


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
