"""`muster rerun`."""

from typing import Annotated

import typer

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
from orchestrator.cli.terminal import print_warnings


def rerun(
    job: JobName,
    namespace: Namespace = "default",
    failed: Annotated[
        bool, typer.Option("--failed", help="Only the elements of a sweep that did not succeed.")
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
    from muster.manifests.rerun import rerun_document

    with connect(namespace) as client:
        spec, status = client.spec(job), client.status(job, all_results=failed)
    document, warnings = rerun_document(spec, status, failed)
    print_warnings(warnings)
    again = checked(document | ({"name": name} if name else {}), spec.namespace)
    launch(
        [again],
        copied=env or (),
        rerun_of=spec.name if spec.secret_env else None,
        wait=wait,
        follow=follow,
        timeout=timeout,
        output=output,
    )
