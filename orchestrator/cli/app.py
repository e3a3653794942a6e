"""Lists the commands.

Every command's module is imported for every run, so one that needs Kubernetes, NumPy, Temporal or
FastAPI imports it inside the function. A command reports bad input by raising a MusterError.
"""

from typing import Annotated

import typer

from orchestrator.cli.admin import dev, doctor, recover, servers
from orchestrator.cli.cluster import cluster, gpus, simulate, snapshot, usage
from orchestrator.cli.jobs import (
    control,
    files,
    flows,
    history,
    jobs,
    logs,
    schedules,
    shell,
    wait,
    why,
)
from orchestrator.cli.submit import apply, dryrun, rerun, schema, scripts, submit, validate

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import PackageNotFoundError, version

        try:
            print(f"muster {version('muster-scheduler')}")
        except PackageNotFoundError:
            print("muster (not installed)")
        raise typer.Exit


@app.callback()
def muster(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Gang scheduling for Kubernetes, with every job a Temporal workflow.

    Commands talk to MUSTER_SERVER with MUSTER_TOKEN, or else to the sandbox of `muster dev`.
    """


app.command()(dev.demo)
app.command()(dev.dev)
app.command(cls=submit.WithCommandLine)(submit.submit)
app.command(cls=scripts.WithOwnParser)(scripts.bsub)
app.command(cls=scripts.WithOwnParser)(scripts.sbatch)
app.command()(apply.apply)
app.command()(validate.validate)
app.command()(schema.schema)
app.command()(jobs.jobs)
app.command()(jobs.status)
app.command()(history.history)
app.command()(why.why)
app.command()(dryrun.dryrun)
app.command()(logs.logs)
app.command()(files.download)
app.command("exec")(shell.exec_in_pod)
app.command()(wait.wait)
app.command()(control.cancel)
app.command()(control.delete)
app.command()(control.hold)
app.command()(control.release)
app.command()(control.requeue)
app.command()(control.checkpoint)
app.command()(control.modify)
app.command()(rerun.rerun)
app.add_typer(schedules.app, name="schedules")
app.add_typer(flows.app, name="flows")
app.command()(cluster.queues)
app.command()(cluster.nodes)
app.command()(cluster.gpus)
app.command()(cluster.put_back)
app.command()(usage.usage)
app.command()(snapshot.snapshot)
app.command()(simulate.simulate)
app.command()(servers.setup)
app.command()(servers.serve)
app.command()(servers.mcp)
app.command()(gpus.annotate_gpus)
app.command()(doctor.doctor)
app.command()(recover.recover)
