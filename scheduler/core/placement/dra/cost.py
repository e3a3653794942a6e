"""Bounds the work of a tenant's selectors, which run on every device in the middle of a pass.

Kubernetes' own limit allows seconds for each device, and the CEL library has no limit but on
iterations. A step is about what one operator takes.
"""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from scheduler.core.model.claims import ClaimSpec

MOST_STEPS = 40_000
"""For one device, over all the claims of a pod."""

_START, _CALLBACK, _REGEX = 1500, 200, 1000
_ATTRIBUTES = 32
"""The most that a device can have."""
_LONGEST_VALUE = 64
_LOOPS = {"all", "exists", "exists_one", "map", "filter"}
_BINDINGS = {"bind", "map", "optMap", "optFlatMap"}
_EXPANDING = {"replace", "join", "format"}
_CALLBACKS = re.compile(r"quantity|semver|compareTo|is[A-Z]|as[A-Z]|(add|sub|sign|m..or|patch)$")
_TOKEN = re.compile(
    r"""//[^\n]*|[bB]?[rR]("{3}|'{3}|"|').*?\1|("{3}|'{3}|"|')(?:\\.|[^\\])*?\2|\w+|\S""", re.DOTALL
)


def steps_of(specs: Iterable[ClaimSpec]) -> int:
    """Requests that begin with the same selectors share their answers."""
    chains = {
        (each.device_class, *each.selectors[: at + 1])
        for spec in specs
        for request in spec.requests
        for each in request
        for at in range(len(each.selectors))
    }
    return sum(_steps(chain[-1]) for chain in chains)


@lru_cache(maxsize=1024)
def _steps(expression: str) -> int:
    """From the text alone, and so on the high side."""
    tokens = [m[0] for m in _TOKEN.finditer(expression) if not m[0].startswith("//")]
    calls = [name for name, after in pairwise(tokens) if after == "("]
    longest = max([_LONGEST_VALUE, *map(len, tokens)])
    # A value that has a name can be joined to itself, and the result named again.
    growth = (1 + tokens.count("+")) ** sum(name in _BINDINGS for name in calls)
    growth *= longest ** max(0, sum(name in _EXPANDING for name in calls) - 1)
    items = max(longest if "split" in calls else _ATTRIBUTES, 1 + tokens.count(","))
    steps, times = 0, [1]
    for at, (before, token) in enumerate(pairwise(["", *tokens])):
        if token == "(":
            times.append(times[-1] * (items if before in _LOOPS else 1))
            if before == "matches":
                steps += times[-1] * _pattern_steps(tokens[at + 1 : at + 3])
            elif before in _EXPANDING or _CALLBACKS.match(before):
                steps += times[-1] * (longest**2 // 16 if before in _EXPANDING else _CALLBACK)
        elif token == ")" and len(times) > 1:
            times.pop()
        steps += times[-1] * (1 + len(token) // _LONGEST_VALUE)
    return _START + steps * int(growth)


def _pattern_steps(arguments: list[str]) -> int:
    """The library compiles a pattern anew each time, with every repeat written out."""
    pattern, after = [*arguments, "", ""][:2]
    if after != ")" or pattern[-1] not in "'\"" or re.search(r"\\[pPxXuU0-3]", pattern):
        return MOST_STEPS  # It is computed or escaped, or has Unicode classes, which are huge.
    repeats = re.findall(r"[{,]([1-9]\d{0,3})(?=,?\})", pattern)
    return _REGEX + math.prod(map(int, repeats)) * max(len(pattern), _LONGEST_VALUE)
