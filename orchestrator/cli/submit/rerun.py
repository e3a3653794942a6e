"""`muster rerun`."""

import re
from datetime import UTC, datetime
from typing import Annotated

import typer

from muster.errors import JobConflict
from muster.models.job import Job
from muster.models.status import JobStatus
from muster.values.base import Json
from muster.values.ranges import format_ranges, parse_ranges
from orchestrator.cli.options import (
    Follow,
    Format,
    JobName,
    Namespace,
    Output,
    Timeout,
    Wait,
    connect,
)
from orchestrator.cli.submit.launch import launch
from orchestrator.cli.submit.submit import checked
from orchestrator.cli.terminal import counted, print_warnings


def rerun(
    job: JobName,
    namespace: Namespace = "default",
    failed: Annotated[
        bool, typer.Option("--failed", help="Only the elements of a sweep that failed.")
    ] = False,
    name: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the old name with a suffix.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Copy it from your shell afresh. Repeatable."),
    ] = None,
    wait: Wait = False,
    follow: Follow = False,
    timeout: Timeout = None,
    output: Output = Format.TEXT,
) -> None:
    """Run a finished job again, as a new job."""
    with connect(namespace) as client:
        spec, status = client.spec(job), client.status(job, all_results=failed)
    if not status.phase.final:
        raise JobConflict(
            f"{spec.key} is still {status.phase}; wait for it, or use `muster requeue`"
        )
    document = _again(spec, status) | ({"name": name} if name else {})
    if failed:
        document["sweep"] = _failures(spec, status)
    again = checked(document, spec.namespace)
    launch(
        [again],
        copied=env or (),
        rerun_of=spec.name if spec.secret_env else None,
        wait=wait,
        follow=follow,
        timeout=timeout,
        output=output,
    )


def _again(spec: Job, status: JobStatus) -> Json:
    """The same job without what was about its first run only."""
    spent = {"name", "hold"}
    if status.started_at:
        spent.add("dependsOn")  # It was met, and the jobs that it names may have expired since.
    if spec.deadline and spec.deadline < datetime.now(UTC):
        spent.add("deadline")
        print_warnings(["the job's deadline has passed, so the new job has none"])
    stem = re.sub("-rerun-[a-z0-9]{5,8}$", "", spec.name)[:33].rstrip("-")
    kept = {key: value for key, value in spec.to_json().items() if key not in spent}
    return {**kept, "generateName": f"{stem}-rerun-"}


def _failures(spec: Job, status: JobStatus) -> Json:
    if spec.sweep is None:
        raise JobConflict(f"{spec.key} is not a sweep; leave out --failed to run all of it again")
    if not status.failed_indexes:
        raise JobConflict(f"no element of {spec.key} failed")
    if (unfinished := status.pods.total - status.pods.succeeded - status.pods.failed) > 0:
        print_warnings([f"left out: {counted(unfinished, 'element')} that never finished"])
    # Either list may be incomplete in a large sweep.
    indexes = {row.index for row in status.results if not row.succeeded}
    indexes.update(parse_ranges(status.failed_indexes))
    if len(indexes) < status.pods.failed:
        raise JobConflict(f"only {len(indexes):,} of the failed elements of {spec.key} are known")
    return spec.sweep.to_json() | {"indexes": format_ranges(indexes)}
