"""`muster recover`."""

import asyncio
from typing import Annotated

import typer

from orchestrator.cli.options import Format, Output
from orchestrator.cli.terminal import print_json, say

_WORDS = {
    "TakenUp": "taken up",
    "Ready": "would be taken up",
    "Busy": "its workflow id is in use; if the job stays stranded, run this again",
    "NoSpec": "its record has no spec; submit its file again to take it up, or cancel it",
}


def recover(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and stop.")] = False,
    output: Output = Format.TEXT,
) -> None:
    """Take up the jobs whose workflows Temporal has lost.

    Each goes on from its record, and its pods run on. It takes the settings of `muster serve`,
    is safe to repeat, and exits with 1 if a job could not be taken up.
    """
    from orchestrator.backend import recovery
    from orchestrator.settings import load_settings

    jobs = asyncio.run(recovery.recover(load_settings(), dry_run))
    if output is Format.JSON:
        print_json([job.to_json() for job in jobs])
    else:
        lines = (f"{job.namespace}/{job.name}: {_WORDS[job.result]}" for job in jobs)
        say("\n".join(lines) or "Temporal knows every unfinished job.")
    if any(job.result is recovery.Recovery.NO_SPEC for job in jobs):
        raise typer.Exit(1)
