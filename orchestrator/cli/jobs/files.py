"""`muster download`, and what `--upload` does."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from muster.files.listing import in_units
from orchestrator.cli.options import Format, JobName, Namespace, Output, Uid, connect
from orchestrator.cli.terminal import counted, print_json, print_warnings, say, write

if TYPE_CHECKING:
    from muster.client import Client


def download(
    job: JobName,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Made if it is missing.")],
    namespace: Namespace = "default",
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only this task.")] = None,
    index: Annotated[
        int | None, typer.Option(min=0, help="Only this index of a sweep or task.")
    ] = None,
    uid: Uid = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
    output: Output = Format.TEXT,
) -> None:
    """Fetch the files that a job has kept with --artifact.

    Each pod of a gang or sweep gets a folder, TASK-INDEX, unless --task and --index choose one.
    """
    with connect(namespace) as client, _progress("Downloading") as progress:
        done = client.download(
            job, folder, task=task, index=index, uid=uid, force=force, progress=progress
        )
    print_warnings(done.warnings)
    if output is Format.JSON:
        return print_json(done)
    return say(f"{counted(len(done.files), 'file')} ({in_units(done.size)}) in {done.folder}")


def upload(client: "Client", folder: str, namespace: str) -> str:
    warnings: list[str] = []
    sent = 0
    with _progress("Uploading") as show:

        def progress(done: int, total: int) -> None:
            nonlocal sent
            sent = done
            show(done, total)

        uploaded = client.upload(
            folder, namespace=namespace, progress=progress, warn=warnings.append
        )
    more = [f"{len(warnings) - 10:,} more are left out"] if warnings[10:] else []
    print_warnings([*warnings[:10], *more])
    say(f"Uploaded {folder}: {f'{in_units(sent)} sent' if sent else 'nothing new'}.", err=True)
    return uploaded


@contextmanager
def _progress(verb: str) -> Iterator[Callable[[int, int], None]]:
    """One line that is redrawn on a terminal, and a line every few seconds in a log."""
    redraws, shown_at = sys.stderr.isatty(), time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal shown_at
        if time.monotonic() > shown_at + (0.1 if redraws else 5):
            shown_at = time.monotonic()
            text = f"{verb} {in_units(done)} of {in_units(total)} ({done / total:.0%})"
            write(f"\r{text:60}" if redraws else f"{text}\n", err=True)

    try:
        yield show
    finally:
        if redraws:
            write(f"\r{'':60}\r", err=True)
