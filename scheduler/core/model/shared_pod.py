"""Lets the cores of one process share what they read of another scheduler's pod."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from muster.values.base import Json

T = TypeVar("T")


class SharedPod(dict[str, Any]):
    """A pod that nothing will change, so each part of it need only be read once."""

    __slots__ = ("health", "identity", "key", "placed")


def read_once(
    obj: Json, part: Literal["health", "identity", "key", "placed"], read: Callable[[Json], T]
) -> T:
    if not isinstance(obj, SharedPod):
        return read(obj)
    if not hasattr(obj, part):
        setattr(obj, part, read(obj))
    found: T = getattr(obj, part)
    return found
