"""Sets of indexes in their short text form, such as `0-99,120`."""

import re
from collections.abc import Iterable

MAX_INDEXES = 1_000_000
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")


def parse_ranges(text: str) -> list[int]:
    """Return the sorted indexes of `1-3,7,10-20:5`, where `:5` is a step."""
    indexes: set[int] = set()
    visited = 0
    for part in text.split(",") if text else ():
        match = _RANGE.fullmatch(part.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{part!r} is not an index or a rising range such as 1-100")
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        visited += len(span)
        if visited > MAX_INDEXES:
            raise ValueError(f"holds more than {MAX_INDEXES:,} indexes")
        indexes.update(span)
    return sorted(indexes)


def format_ranges(indexes: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for index in sorted(indexes):
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
