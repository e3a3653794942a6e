"""Reads a whole record at once, so that what is wrong with it shows here and nowhere else."""

import math
import re
import zlib
from datetime import UTC, datetime

from pydantic import ValidationError

from muster.errors import InvalidJob, Unavailable
from muster.manifests.parsing.limits import MAX_ELEMENTS
from muster.manifests.parsing.problems import printable
from muster.models.job import Job
from muster.models.status import JobStatus, Phase, Transition
from muster.values.base import Json
from scheduler.compression import pack
from scheduler.core.model.gang import MALFORMED
from scheduler.kube.client import version_of
from scheduler.protocol import Mode, Owner, SchedulingRequest
from scheduler.records import record as names
from scheduler.records.record import Edit, JobRecord

UNREADABLE = "RecordUnreadable"
_HASH = re.compile("(?:[0-9a-f]{32})?")
_DAMAGE = (*MALFORMED, InvalidJob, RecursionError, zlib.error)


class UnreadableRecord(Unavailable):
    """The job is set aside until its PodGroup's annotations are mended."""


def read_record(pod_group: Json, earlier: JobRecord | None = None) -> JobRecord:
    """Never raises: a damaged record has a `fault`, and blanks for the parts that are lost.

    `earlier` is another version of it, whose unchanged parts need not be parsed again.
    """
    if earlier and earlier.version == version_of(pod_group):
        return earlier
    try:
        return _checked(pod_group, earlier)
    except _DAMAGE:
        return _salvaged(pod_group)


def readable(record: JobRecord) -> JobRecord:
    """For whatever is about to act on the job."""
    if record.fault:
        raise UnreadableRecord(
            f"job {record.key} is set aside until its PodGroup's annotations are mended "
            f"({record.fault}); `muster cancel` ends it, and `muster delete` removes it"
        )
    return record


def _checked(pod_group: Json, earlier: JobRecord | None = None) -> JobRecord:
    record = JobRecord(pod_group)
    if earlier:
        record.reuse_gang(earlier)
    if record.annotations[names.FORMAT] != names.FORMAT_VERSION:
        raise ValueError(f"this release reads format {names.FORMAT_VERSION}")
    if not record.annotations[names.TTL].isdecimal():
        raise ValueError("must be a whole number of seconds")
    status, request, allocation = record.status, record.request, record.allocation
    if not all(map(_HASH.fullmatch, record.vetted)):
        raise ValueError("is not a hash")
    _ = (
        record.owner,
        record.receipts,
        record.results,
        [int(seat.rpartition("/")[2]) for seat in record.adoption.seats],
    )
    moments = (status.submitted_at, status.started_at, *(entry.time for entry in status.timeline))
    numbers = (
        *(moment.astimezone(UTC).timestamp() for moment in moments if moment),
        *(record.expires_at, float(record.annotations[names.TTL]), record.adoption.not_before),
        *(request.submitted_at, request.preempted_seconds, allocation.evicted_at),
        *(allocation.started_at, allocation.hold_since, allocation.draining_since),
        allocation.checkpointed_at,
    )
    if not all(math.isfinite(number) for number in numbers if number):
        raise ValueError("a number is not finite")
    if record.gang.key != record.key or record.gang.size > MAX_ELEMENTS:
        raise ValueError("is not this job's")
    if record.mode is Mode.MUSTER and not record.finished:
        tasks = {task.name for task in record.gang.tasks}
        slots = (*allocation.members, *allocation.draining, *allocation.hold)
        if tasks and not record.adopted and any(slot.task not in tasks for slot in slots):
            raise ValueError("has slots of a task that the job lacks")
        _ = record.core_gang
    return record


def _salvaged(pod_group: Json) -> JobRecord:
    """Start from blanks, and put back each annotation with which the record can still be read."""
    metadata = pod_group["metadata"]
    stored: dict[str, str] = metadata.get("annotations") or {}
    kept = _blanks(metadata) | ({names.ADOPTION: "{}"} if names.ADOPTION in stored else {})

    def having(annotations: dict[str, str]) -> Json:
        return pod_group | {"metadata": metadata | {"annotations": annotations}}

    faults = {name: "is missing" for name in kept if name not in stored}
    # These decide how strictly the others are read.
    for name in sorted(stored, key=lambda each: each not in (names.MODE, names.STATUS)):
        try:
            if name.startswith("muster.sh/"):
                _checked(having(kept | {name: stored[name]}))
            kept[name] = stored[name]
        except _DAMAGE as error:
            faults[name] = _cause(error)
    record = JobRecord(having(kept))
    fault = printable("; ".join(f"{name}: {cause}" for name, cause in sorted(faults.items())))
    message = f"It is set aside until its PodGroup's annotations are mended ({fault})."
    status = record.status
    if names.STATUS in faults and record.allocation.claimed:
        status.phase = Phase.RUNNING
    if status.phase.final:
        status.warnings.append(message)
    else:
        status.reason, status.message = UNREADABLE, message
    status.timeline.append(
        Transition(time=datetime.now(UTC), phase=status.phase, reason=UNREADABLE, message=message)
    )
    record.request.eligible, record.fault = False, fault
    return record


def _blanks(metadata: Json) -> dict[str, str]:
    identity = {"name": metadata["name"], "namespace": metadata["namespace"]}
    created = datetime.fromisoformat(metadata["creationTimestamp"])
    parts = Edit(
        request=SchedulingRequest(submitted_at=created.timestamp()),
        status=JobStatus(**identity, phase=Phase.HELD, submitted_at=created),
        gang=Job(**identity, tasks=[]),
    )
    return parts.annotations() | {
        names.FORMAT: names.FORMAT_VERSION,
        names.OWNER: pack(Owner(namespace="", workflow_id="", run_id="", first_run_id="")),
        names.SPEC_HASH: "",
        names.MODE: Mode.MUSTER.value,
        names.TTL: "0",
    }


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc']))} {problem['msg']}".strip()[:120]
    return str(error)[:120]
