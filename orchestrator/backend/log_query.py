"""What a reader asks of a job's logs, and the pieces in which it gets them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from activities.archive.identity import ContainerRun, PodIdentity
from muster.models.wire import BadRequest, LogPosition, LogProgress

_POD_FIELDS = {
    "pod": "name",
    "attempt": "attempt",
    "task": "task",
    "rank": "rank",
    "index": "index",
}


@dataclass(frozen=True)
class LogQuery:
    """Which of a job's logs to read, and how."""

    namespace: str
    name: str
    follow: bool = False
    pod: str | None = None
    container: str | None = None
    attempt: int | None = None
    task: str | None = None
    rank: int | None = None
    index: int | None = None
    tail: int | None = None
    prefix: bool | None = None
    progress: LogProgress = field(default_factory=LogProgress)
    by_time: bool = True
    """Otherwise one container's log follows another's."""

    @property
    def choices(self) -> dict[str, object]:
        """What it chooses pods by."""
        values = {option: getattr(self, option) for option in _POD_FIELDS}
        return {option: value for option, value in values.items() if value is not None}

    def wants_pod(self, pod: PodIdentity) -> bool:
        return all(getattr(pod, _POD_FIELDS[key]) == value for key, value in self.choices.items())

    def wants_container(self, run: ContainerRun) -> bool:
        return self.container in (None, run.container)

    def require_match(self, pods: Collection[PodIdentity]) -> None:
        """Refuse a choice that no pod answers to, and say what there is."""
        for option, value in self.choices.items():
            values = {getattr(pod, _POD_FIELDS[option]) for pod in pods} - {None}
            if value not in values:
                raise BadRequest(f"{option}: the job has no {option} {value}{_listing(values)}")
            pods = [pod for pod in pods if getattr(pod, _POD_FIELDS[option]) == value]
        names = {name for pod in pods for name in pod.containers.split(",")}
        if self.container and names and self.container not in names:
            raise BadRequest(f"container: no pod has one named {self.container}{_listing(names)}")


class LogPiece(NamedTuple):
    """Whole lines, or none as a sign of life, with what a reader needs to go on after them."""

    text: bytes = b""
    positions: dict[str, LogPosition] | None = None
    uid: str | None = None
    attempt: int | None = None


def labelled(label: bytes, text: bytes) -> bytes:
    if text and not text.endswith((b"\n", b"\r")):
        text += b"\n"
    return b"".join(label + line for line in text.splitlines(keepends=True)) if label else text


def _listing(values: Iterable[str] | Iterable[int]) -> str:
    shown = [str(value) for value in sorted(values)]
    more = ", ..." if len(shown) > 5 else ""
    return f"; there is {', '.join(shown[:5])}{more}" if shown else ""
