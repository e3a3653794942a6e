"""A set of indexes in a form that compresses well, however scattered they are."""

from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from muster.values.ranges import MAX_INDEXES


def _format(indexes: set[int]) -> str:
    """By turns, how many indexes are left out and how many are in: `2,3` is 2 to 4."""
    lengths: list[int] = []
    end = 0
    for index in sorted(indexes):
        if lengths and index == end:
            lengths[-1] += 1
        else:
            lengths += index - end, 1
        end = index + 1
    return ",".join(map(str, lengths))


def _parse(value: object) -> object:
    if not isinstance(value, str):
        return value
    lengths = [int(length) for length in value.split(",") if length]
    if sum(map(abs, lengths[1::2])) > MAX_INDEXES:
        raise ValueError(f"holds more than {MAX_INDEXES:,} indexes")
    indexes: set[int] = set()
    end = 0
    for gap, count in zip(lengths[::2], lengths[1::2], strict=True):
        indexes.update(range(end + gap, end + gap + count))
        end += gap + count
    return indexes


ScatteredIndexes = Annotated[set[int], BeforeValidator(_parse), PlainSerializer(_format)]
