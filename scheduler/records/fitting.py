"""Keeps a record within the 256 KiB that Kubernetes allows an object's annotations."""

from collections.abc import Iterator, Mapping

from muster.models.status import JobStatus
from scheduler.compression import pack, unpack
from scheduler.records.record import CHECKPOINT, STATUS

MOST_BYTES = 256 * 1024
RESERVE_BYTES = 32 * 1024
"""What a grant or a receipt must leave, so that the workflow can always write up to the end."""
_SHORTENED = "status: shortened, to fit the job's record"
_KEPT_ENTRIES, _KEPT_LENGTH = 4, 300


def size_of(annotations: Mapping[str, str]) -> int:
    return sum(len(name) + len(text.encode()) for name, text in annotations.items())


def fitted(annotations: Mapping[str, str], most: int = MOST_BYTES) -> dict[str, str] | None:
    """The annotations to replace, giving up as little as will do. None if nothing will."""
    for cuts in _cuts(annotations):
        if size_of({**annotations, **cuts}) <= most:
            return cuts
    return None


def _cuts(annotations: Mapping[str, str]) -> Iterator[dict[str, str]]:
    yield {}
    yield {CHECKPOINT: ""}  # The pods can stand in for it.
    status = JobStatus.model_validate_json(unpack(annotations[STATUS]))
    warnings = [text[:_KEPT_LENGTH] for text in status.warnings if text != _SHORTENED]
    status.warnings = [*warnings[:_KEPT_ENTRIES], _SHORTENED]
    status.timeline = status.timeline[-_KEPT_ENTRIES:]
    if status.failure:
        status.failure.log_tail = ""
        status.failure.message = status.failure.message[:_KEPT_LENGTH]
    yield {CHECKPOINT: "", STATUS: pack(status)}
    status.results, status.results_omitted = [], status.results_omitted + len(status.results)
    yield {CHECKPOINT: "", STATUS: pack(status)}
    if not status.phase.final:  # `rerun --failed` needs the last one whole.
        status.failed_indexes = None
        yield {CHECKPOINT: "", STATUS: pack(status)}
