"""`muster bsub`."""

import os
from typing import Any

import typer
from typer.core import TyperCommand

from muster.errors import InvalidJob
from orchestrator.cli.options import Format
from orchestrator.cli.submit.launch import launch
from orchestrator.cli.terminal import print_json, print_warnings, say


class WithLsfOptions(TyperCommand):
    """Leaves the arguments unparsed: LSF's options are words with a single dash."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["muster.bsub"] = list(args)
        return super().parse_args(ctx, [])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "(COMMAND... | SCRIPT | < SCRIPT | -pack FILE)"]


def bsub(ctx: typer.Context) -> None:
    """Submit a job in LSF's spelling.

    Options come from the command line and from a script's #BSUB lines. The command line wins.

    \b
    -q QUEUE, -sla CLASS    -sp PRIORITY         -G GROUP, -P PROJECT, -g JOBGROUP
    -J NAME[1-100]%10       -Jd DESCRIPTION      -n MIN[,MAX] pods
    -M MEMORY               -R REQUIREMENT       -gpu num=2:gmodel=...
    -m 'NODE...'            -hostfile FILE       -x (exclusive nodes)
    -W, -We, -ptl, -eptl [HOUR:]MINUTE           -b, -t [[[YEAR:]MONTH:]DAY:]HOUR:MINUTE
    -w CONDITION            -H (hold)            -K (wait, and exit as the job did)
    -Q 'CODES'              -r, -rn (rerun)      -pack FILE
    -env 'A=1,B'            -app PROFILE         -U RESERVATION
    -E, -Ep COMMAND         -B, -N (notices)     -u RECIPIENT

    \b
    Muster adds:
    --image NAME            --namespace NAME     -o json
    --dry-run (print the native jobs and submit nothing)
    """
    from muster.bsub.options import parse_arguments
    from muster.bsub.submission import read_submission
    from muster.bsub.translation import BsubCaller

    arguments = parse_arguments(ctx.meta["muster.bsub"])
    options = arguments.options
    if "-h" in options or "--help" in options:
        say(ctx.get_help())
        return
    if (output := options.get("--output", "text")) not in list(Format):
        raise InvalidJob(f"--output is text or json, not {output!r}")
    bundle, waits = read_submission(arguments, BsubCaller(os.environ))
    print_warnings(bundle.warnings)
    if "--dry-run" in options:
        print_json(bundle.jobs)
    else:
        copied = {name for job in bundle.jobs for name in job.secret_env or ()}
        launch(bundle.jobs, copied=copied, wait=waits, output=Format(output))
