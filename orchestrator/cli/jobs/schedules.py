"""`muster schedules`."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from muster.models.schedules import ScheduleStatus
from orchestrator.cli.options import AllNamespaces, Format, Namespace, Output, connect
from orchestrator.cli.terminal import local_time, print_json, print_table, say

_Name = Annotated[str, typer.Argument(metavar="SCHEDULE", help="A name, or namespace/name.")]
_TIME_HELP = "A date or a time, such as 2030-01-31. Default zone: the schedule's."

app = typer.Typer(rich_markup_mode=None)


@app.command("list")
def list_schedules(
    namespace: Namespace = "default",
    everywhere: AllNamespaces = False,
    output: Output = Format.TEXT,
) -> None:
    """List recurring jobs."""
    with connect(namespace) as client:
        found = client.schedules(all_namespaces=everywhere)
    if output is Format.JSON:
        print_json(found)
    else:
        _print_schedules(found)


@app.callback(invoke_without_command=True)
def schedules(
    ctx: typer.Context,
    namespace: Namespace = "default",
    everywhere: AllNamespaces = False,
    output: Output = Format.TEXT,
) -> None:
    """List, pause, backfill and delete recurring jobs. Submitting a CronJob creates one."""
    ctx.default_map = shared_options(ctx)
    if ctx.invoked_subcommand is None:
        list_schedules(namespace, everywhere, output)


def shared_options(ctx: typer.Context) -> dict[str, dict[str, object]]:
    """Options that stand before the subcommand count as its own."""
    return {ctx.invoked_subcommand or "": dict(ctx.params)}


@app.command()
def pause(name: _Name, namespace: Namespace = "default", output: Output = Format.TEXT) -> None:
    """Start no more runs until it is resumed."""
    with connect(namespace) as client:
        _show(client.pause_schedule(name), output)


@app.command()
def resume(name: _Name, namespace: Namespace = "default", output: Output = Format.TEXT) -> None:
    """End a pause."""
    with connect(namespace) as client:
        _show(client.resume_schedule(name), output)


@app.command()
def backfill(
    name: _Name,
    start: Annotated[str, typer.Option("--from", metavar="TIME", help=_TIME_HELP)],
    end: Annotated[str, typer.Option("--to", metavar="TIME", help="Likewise. It is included.")],
    namespace: Namespace = "default",
    output: Output = Format.TEXT,
) -> None:
    """Start the runs that were due in a past period."""
    with connect(namespace) as client:
        zone = client.schedule(name).time_zone
        period = _moment(start, time.min, zone), _moment(end, time(23, 59, 59), zone)
        _show(client.backfill(name, *period), output)


@app.command()
def delete(name: _Name, namespace: Namespace = "default") -> None:
    """Remove a schedule. Runs that have started go on."""
    with connect(namespace) as client:
        client.delete_schedule(name)
    say(f"Deleted schedule {name}.")


def _moment(text: str, time_of_day: time, zone: str | None) -> datetime:
    try:
        if len(text) <= len("2030-01-31"):
            moment = datetime.combine(date.fromisoformat(text), time_of_day)
        else:
            moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not like 2030-01-31 or 2030-01-31T09:00") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone) if zone else UTC)


def _show(schedule: ScheduleStatus, output: Format) -> None:
    if output is Format.JSON:
        print_json(schedule)
    else:
        _print_schedules([schedule])


def _print_schedules(found: Sequence[ScheduleStatus]) -> None:
    rows = [
        (
            f"{each.namespace}/{each.name}",
            each.cron,
            each.time_zone or "UTC",
            each.concurrency_policy,
            each.last_run and local_time(each.last_run),
            "paused" if each.paused else each.next_run and local_time(each.next_run),
        )
        for each in found
    ]
    print_table(("SCHEDULE", "CRON", "ZONE", "CONCURRENCY", "LAST", "NEXT"), rows)
