"""Everything that a core has been told, frozen at one moment so that another thread can use it."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from muster.values.base import Json
from scheduler.core.config import Config
from scheduler.core.model.gang import Gang
from scheduler.core.model.plan import Standing
from scheduler.core.placement import WorkloadMixState

Identity = tuple[str, str, str, str]
Stored = Json | bytes


@dataclass(frozen=True, slots=True)
class Snapshot:
    """All of a scheduler's inputs at one moment. Two are equal if only time has passed."""

    config: Config
    stored: Mapping[Identity, Stored]
    jobs: Mapping[str, tuple[Gang, Standing]]
    usage: Json = field(compare=False)
    now: float = field(compare=False)
    workload_mix: WorkloadMixState = field(compare=False)

    def objects(self) -> Iterator[Json]:
        return map(load_stored, self.stored.values())


def identity(obj: Json) -> Identity:
    metadata, group = obj["metadata"], str(obj.get("apiVersion")).rpartition("/")[0]
    return obj["kind"], group, metadata.get("namespace") or "default", metadata["name"]


def remember(stored: dict[Identity, Stored], obj: Json, *, present: bool) -> None:
    if not present:
        stored.pop(identity(obj), None)
    elif obj["kind"] != "Pod":
        stored[identity(obj)] = obj
    elif (obj.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
        stored.pop(identity(obj), None)
    else:  # Pods are many, nobody else keeps them, and as bytes they take far less memory.
        stored[identity(obj)] = pickle.dumps(obj)


def load_stored(stored: Stored) -> Json:
    obj: Json = pickle.loads(stored) if isinstance(stored, bytes) else stored
    return obj
