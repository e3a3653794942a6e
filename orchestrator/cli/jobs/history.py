"""`muster history`."""

from typing import Annotated

import typer

from muster.models.history import ListedJob
from muster.models.status import Phase
from orchestrator.cli.jobs.jobs import elapsed, resources
from orchestrator.cli.options import AllNamespaces, Format, Output, Queue, Since, Until, connect
from orchestrator.cli.terminal import local_time, print_json, print_table, say, span

_HEADER = "NAMESPACE NAME PHASE QUEUE SUBMITTER ENDED WAITED ELAPSED RESOURCES NODES REASON UID"


def history(
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            envvar="MUSTER_NAMESPACE",
            metavar="NAME",
            help="Default: every namespace that you may see.",
        ),
    ] = None,
    all_namespaces: AllNamespaces = False,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="The submitter.")] = None,
    queue: Queue = None,
    phase: Annotated[
        list[Phase] | None, typer.Option(case_sensitive=False, help="Only this phase. Repeatable.")
    ] = None,
    since: Since = None,
    until: Until = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Part of namespace/name.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option("--label", "-l", metavar="KEY=VALUE", help="Repeatable.")
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many at most; 0 for all.")] = 100,
    output: Output = Format.TEXT,
) -> None:
    """List the runs that have ended, the latest first."""
    if not all(each.final for each in phase or ()):
        raise typer.BadParameter("history has only jobs that have ended; see `muster jobs`")
    with connect(namespace or "default") as client:
        found = client.history(
            all_namespaces=all_namespaces or not namespace,
            user=user,
            queue=queue,
            phases=phase or (),
            since=since,
            until=until,
            search=search,
            labels=[each for text in label or () for each in text.split(",")],
            limit=limit + 1 if limit else None,
        )
    shown = found[: limit or None]
    if output is Format.JSON:
        print_json(shown)
    elif not shown:
        say("No runs.", err=True)
    else:
        print_table(_HEADER.split(), map(_row, shown))
    if len(found) > len(shown):
        say(f"These are the latest {limit:,}. For all, add --limit 0.", err=True)


def _row(job: ListedJob) -> list[object]:
    nodes = job.nodes or []
    return [
        job.namespace,
        job.name,
        job.phase,
        job.queue,
        job.submitter,
        job.finished_at and local_time(job.finished_at),
        span(job.submitted_at, job.started_at or job.finished_at),
        elapsed(job),
        resources(job),
        ",".join(nodes[:2]) + (",..." if nodes[2:] else ""),
        job.reason,
        job.uid,
    ]
