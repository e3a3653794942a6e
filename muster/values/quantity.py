"""Kubernetes quantities, such as `500m`, `2Gi` or `1e3`."""

import re
import string
from fractions import Fraction
from functools import lru_cache

_SUFFIXES = {
    "": Fraction(1),
    "n": Fraction(1, 10**9),
    "u": Fraction(1, 10**6),
    "m": Fraction(1, 10**3),
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{prefix}i": Fraction(1024**power) for power, prefix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]+)|([a-zA-Z]*))")
_MAX_LENGTH = 64
_MAX_EXPONENT = 100
_SIZES = re.compile("memory|storage|hugepages-")
_LEAST_BARE_BYTES = 4 * 2**20
"""No container runs in less, and no node has so many megabytes."""


def parse_quantity(value: str | int | float) -> Fraction:
    """Return the exact amount, which may be negative. Raise ValueError if it is no quantity."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected a quantity such as 500m or 2Gi, not {type(value).__name__}")
    if isinstance(value, int) and abs(value) >= 10**_MAX_LENGTH:
        raise ValueError(f"a quantity has at most {_MAX_LENGTH} digits")
    return _parse(str(value))


def check_unit(resource: str, text: str) -> str:
    """Return the quantity. Raise ValueError if it is none, or cannot have been meant."""
    if doubt := unit_mistake(resource, text):
        raise ValueError(doubt)
    return text


def unit_mistake(resource: str, text: str) -> str | None:
    """What is absurd about a valid quantity, such as memory `4096`, and its likely spellings."""
    amount, text = parse_quantity(text), text.strip()
    number = text.rstrip(string.ascii_letters)
    unit = text.removeprefix(number)
    if resource == "cpu" and unit[:1].isupper():
        return f"{text} is {int(amount):,} CPUs; did you mean {number}m, or {number}?"
    if _SIZES.search(resource) and unit in ("", "m", "u", "n") and 0 < amount < _LEAST_BARE_BYTES:
        meant = f"{number}Mi or {number}M" if unit or amount > 1024 else f"{number}Gi or {number}Mi"
        if not unit and amount > 1024 and amount % 1024 == 0:
            meant = f"{amount // 1024}Gi, {meant}"
        return f"{text} is {float(amount):,.10g} bytes; did you mean {meant}?"
    return None


@lru_cache(maxsize=4096)
def _parse(text: str) -> Fraction:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"{text[:20]!r}... is too long for a quantity")
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a quantity such as 500m, 2 or 4Gi")
    number, exponent, suffix = match.groups()
    if exponent is not None:
        if abs(int(exponent)) > _MAX_EXPONENT:
            raise ValueError(f"the exponent of {text!r} is beyond {_MAX_EXPONENT}")
        return Fraction(number) * Fraction(10) ** int(exponent)
    if suffix not in _SUFFIXES:
        raise ValueError(f"{text!r} has the unknown unit {suffix!r}; {_unit_hint(suffix)}")
    return Fraction(number) * _SUFFIXES[suffix]


def _unit_hint(suffix: str) -> str:
    prefix = suffix[0].upper()
    if prefix in "KMGTPE" and suffix[1:].lower() in ("", "b", "i", "ib"):
        return f"write {prefix}i (powers of 1024) or {prefix.replace('K', 'k')} (powers of 1000)"
    return "the units are m, k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi and Ei"
