"""`muster jobs` and `muster status`."""

import textwrap
from contextlib import suppress
from typing import Annotated

import typer

from muster.errors import JobConflict, JobNotFound, Unavailable
from muster.models.controls import Sweep
from muster.models.history import ListedJob, PodSummary
from muster.models.status import Failure, JobStatus, Phase
from muster.values.duration import format_duration
from muster.values.ranges import parse_ranges
from orchestrator.cli.options import (
    AllNamespaces,
    Format,
    JobName,
    Namespace,
    Output,
    Queue,
    Uid,
    connect,
)
from orchestrator.cli.terminal import (
    Styled,
    local_time,
    print_json,
    print_table,
    printable_log,
    say,
    span,
)

_MOST_PODS = 64


def jobs(
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    phase: Annotated[
        list[Phase] | None, typer.Option(case_sensitive=False, help="Only this phase. Repeatable.")
    ] = None,
    active: Annotated[bool, typer.Option("--active", help="Leave out finished jobs.")] = False,
    queue: Queue = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Part of the name.")] = None,
    output: Output = Format.TEXT,
) -> None:
    """List jobs, oldest first."""
    phases = [each for each in phase or Phase if not (active and each.final)]
    if not phases:
        raise typer.BadParameter("--active leaves out every phase that --phase names")
    with connect(namespace) as client:
        found = client.jobs(
            all_namespaces=all_namespaces, phases=phases, queue=queue, search=search
        )
    if output is Format.JSON:
        print_json(found)
    elif not found:
        say("No jobs." if all_namespaces else f"No jobs in namespace {namespace}.", err=True)
    else:
        first = 0 if all_namespaces else 1
        header = "NAMESPACE", "NAME", "PHASE", "QUEUE", "PRIORITY", "RUNNING", "DONE", "ATTEMPTS"
        rest = "SUBMITTER", "RESOURCES", "ELAPSED", "AGE", "REASON"
        print_table((*header[first:], *rest), [_row(job)[first:] for job in found])


def status(
    name: JobName,
    namespace: Namespace = "default",
    spec: Annotated[
        bool, typer.Option("--spec", help="Print the job itself, as JSON that can be submitted.")
    ] = False,
    uid: Uid = None,
    output: Output = Format.TEXT,
) -> None:
    """Show a job: its state, failure, pods, results and timeline."""
    with connect(namespace) as client:
        if spec:
            print_json(client.spec(name, uid=uid))
        elif output is Format.JSON:
            print_json(client.status(name, uid=uid))
        else:
            job = client.status(name, uid=uid)
            pods, sweep = [], None
            with suppress(JobNotFound, JobConflict, Unavailable):  # The status alone will do.
                if not all(result.succeeded for result in job.results) or job.failed_indexes:
                    sweep = client.spec(name, uid=job.uid).sweep
            with suppress(JobNotFound, Unavailable):
                pods = client.pods(name, uid=job.uid) if job.attempts else []
            _print_status(job, pods, sweep)


def print_headline(job: JobStatus, *, err: bool = False) -> None:
    detail = job.message or job.reason
    say(f"{job.namespace}/{job.name} ", job.phase, f": {detail}" if detail else "", err=err)


def print_failure(failure: Failure, *, tail: bool = True, err: bool = False) -> None:
    facts = {
        "pod": failure.pod,
        "container": failure.container,
        "node": failure.node,
        "exit code": failure.exit_code,
    }
    where = ", ".join(f"{label} {value}" for label, value in facts.items() if value is not None)
    say("  ", ": ".join(filter(None, (where, failure.reason, failure.message))), err=err)
    if tail:
        for line in printable_log(failure.log_tail).splitlines():
            say("  | ", line, err=err)


def elapsed(job: JobStatus) -> str:
    return span(job.started_at, job.finished_at)


def resources(job: ListedJob) -> str:
    return ",".join(f"{name}={amount}" for name, amount in (job.resources or {}).items())


