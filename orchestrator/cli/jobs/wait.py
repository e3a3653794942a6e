"""`muster wait`, and the exit code that stands for a job's end."""

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import typer

from muster.models.files import FILES_LOST
from muster.models.status import JobStatus, Phase
from orchestrator.cli.jobs.jobs import print_failure, print_headline
from orchestrator.cli.options import Format, JobNames, Namespace, Output, Timeout, connect
from orchestrator.cli.terminal import print_error, print_json, print_warnings

if TYPE_CHECKING:
    from muster.client import Client

TIMED_OUT = 124


def wait(
    names: JobNames,
    namespace: Namespace = "default",
    timeout: Timeout = None,
    output: Output = Format.TEXT,
) -> None:
    """Wait for jobs to end, and exit as they did.

    The exit code is 0 if all succeeded, else that of the first that did not (1 if it has none),
    or 124 after the timeout.
    """
    with connect(namespace) as client:
        for name in names[1:]:
            # A misspelt name should not show only hours later.
            client.status(name, all_results=False)
        report_and_exit(wait_for_all(client, names, timeout, output), output)


def wait_for_all(
    client: "Client",
    names: Sequence[str],
    timeout: float | None,
    output: Format,
    flows: Sequence[str] = (),
) -> list[JobStatus]:
    """Each job's final status, or its latest if the timeout came first."""
    from muster.client import WaitTimeout

    started = time.monotonic()
    ends = []
    wait_for_job = partial(client.wait, all_results=output is Format.JSON)
    for position, name in enumerate([*names, *flows]):
        wait_for = wait_for_job if position < len(names) else client.wait_for_flow
        left = None if timeout is None else timeout - (time.monotonic() - started)
        try:
            ends.append(wait_for(name, left))
        except WaitTimeout as error:
            print_error(str(error))
            ends.append(error.status)
    return ends


def report_and_exit(
    ends: Sequence[JobStatus], output: Format, logs_shown: bool = False
) -> NoReturn:
    if output is Format.JSON:
        print_statuses(ends)
    else:
        for job in ends:
            print_headline(job, err=logs_shown)
            if job.phase is Phase.FAILED and job.failure:
                print_failure(job.failure, tail=not logs_shown, err=logs_shown)
            print_warnings(text for text in job.warnings if text.startswith(FILES_LOST))
    raise typer.Exit(next(filter(None, map(exit_code, ends)), 0))


def print_statuses(statuses: Sequence[JobStatus]) -> None:
    """One job is an object and several are a list, as with kubectl."""
    print_json(statuses[0] if len(statuses) == 1 else statuses)


def exit_code(job: JobStatus) -> int:
    if not job.phase.final:
        return TIMED_OUT
    if job.phase is Phase.SUCCEEDED:
        return 0
    code = job.failure.exit_code if job.phase is Phase.FAILED and job.failure else None
    # A shell keeps only the low byte, which must not turn a failure into 0.
    return code if code and 0 < code < 256 else 1
