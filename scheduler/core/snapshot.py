"""Everything that a core has been told, frozen at one moment so that another thread can use it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from muster.values.base import Json
from scheduler.core.config import Config
from scheduler.core.model.gang import Gang
from scheduler.core.model.plan import Standing
from scheduler.core.model.shared_pod import read_once
from scheduler.core.placement import WorkloadMixState

Identity = tuple[str, str, str, str]
_ENDED = ("Succeeded", "Failed")


@dataclass(frozen=True, slots=True)
class Snapshot:
    """All of a scheduler's inputs at one moment. Two are equal if only time has passed."""

    config: Config
    stored: Mapping[Identity, Json]
    jobs: Mapping[str, tuple[Gang, Standing]]
    usage: Json = field(compare=False)
    now: float = field(compare=False)
    workload_mix: WorkloadMixState = field(compare=False)

    def objects(self) -> Iterator[Json]:
        return iter(self.stored.values())


def identity(obj: Json) -> Identity:
    metadata, group = obj["metadata"], str(obj.get("apiVersion")).rpartition("/")[0]
    return obj["kind"], group, metadata.get("namespace") or "default", metadata["name"]


def remember(stored: dict[Identity, Json], obj: Json, *, present: bool) -> None:
    """Keeps the object itself, which every core in the process then shares."""
    ended = obj["kind"] == "Pod" and (obj.get("status") or {}).get("phase") in _ENDED
    if present and not ended:
        stored[read_once(obj, "identity", identity)] = obj
    else:
        stored.pop(identity(obj), None)