def _row(job: ListedJob) -> list[object]:
    explained = job.phase not in (Phase.RUNNING, Phase.SUCCEEDED)
    reason = ": ".join(filter(None, (job.reason, job.message))) if explained else ""
    return [
        job.namespace,
        job.name,
        job.phase,
        job.queue,
        job.priority,
        job.pods.running,
        f"{job.pods.succeeded}/{job.pods.total}",
        job.attempts,
        job.submitter,
        resources(job),
        elapsed(job),
        span(job.submitted_at),
        textwrap.shorten(reason, 110, placeholder=" ..."),
    ]


def _print_status(job: JobStatus, placed: list[PodSummary], sweep: Sweep | None) -> None:
    print_headline(job)
    pods = job.pods
    facts = {
        "Reason": job.reason,
        "Submitter": job.submitter,
        "Queue": job.queue,
        "Priority": job.priority,
        "Run limit": job.run_limit and format_duration(job.run_limit),
        "Pods": f"{pods.running} running, {pods.succeeded} succeeded, {pods.failed} failed, "
        f"of {pods.total}",
        "Failed indexes": job.failed_indexes,
        "Attempts": f"{job.attempts} (retries {job.retries}, preemptions {job.preemptions})",
        "Submitted": job.submitted_at and local_time(job.submitted_at),
        "Started": job.started_at
        and f"{local_time(job.started_at)} (waited {span(job.submitted_at, job.started_at)})",
        "Finished": job.finished_at
        and f"{local_time(job.finished_at)} (took {span(job.submitted_at, job.finished_at)})",
        "Mode": job.mode,
        "Workflow": job.workflow_id,
    }
    print_table((), [fact for fact in facts.items() if fact[1] not in (None, "")], indent="  ")
    if job.warnings:
        _heading("Warnings")
        for warning in job.warnings:
            say("  ", warning)
    if job.failure:
        _heading("Failure" if job.phase is Phase.FAILED else "Last failure")
        print_failure(job.failure)
    if sweep and sweep.parameters and job.failed_indexes:
        _heading("Failed elements")
        _print_elements(sweep, parse_ranges(job.failed_indexes))
    if placed:
        _heading("Pods")
        _print_pods(placed)
    if job.results:
        _heading("Results")
        results = [
            (
                result.task,
                result.index,
                result.pod,
                Phase.SUCCEEDED if result.succeeded else Phase.FAILED,
                result.exit_code,
                result.message,
            )
            for result in sorted(
                job.results, key=lambda each: (each.succeeded, each.task, each.index)
            )
        ]
        print_table(("TASK", "INDEX", "POD", "RESULT", "EXIT", "MESSAGE"), results, indent="  ")
        if job.results_omitted:
            say(f"  and {job.results_omitted:,} more, which were not kept")
    if job.timeline:
        _heading("Timeline")
        steps = [(local_time(at.time), at.phase, at.reason, at.message) for at in job.timeline]
        print_table((), steps, indent="  ")


def _print_elements(sweep: Sweep, indexes: list[int]) -> None:
    rows = [
        (index, " ".join(f"{name}={value}" for name, value in sweep.parameters_of(index).items()))
        for index in indexes
    ]
    print_table(("INDEX", "PARAMETERS"), rows, indent="  ")


def _print_pods(pods: list[PodSummary]) -> None:
    """Of many, the latest attempt's first, and successes last."""
    shown = sorted(pods, key=lambda pod: (-pod.attempt, pod.state == "Succeeded"))[:_MOST_PODS]
    rows = [
        (pod.name, pod.attempt, pod.node, pod.state, span(pod.started_at, pod.finished_at))
        for pod in shown
    ]
    print_table(("POD", "ATTEMPT", "NODE", "STATE", "ELAPSED"), rows, indent="  ")
    if len(pods) > len(shown):
        say(f"  and {len(pods) - len(shown):,} more")


def _heading(title: str) -> None:
    say("\n", Styled(title, bold=True))
