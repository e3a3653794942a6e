"""What every command that submits jobs does with them: send, report, and maybe wait."""

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from muster.errors import InvalidJob, JobNotFound, MusterError
from muster.models.dependencies import also_after
from muster.models.files import UNSENT
from muster.models.job import Job
from muster.models.wire import SubmittedJob
from muster.values.base import Json
from orchestrator.cli.jobs.files import upload
from orchestrator.cli.jobs.jobs import print_headline
from orchestrator.cli.jobs.wait import print_statuses, report_and_exit, wait_for_all
from orchestrator.cli.options import Format, connect
from orchestrator.cli.terminal import print_warnings, printable_log, say, write

if TYPE_CHECKING:
    from muster.client import Client


def launch(
    jobs: Sequence[Job | Json],
    *,
    copied: Collection[str] = (),
    rerun_of: str | None = None,
    wait: bool = False,
    follow: bool = False,
    timeout: float | None = None,
    output: Format = Format.TEXT,
    announce_each: Callable[[SubmittedJob], None] | None = None,
) -> None:
    """With `wait`, `follow` or a timeout, exits as the jobs did.

    `copied` are the variables of this shell that the user asked to send. A file's word is not
    enough: it could name the caller's token.
    """
    if unset := [name for name in copied if name not in os.environ]:
        raise InvalidJob(f"--env: {unset[0]!r} is not set here; write {unset[0]}=VALUE")
    values = {name: os.environ[name] for name in copied}
    wait = wait or follow or timeout is not None
    if wait and any(isinstance(job, Job) and job.schedule for job in jobs):
        raise InvalidJob("a schedule has no end to wait for")
    with connect() as client:
        submitted = send(client, jobs, values, rerun_of)
        if output is Format.TEXT and announce_each:
            for job in submitted:
                announce_each(job)
        elif output is Format.TEXT:
            announce(submitted, err=follow)
        elif not wait:
            print_statuses(submitted)
        if not wait:
            return
        keys = [f"{job.namespace}/{job.name}" for job in submitted if not job.kind]
        flows = [f"{flow.namespace}/{flow.name}" for flow in submitted if flow.kind]
        if follow and flows:
            print_warnings(["--follow shows no logs of a flow's jobs; use `muster logs -f JOB`"])
        printing = threading.Lock()
        followers = [
            _follow(client, key, len(keys) > 1, output, printing) for key in keys if follow
        ]
        try:
            ends = wait_for_all(client, keys, timeout, output, flows)
            for follower, end in zip(followers, ends, strict=False):
                if end.phase.final:
                    follower.join()
        except KeyboardInterrupt:
            stop = f"cancel {' '.join(keys)}" if keys else f"flows cancel {flows[0]}"
            say(f"\nStopped waiting. To stop the job too: muster {stop}", err=True)
            raise
        finally:
            # Never released: Python aborts if a thread is in the middle of printing when it exits.
            printing.acquire(timeout=1)
        report_and_exit(ends, output, logs_shown=follow and not flows)


def with_files(jobs: Sequence[Job], folder: str | None) -> list[Job]:
    """Sends the folder for those that await it, and has each wait for the jobs in `filesFrom`."""
    uploads = {}
    for namespace in sorted({job.namespace for job in jobs if job.upload == UNSENT}):
        with connect() as client:
            uploads[namespace] = upload(client, folder or "", namespace)
    return [
        job.model_copy(
            update={
                "upload": uploads[job.namespace] if job.upload == UNSENT else job.upload,
                "depends_on": also_after(job.depends_on, job.files_from or (), job.namespace),
            }
        )
        for job in jobs
    ]


def send(
    client: "Client",
    jobs: Sequence[Job | Json],
    values: Mapping[str, str] | None = None,
    rerun_of: str | None = None,
) -> list[SubmittedJob]:
    reply = client.submit_all(jobs, secret_env=values, secret_env_of=rerun_of)
    print_warnings([*reply.warnings, *(text for job in reply.items for text in job.warnings)])
    return reply.items


def announce(submitted: Sequence[SubmittedJob], *, err: bool = False) -> None:
    for job in submitted:
        if job.kind == "Schedule":
            done = "created" if job.created else "updated"
            say(f"Schedule {job.namespace}/{job.name} {done}. {job.message}", err=err)
        elif job.created:
            print_headline(job, err=err)
        else:
            say(f"{job.namespace}/{job.name} was already submitted and is ", job.phase, err=err)


def _follow(
    client: "Client", key: str, prefix: bool, output: Format, printing: threading.Lock
) -> threading.Thread:
    def run() -> None:
        try:
            for piece in client.stream_logs(key, prefix=prefix or None):
                with printing:
                    write(printable_log(piece), err=output is Format.JSON)
        except (BrokenPipeError, JobNotFound):
            pass
        except MusterError as error:
            with printing:
                print_warnings([f"the logs of {key} end early: {error}"])

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
