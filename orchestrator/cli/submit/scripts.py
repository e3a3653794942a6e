"""`muster bsub` and `muster sbatch`."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperCommand

from muster.errors import InvalidJob, JobNotFound
from muster.models.status import JobStatus
from muster.models.wire import BadRequest, Forbidden, SubmittedJob
from orchestrator.cli.options import Format, connect
from orchestrator.cli.submit.launch import launch, with_files
from orchestrator.cli.terminal import print_json, print_warnings, say

if TYPE_CHECKING:
    from muster.client import Client
    from muster.scripts.job import ScriptJob, ScriptSubmission

_WORDS = "muster.words"


class WithOwnParser(TyperCommand):
    """Leaves the arguments unparsed, since LSF and Slurm each have their own rules for them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_WORDS] = list(args)
        return super().parse_args(ctx, [])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        others = "COMMAND... | -pack FILE" if self.name == "bsub" else "--wrap COMMAND"
        return ["[OPTIONS]", f"(SCRIPT | < SCRIPT | {others})"]


def bsub(ctx: typer.Context) -> None:
    """Submit a job in LSF's spelling.

    Options come from the command line and from a script's #BSUB lines. The command line wins.

    \b
    -q QUEUE, -sla CLASS    -sp PRIORITY         -G GROUP, -P PROJECT, -g JOBGROUP
    -J NAME[1-100]%10       -Jd DESCRIPTION      -n SLOTS, -nnodes NODES
    -M MEMORY               -R REQUIREMENT       -gpu num=2:gmodel=...
    -m 'NODE...'            -hostfile FILE       -x (exclusive nodes)
    -W, -We, -ptl, -eptl [HOUR:]MINUTE           -b, -t [[[YEAR:]MONTH:]DAY:]HOUR:MINUTE
    -wa SIGNAL -wt MINUTES  -cwd DIRECTORY       -i, -o, -oo, -e, -eo FILE
    -w CONDITION            -H (hold)            -K (wait, and exit as the job did)
    -Q 'CODES'              -r, -rn (rerun)      -pack FILE, -L SHELL
    -env 'A=1,B'            -app PROFILE         -U RESERVATION
    -E, -Ep COMMAND         -B, -N (notices)     -u RECIPIENT

    \b
    Muster adds:
    --image NAME    --namespace NAME    --volume CLAIM:PATH    --grace DURATION
    --upload DIR    --artifact PATH     --files-from JOB
    -o json         --dry-run (print the native jobs and submit nothing)
    """
    from muster.bsub.submission import read_bsub
    from muster.scripts.options import Shell

    submission = read_bsub(ctx.meta[_WORDS], Shell(os.environ))
    options = submission.options
    if (output := options.get("--output", "text")) not in list(Format):
        raise InvalidJob(f"--output is text or json, not {output!r}")
    queue = "queue" if options.keys() & {"-q", "-sla"} else "default queue"

    def announce(job: SubmittedJob) -> None:
        name = (job.queue or "").rpartition("/")[2]
        say(f"Job <{job.number}> is submitted to {queue} <{name}>.")

    _submit(ctx, submission, announce, "-K" in options, Format(output))


def sbatch(ctx: typer.Context) -> None:
    """Submit a job in Slurm's spelling.

    Options come from the command line and from a script's #SBATCH lines. The command line wins.

    \b
    -J --job-name    -p --partition     -A --account        --priority, --reservation
    -N --nodes       -n --ntasks        -c --cpus-per-task  --ntasks-per-node, --mincpus
    --mem, --mem-per-cpu, --mem-per-gpu, --tmp              --exclusive
    --gres=gpu:N, -G --gpus, --gpus-per-node, --gpus-per-task, --cpus-per-gpu, --ntasks-per-gpu
    -C --constraint  -w --nodelist      -x --exclude        -a --array
    -t --time        -b --begin         --deadline          --signal
    -d --dependency  -H --hold          -W --wait           --requeue, --no-requeue
    -o --output      -e --error         -i --input          --open-mode, -D --chdir
    --export         --mail-type        --mail-user         --comment, --parsable, -Q --quiet

    \b
    Muster adds:
    --image NAME    --namespace NAME    --volume CLAIM:PATH    --grace DURATION
    --upload DIR    --artifact PATH     --files-from JOB
    -o json         --dry-run (print the native job and submit nothing)
    """
    from muster.sbatch.submission import read_sbatch
    from muster.scripts.options import Shell

    submission = read_sbatch(ctx.meta[_WORDS], Shell(os.environ))
    options = submission.options

    def announce(job: SubmittedJob) -> None:
        if "--quiet" not in options:
            say(job.number if "--parsable" in options else f"Submitted batch job {job.number}")

    output = Format.JSON if "--json" in options else Format.TEXT
    _submit(ctx, submission, announce, "--wait" in options, output)


def _submit(
    ctx: typer.Context,
    submission: "ScriptSubmission",
    announce: Callable[[SubmittedJob], None],
    wait: bool,
    output: Format,
) -> None:
    from muster.scripts.numbering import numbered

    if not submission.jobs:
        return say(ctx.get_help())
    print_warnings(submission.warnings)
    if submission.options.keys() & {"--dry-run", "--test-only"}:
        return print_json([each.job for each in submission.jobs])
    waiting = {
        each.job.namespace
        for each in submission.jobs
        if each.condition or each.singleton or each.job.files_from
    }
    with connect(submission.jobs[0].job.namespace) as client:
        earlier = [job for namespace in waiting for job in client.jobs(namespace)]
        known = [*_expired(client, submission.jobs, earlier), *earlier]
        jobs = numbered(submission.jobs, client.take_job_numbers(len(submission.jobs)), known)
    jobs = with_files(jobs, submission.options.get("--upload"))
    copied = {name for job in jobs for name in job.secret_env or ()}
    return launch(jobs, copied=copied, wait=wait, output=output, announce_each=announce)


def _expired(
    client: "Client", jobs: "Sequence[ScriptJob]", live: Sequence[JobStatus]
) -> list[JobStatus]:
    """The jobs that dependencies name, and that only the archive has."""
    named = {key for j in jobs if j.condition for key in j.condition.jobs(j.job.namespace)}
    named |= {f"{j.job.namespace}/{name}" for j in jobs for name in j.job.files_from or ()}
    named -= {f"{j.namespace}/{word}" for j in live for word in (j.name, j.number, j.title)}
    found = []
    for key in sorted(named):
        with suppress(JobNotFound, BadRequest, Forbidden):  # A pattern is no name.
            found.append(client.status(key, all_results=False))
    return found
