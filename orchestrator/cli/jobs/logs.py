"""`muster logs`."""

from typing import Annotated

import typer

from orchestrator.cli.options import JobName, Namespace, Uid, connect
from orchestrator.cli.terminal import printable_log, write


def logs(
    name: JobName,
    namespace: Namespace = "default",
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the job ends.")
    ] = False,
    pod: Annotated[str | None, typer.Option(metavar="NAME", help="Only this pod.")] = None,
    container: Annotated[
        str | None, typer.Option("--container", "-c", metavar="NAME", help="Only this container.")
    ] = None,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only this attempt.")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only this task.")] = None,
    rank: Annotated[int | None, typer.Option(min=0, help="Only this rank of the gang.")] = None,
    index: Annotated[
        int | None, typer.Option(min=0, help="Only this index of a sweep or task.")
    ] = None,
    uid: Uid = None,
    tail: Annotated[
        int | None, typer.Option(min=0, help="Only this many earlier lines of each container.")
    ] = None,
    prefix: Annotated[
        bool | None,
        typer.Option("--prefix/--no-prefix", help="Name each line's pod. Default: with several."),
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Pass colours and control characters through.")
    ] = False,
) -> None:
    """Print what a job's pods have written in all its attempts, interleaved by time."""
    with connect(namespace) as client:
        pieces = client.stream_logs(
            name,
            follow=follow,
            pod=pod,
            container=container,
            attempt=attempt,
            task=task,
            rank=rank,
            index=index,
            uid=uid,
            tail=tail,
            prefix=prefix,
        )
        for piece in pieces:
            write(piece if raw else printable_log(piece))
