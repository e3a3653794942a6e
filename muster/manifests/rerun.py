"""Writes the job that runs a finished one again."""

import re
from datetime import UTC, datetime

from muster.errors import JobConflict
from muster.models.job import Job
from muster.models.status import JobStatus
from muster.values.base import Json
from muster.values.ranges import format_ranges, parse_ranges
from muster.values.scalars import literal


def rerun_document(spec: Job, status: JobStatus, failed: bool) -> tuple[Json, list[str]]:
    """The same job without what was about its first run only, and warnings.

    With `failed` it has the elements that did not succeed, and `status` needs all its results.
    """
    if not status.phase.final:
        raise JobConflict(
            f"{spec.key} is still {status.phase}; wait for it, or use `muster requeue`"
        )
    spent, warnings = {"name", "hold", "number"}, []
    if status.started_at:
        spent.add("dependsOn")  # It was met, and the jobs that it names may have expired since.
    if spec.deadline and spec.deadline < datetime.now(UTC):
        spent.add("deadline")
        warnings.append("the job's deadline has passed, so the new job has none")
    stem = re.sub("-rerun-[a-z0-9]{5,8}$", "", spec.name)[:33].rstrip("-")
    document = {key: value for key, value in spec.to_json().items() if key not in spent}
    document["generateName"] = f"{stem}-rerun-"
    if status.scheduled_time:  # It is to process the same day.
        _set_default(document["tasks"], "MUSTER_SCHEDULED_TIME", status.scheduled_time)
    if failed:
        document |= {"sweep": _unsucceeded(spec, status), "resumes": spec.resumes or spec.name}
        if spec.min_success:
            document["minSuccess"] = max(spec.min_success - status.pods.succeeded, 1)
    return document, warnings


def _set_default(tasks: list[Json], name: str, value: str) -> None:
    for pod in (task["template"].get("spec", {}) for task in tasks):
        for container in (*pod.get("initContainers", ()), *pod.get("containers", ())):
            variables = container.setdefault("env", [])
            if all(each["name"] != name for each in variables):
                variables.insert(0, {"name": name, "value": literal(value)})


def _unsucceeded(spec: Job, status: JobStatus) -> Json:
    if spec.sweep is None:
        raise JobConflict(f"{spec.key} is not a sweep; leave out --failed to run all of it again")
    left = status.pods.total - status.pods.succeeded
    # Any of these lists may be incomplete in a large sweep.
    succeeded = {row.index for row in status.results if row.succeeded}
    indexes = {row.index for row in status.results if not row.succeeded}
    indexes.update(parse_ranges(status.failed_indexes or ""))
    if len(succeeded) == status.pods.succeeded:
        indexes = set(spec.sweep.elements()) - succeeded
    if len(indexes) < left:
        raise JobConflict(f"only {len(indexes):,} of the failed elements of {spec.key} are known")
    if not indexes:
        raise JobConflict(f"no element of {spec.key} failed")
    return spec.sweep.to_json() | {"indexes": format_ranges(indexes)}
