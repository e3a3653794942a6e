"""`muster usage`."""

import csv
import io
from enum import StrEnum
from typing import Annotated

import typer

from muster.models.history import UsageKey, UsageRow
from muster.values.duration import format_duration
from orchestrator.cli.options import Since, Until, connect
from orchestrator.cli.terminal import print_json, print_table, printable, say, write

_HEADER = "JOBS CPU-HOURS GIB-HOURS GPU-HOURS MEAN-WAIT PREEMPTIONS LOST-CPU-HOURS LOST-GPU-HOURS"


class ReportFormat(StrEnum):
    """What a report is printed as."""

    TEXT = "text"
    JSON = "json"
    CSV = "csv"


def usage(
    by: Annotated[UsageKey, typer.Option(case_sensitive=False, help="What to sum by.")] = (
        UsageKey.QUEUE
    ),
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="Default: all that you may see."),
    ] = None,
    since: Since = None,
    until: Until = None,
    output: Annotated[
        ReportFormat, typer.Option("--output", "-o", help="The form of the output.")
    ] = ReportFormat.TEXT,
) -> None:
    """Sum up what jobs held, how long they waited, and what preemption cost them."""
    with connect() as client:
        rows = client.usage(by, namespace=namespace, since=since, until=until)
    if output is ReportFormat.JSON:
        print_json(rows)
    elif output is ReportFormat.CSV:
        write(as_csv(by, rows))
    elif not rows:
        say("No usage.", err=True)
    else:
        print_table([by.upper(), *_HEADER.split()], map(_cells, rows))


def as_csv(by: str, rows: list[UsageRow]) -> str:
    columns = [name for name in UsageRow.model_fields if name not in ("name", "start")]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([by, *(UsageRow.model_fields[name].alias for name in columns)])
    writer.writerows([_as_text(row.name), *(getattr(row, c) for c in columns)] for row in rows)
    return text.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet makes a formula, a number or a date of what does not start with a letter."""
    return printable(name if not name or name[0].isalpha() else f"'{name}")


def _cells(row: UsageRow) -> list[object]:
    used = (f"{hours:,.3f}" for hours in (row.cpu_hours, row.memory_gib_hours, row.gpu_hours))
    lost = (f"{hours:,.3f}" for hours in (row.lost_cpu_hours, row.lost_gpu_hours))
    wait = format_duration(round(row.mean_wait_seconds))
    return [row.name, f"{row.jobs:,}", *used, wait, row.preemptions, *lost]
