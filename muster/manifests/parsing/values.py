"""Makes a parsed document safe to walk: plain JSON values, no nulls, bounded size and depth."""

import math
from typing import Any

from muster.manifests.parsing.limits import MAX_DEPTH, VALUE_BYTES
from muster.manifests.parsing.problems import FieldError, join


class Unquoted(str):
    """A YAML scalar such as `0644`, `1.10` or `yes`, whose meaning depends on the field.

    It is its text where a field takes text, and `value` anywhere else.
    """

    value: bool | int | float


def resolve(value: Any) -> Any:
    """Give every Unquoted in `value` the meaning that YAML gives it."""
    if isinstance(value, dict):
        return {key: resolve(item) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item) for item in value]
    return value.value if isinstance(value, Unquoted) else value


def tidy(document: object, budget: int, too_large: str) -> Any:
    """Return a copy without null fields, which Kubernetes reads as absent."""
    trail: list[str | int] = []

    def fault(cause: str) -> FieldError:
        return FieldError(join("", *trail[:8]), cause)

    def child(key: str | int, value: object) -> Any:
        trail.append(key)
        copied = copy(value)
        trail.pop()
        return copied

    def copy(value: object) -> Any:
        nonlocal budget
        budget -= VALUE_BYTES + (len(value) if isinstance(value, str) else 0)
        if budget < 0:
            raise FieldError("", too_large)
        if isinstance(value, str):
            if not value.isascii() and any("\ud800" <= each <= "\udfff" for each in value):
                raise fault("holds half of a surrogate pair, which is not text")
            return value
        if len(trail) > MAX_DEPTH:
            raise fault(f"is nested more than {MAX_DEPTH} deep")
        if isinstance(value, dict):
            if not all(isinstance(key, str) for key in value):
                raise fault("has a key that is not text")
            # A plugin with nothing after its name is switched on, not absent.
            empty: list[str] | None = [] if trail[-1:] == ["plugins"] else None
            return {
                copy(key): child(key, empty if item is None else item)
                for key, item in value.items()
                if item is not None or empty is not None
            }
        if isinstance(value, list | tuple):
            return [child(position, item) for position, item in enumerate(value)]
        if isinstance(value, int) and abs(value) >= 2**63:
            raise fault("the number is too large")
        if isinstance(value, float) and not math.isfinite(value):
            raise fault("the number is not finite")
        if value is None or isinstance(value, int | float):
            return value
        raise fault(f"a {type(value).__name__} is not JSON")

    return copy(document)
