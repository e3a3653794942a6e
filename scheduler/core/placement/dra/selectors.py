"""Evaluates device selectors in Kubernetes' dialect of CEL. Imported when one is first needed.

The library takes no custom types, so quantities and versions cross into it as tagged bytes.
"""

import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings
from semver import Version

from muster.values.quantity import parse_quantity
from scheduler.core.placement.dra.slices import Attribute, Device

_LOOKUP = re.compile(r"\.\s*(attributes|capacity)(\s*\[(?!\s*\?))")
_LITERAL = re.compile(r"""["']([a-z0-9.-]+)["']""")


class SelectorError(Exception):
    """A selector cannot be compiled, or gives no answer for a device."""


def check(expression: str) -> None:
    """Raises `SelectorError` if the expression uses something that is not available here."""
    _compiled(expression)


def selects(expression: str, device: Device) -> bool:
    """Raises `SelectorError`."""
    program, literals = _compiled(expression)
    try:
        facts: dict[str, Any] = {"driver": device.driver, "allowMultipleAllocations": False}
        for field, values in (("attributes", device.attributes), ("capacity", device.capacity)):
            facts[field] = _by_domain(values)
            facts[f"{field}OrEmpty"] = {name: {} for name in literals} | facts[field]
        result = program.eval(data={"device": facts})
    except (RuntimeError, ValueError) as error:
        raise SelectorError(_brief(error)) from error
    if result.type() != cel.Type.BOOL:
        failed = result.type() == cel.Type.ERROR
        raise SelectorError(_brief(result.value()) if failed else "it gives neither true nor false")
    return bool(result.value())


@lru_cache(maxsize=1024)
def _compiled(expression: str) -> tuple[cel.Expression, set[str]]:
    """In Kubernetes, looking up a domain that a device lacks gives an empty map."""
    try:
        program = _environment().compile(_LOOKUP.sub(r".\1OrEmpty\2", expression))
    except RuntimeError as error:
        raise SelectorError(_brief(error)) from error
    return program, {*_LITERAL.findall(expression)}


def _by_domain(values: dict[str, Attribute]) -> dict[str, dict[str, object]]:
    domains: dict[str, dict[str, object]] = {}
    for qualified, (kind, value) in values.items():
        domain, _, name = qualified.partition("/")
        if kind in ("quantity", "version"):
            value = _wrap(value if isinstance(value, Fraction) else Version.parse(str(value)))
        domains.setdefault(domain, {})[name] = value
    return domains


def _wrap(value: Fraction | Version) -> bytes:
    """Equal values have equal bytes, so `==` works."""
    text = f"v{value.replace(build=None)}" if isinstance(value, Version) else f"q{value}"
    return text.encode()


def _unwrap(value: bytes | int) -> Any:
    if isinstance(value, int):
        return value
    text = bytes(value).decode()
    return Version.parse(text[1:]) if text[0] == "v" else Fraction(text[1:])


def _is_quantity(text: str) -> bool:
    try:
        parse_quantity(text)
    except ValueError:
        return False
    return True


def _as_integer(amount: Fraction) -> int:
    if amount.denominator != 1:
        raise ValueError("the quantity is not an integer")
    return amount.numerator


@cache
def _environment() -> cel.Env:
    types, overloads = cel.Type, dict[str, list[cel.Overload]]()
    text, tagged, whole, truth = types.STRING, types.BYTES, types.INT, types.BOOL

    def function(name: str, result: cel.Type, call: Callable[[str], object]) -> None:
        overloads[name] = [cel.Overload(name, result, [text], impl=call)]

    def method(name: str, result: cel.Type, call: Callable[..., object], *more: cel.Type) -> None:
        def unwrapped(*arguments: bytes | int) -> object:
            return call(*map(_unwrap, arguments))

        known = overloads.setdefault(name, [])
        known.append(cel.Overload(f"{name}{len(known)}", result, [tagged, *more], True, unwrapped))

    function("quantity", tagged, lambda given: _wrap(parse_quantity(given)))
    function("isQuantity", truth, _is_quantity)
    function("semver", tagged, lambda given: _wrap(Version.parse(given)))
    function("isSemver", truth, Version.is_valid)
    method("compareTo", whole, lambda a, b: (a > b) - (a < b), tagged)
    method("isGreaterThan", truth, operator.gt, tagged)
    method("isLessThan", truth, operator.lt, tagged)
    for part in ("major", "minor", "patch"):
        method(part, whole, operator.attrgetter(part))
    for other in (tagged, whole):
        method("add", tagged, lambda a, b: _wrap(a + b), other)
        method("sub", tagged, lambda a, b: _wrap(a - b), other)
    method("sign", whole, lambda a: (a > 0) - (a < 0))
    method("isInteger", truth, lambda a: a.denominator == 1)
    method("asInteger", whole, _as_integer)
    method("asApproximateFloat", types.DOUBLE, float)
    return cel.NewEnv(
        variables={"device": types.Map(text, types.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )


def _brief(error: object) -> str:
    """Without the library's status codes, and its quotation of the expression."""
    line = str(error).partition("\n")[0].replace(" (in container '')", "")
    return re.sub(r"^([A-Z_]+: )*(<input>[:\d-]*: )?| \[[A-Z_]+\]$", "", line)[:120]
