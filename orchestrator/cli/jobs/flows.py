"""`muster flows`."""

from typing import Annotated

import typer

from muster.models.flows import FlowStatus
from orchestrator.cli.jobs.jobs import print_headline
from orchestrator.cli.jobs.schedules import shared_options
from orchestrator.cli.jobs.wait import report_and_exit, wait_for_all
from orchestrator.cli.options import AllNamespaces, Format, Namespace, Output, Timeout, connect
from orchestrator.cli.terminal import print_json, print_table, span

_Name = Annotated[str, typer.Argument(metavar="FLOW", help="A name, or namespace/name.")]

app = typer.Typer(rich_markup_mode=None)


@app.command("list")
def list_flows(
    namespace: Namespace = "default",
    everywhere: AllNamespaces = False,
    output: Output = Format.TEXT,
) -> None:
    """List pipelines, newest first."""
    with connect(namespace) as client:
        found = client.flows(all_namespaces=everywhere)
    if output is Format.JSON:
        print_json(found)
    else:
        rows = [(f"{f.namespace}/{f.name}", f.phase, span(f.submitted_at)) for f in found]
        print_table(("FLOW", "PHASE", "AGE"), rows)


@app.callback(invoke_without_command=True)
def flows(
    ctx: typer.Context,
    namespace: Namespace = "default",
    everywhere: AllNamespaces = False,
    output: Output = Format.TEXT,
) -> None:
    """List, follow and cancel pipelines. Submitting a JobFlow creates one."""
    ctx.default_map = shared_options(ctx)
    if ctx.invoked_subcommand is None:
        list_flows(namespace, everywhere, output)


@app.command()
def status(name: _Name, namespace: Namespace = "default", output: Output = Format.TEXT) -> None:
    """Show a flow and its steps."""
    with connect(namespace) as client:
        _show(client.flow(name), output)


@app.command()
def wait(
    name: _Name,
    namespace: Namespace = "default",
    timeout: Timeout = None,
    output: Output = Format.TEXT,
) -> None:
    """Wait for a flow to end, and exit as its first job to fail did."""
    with connect(namespace) as client:
        report_and_exit(wait_for_all(client, [], timeout, output, flows=[name]), output)


@app.command()
def cancel(name: _Name, namespace: Namespace = "default", output: Output = Format.TEXT) -> None:
    """Cancel its running jobs, and start no more."""
    with connect(namespace) as client:
        _show(client.cancel_flow(name), output)


def _show(flow: FlowStatus, output: Format) -> None:
    if output is Format.JSON:
        print_json(flow)
    else:
        print_headline(flow)
        rows = [(step.name, step.job, step.phase, step.message) for step in flow.steps]
        print_table(("STEP", "JOB", "PHASE", "MESSAGE"), rows)
