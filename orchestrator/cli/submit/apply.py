"""`muster apply`."""

import asyncio
from typing import Annotated

import typer

from muster.errors import InvalidJob
from orchestrator.cli.options import Format, Namespace, Output, connect
from orchestrator.cli.submit.launch import announce, send
from orchestrator.cli.terminal import print_json, print_warnings, say


def apply(
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename", "-f", metavar="FILE", help="A file, directory or -. Repeatable."
        ),
    ] = None,
    more: Annotated[list[str] | None, typer.Argument(metavar="FILE", help="More files.")] = None,
    namespace: Namespace = "default",
    output: Output = Format.TEXT,
) -> None:
    """Create or update the queues, quotas and other objects in files, then submit their jobs.

    Objects go straight to Kubernetes with your own rights: through KUBECONFIG, or else the
    sandbox's.
    """
    from muster.manifests import read_paths

    paths = [*(files or ()), *(more or ())]
    if not paths:
        raise typer.BadParameter("give a file with -f")
    bundle = read_paths(paths, namespace=namespace)
    print_warnings(bundle.warnings)
    if not (bundle.documents or bundle.objects):
        raise InvalidJob(f"there is nothing to apply in {', '.join(paths)}")
    # Found first, so that no object is changed for jobs that have nowhere to go.
    client = connect(namespace) if bundle.documents else None
    applied = []
    if bundle.objects:
        from orchestrator.cli.submit.objects import apply_objects

        def show(line: str) -> None:
            if output is Format.TEXT:
                say(line)

        applied = asyncio.run(
            apply_objects(bundle.objects, client.server if client else None, show)
        )
    submitted = []
    if client:
        with client:
            submitted = send(client, bundle.documents)
    if output is Format.JSON:
        print_json({"objects": applied, "jobs": submitted})
    else:
        announce(submitted)
