"""Lets the cores of one process share their reading of another scheduler's pod."""

from typing import Any

from muster.values.base import Json
from scheduler.core.model.pod_affinity import Labels
from scheduler.core.model.pod_shape import PodShape, read_foreign

Reading = tuple[PodShape, Labels, tuple[int, ...]]


class SharedPod(dict[str, Any]):
    """A pod that nothing will change, so it need only be read once."""

    __slots__ = ("reading",)
    reading: Reading


def reading_of(pod: Json) -> Reading:
    if not isinstance(pod, SharedPod):
        return read_foreign(pod)
    if not hasattr(pod, "reading"):
        pod.reading = read_foreign(pod)
    return pod.reading
