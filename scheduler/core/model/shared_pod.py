"""Another scheduler's pod in little memory. The cores of a process share what they read of it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeVar

import orjson

from muster.values.base import Json

T = TypeVar("T")

_KEYS = ("apiVersion", "kind", "metadata", "spec", "status")


class SharedPod(Mapping[str, Any]):
    """A pod that nothing will change, so each part of it need only be read once.

    It reads like the JSON of a pod, but puts `metadata` and `spec` together on request: as
    dicts of its own, they and its volumes would take five times the memory.
    """

    __slots__ = (
        *("_labels", "_marks", "_name", "_node", "_spec", "_status", "_uid", "_version"),
        *("_volumes", "health", "identity", "key", "placed"),
    )

    def __init__(
        self, metadata: Json, spec: Json, status: Json, share: Callable[[Any], Any]
    ) -> None:
        """`share` returns an equal value that other pods may have too. It takes over the dicts."""
        self._name, self._uid = metadata.pop("name"), metadata.pop("uid")
        self._version = metadata.pop("resourceVersion")
        self._labels = metadata.pop("labels", None)
        self._node = share(spec.pop("nodeName", None))
        # As text, since orjson's own bytes keep a whole buffer.
        self._volumes = "volumes" in spec and share(orjson.dumps(spec.pop("volumes")).decode())
        self._marks, self._spec, self._status = share(metadata), share(spec), share(status)

    def __getitem__(self, key: str) -> Any:
        match key:
            case "metadata":
                own = {"name": self._name, "uid": self._uid, "resourceVersion": self._version}
                if self._labels:
                    own["labels"] = self._labels
                return self._marks | own
            case "spec":
                own = {"volumes": orjson.loads(self._volumes)} if self._volumes else {}
                if self._node:
                    own["nodeName"] = self._node
                return self._spec | own
            case "status":
                return self._status
            case "kind":
                return "Pod"
            case "apiVersion":
                return "v1"
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(_KEYS)

    def __len__(self) -> int:
        return len(_KEYS)


def read_once(
    obj: Json, part: Literal["health", "identity", "key", "placed"], read: Callable[[Json], T]
) -> T:
    pod: object = obj
    if type(pod) is not SharedPod:
        return read(obj)
    if not hasattr(pod, part):
        setattr(pod, part, read(obj))
    found: T = getattr(pod, part)
    return found
