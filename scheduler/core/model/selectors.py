"""Kubernetes label selectors, as hashable values."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from muster.values.base import Json

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


class Requirement(NamedTuple):
    """One expression of a label selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            number, bound = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return number > bound if self.operator == "Gt" else number < bound


Selector = tuple[Requirement, ...]
"""Every requirement must hold."""


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


def read_expressions(expressions: Iterable[Json] | None) -> Selector:
    selector = tuple(
        Requirement(str(item["key"]), item["operator"], tuple(map(str, item.get("values") or ())))
        for item in expressions or ()
    )
    for requirement in selector:
        if requirement.operator not in _OPERATORS:
            raise ValueError(f"{requirement.operator!r} is not one of {', '.join(_OPERATORS)}")
    return selector


def read_labels(labels: Json | None) -> Selector:
    return tuple(
        Requirement(key, "In", (str(value),)) for key, value in sorted((labels or {}).items())
    )


def read_selector(selector: Json) -> Selector:
    """Read a `LabelSelector`."""
    labels = read_labels(selector.get("matchLabels"))
    return labels + read_expressions(selector.get("matchExpressions"))
