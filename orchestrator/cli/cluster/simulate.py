"""`muster simulate`."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from muster.errors import MusterError
from muster.values.duration import format_duration, parse_duration
from orchestrator.cli.options import Format, Output
from orchestrator.cli.terminal import print_table, print_warnings, say, write

if TYPE_CHECKING:
    from scheduler.core import Config
    from scheduler.simulator import Result, Workload
    from scheduler.simulator.result import Figures, LostWork

_PRIORITIES_SHOWN = 5
_EVENTS_SHOWN = 40
_WAITING_SHOWN = 20
_PICTURES = (".png", ".svg", ".pdf")


def simulate(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="Nodes, queues, quotas and jobs, as YAML or JSON."),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="SECONDS", help="Stop at this time. Default: when nothing is left."),
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="FROM-TO", help="Count lost work in this time only, such as 1h-4h."),
    ] = None,
    swf: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A trace in the Standard Workload Format.")
    ] = None,
    order: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="priority, fifo or responsive, where a queue sets none."),
    ] = None,
    score: Annotated[
        str | None, typer.Option(metavar="NAME", help="fragmentation, binpack or spread.")
    ] = None,
    topology_levels: Annotated[
        str | None, typer.Option(metavar="LABELS", help="Node labels, tightest first, with commas.")
    ] = None,
    plugin: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An installed plugin; repeatable.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the run as a .png, .svg or .pdf.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Run jobs through the real scheduling core on a simulated cluster.

    A snapshot brings the service's settings. Options replace them, and --plugin adds to them.
    """
    import orjson

    from scheduler import simulator

    try:
        end = None if until is None else parse_duration(until)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--until") from error
    span = _window(window)
    draw = _drawer(plot) if plot else None
    workload = _read(files or [], swf)
    config = _config(workload, order, score, topology_levels, plugin or [])
    with _progress_bar(len(workload.submissions)) as progress:
        result = simulator.simulate(workload, config, until=end, progress=progress)
    result = replace(result, window=span)
    print_warnings(result.warnings)
    if output is Format.JSON:
        write(orjson.dumps(result.to_json()).decode() + "\n")
    else:
        _print(result)
    if draw and plot:
        try:
            draw(result, plot)
        except OSError as error:
            raise MusterError(f"{plot}: {error.strerror}") from error


def _window(text: str | None) -> tuple[float, float]:
    if text is None:
        return 0.0, math.inf
    try:
        start, end = map(parse_duration, text.split("-"))
    except ValueError:
        start = end = 0.0
    if end <= start:
        raise typer.BadParameter("give a start and a later end: 1h-4h", param_hint="--window")
    return start, end


def _config(
    workload: "Workload",
    order: str | None,
    score: str | None,
    levels: str | None,
    plugins: list[str],
) -> "Config":
    settings = workload.settings()
    settings.score = score or settings.score
    settings.order = None if order else settings.order
    settings.plugins += plugins
    if levels is not None:
        settings.topology_levels = [label.strip() for label in levels.split(",") if label.strip()]
    config = settings.config()
    try:
        return replace(config, default_order=order) if order else config
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--order") from error


def _drawer(path: Path) -> "Callable[[Result, Path], None]":
    """Checked before the run, which may be long."""
    if path.suffix.lower() not in _PICTURES:
        raise MusterError(f"--plot: the name must end in one of {', '.join(_PICTURES)}")
    if not path.parent.is_dir():
        raise MusterError(f"--plot: there is no folder {path.parent}")
    try:
        from scheduler.simulator.plot import draw
    except ImportError as error:
        raise MusterError("--plot needs matplotlib: install 'muster-scheduler[plot]'") from error
    return draw


def _read(files: list[str], swf: Path | None) -> "Workload":
    from muster.manifests import Bundle, read_paths
    from scheduler.simulator import read_swf, workload_of

    if not files and swf is None:
        raise typer.BadParameter("give a FILE, or a trace with --swf")
    bundle = read_paths(files) if files else Bundle()
    workload = workload_of(bundle.jobs, bundle.objects)
    flows = [f"JobFlow {flow.name} is not simulated, nor are its jobs" for flow in bundle.flows]
    workload.warnings[:0] = [*bundle.warnings, *flows]
    has_nodes = any(obj["kind"] == "Node" for obj in bundle.objects)
    if swf is not None:
        trace = read_swf(swf)
        if both := {job.key for job in bundle.jobs} & {s.gang.key for s in trace.submissions}:
            raise MusterError(f"job {min(both)} is both in the files and in the trace")
        workload.submissions += trace.submissions
        workload.objects += [] if has_nodes else trace.objects
        workload.warnings += trace.warnings
    elif not has_nodes:
        workload.warnings.append("the input has no Nodes, so nothing can start")
    return workload


@contextmanager
def _progress_bar(jobs: int) -> Iterator[Callable[[int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Simulating", total=jobs)
        yield lambda submitted: bar.update(task, completed=submitted)


def _print(result: "Result") -> None:
    if 0 < len(result.events) <= _EVENTS_SHOWN:
        rows = [
            (_time(e["time"]), e["job"], e["event"], len(e["pods"]), e.get("message") or _nodes(e))
            for e in result.events
        ]
        print_table(("TIME", "JOB", "EVENT", "PODS", "DETAIL"), rows)
        say()
    summary = result.summary
    queues = list(summary.queues.items())
    figures = (
        queues if [f.jobs for _, f in queues] == [summary.jobs] else [*queues, ("all", summary)]
    )
    header = "QUEUE", "JOBS", "STARTED", "FINISHED", "EVICTED PODS", "MEAN WAIT", "P95", "LONGEST"
    print_table((*header, "SLOWDOWN", "UTILISATION"), [_row(*each) for each in figures])
    _print_waste(summary.waste)
    if pools := summary.node_hours_by_pool:
        parts = ", ".join(f"{hours:.2f} in pool {pool}" for pool, hours in pools.items())
        say()
        say(f"Node hours: {summary.node_hours:.2f} ({parts})")
    if result.waiting:
        say()
        say(f"Still waiting after {_time(result.end)}:")
        print_table((), list(result.waiting.items())[:_WAITING_SHOWN], indent="  ")
        if len(result.waiting) > _WAITING_SHOWN:
            say(f"  and {len(result.waiting) - _WAITING_SHOWN} more")


def _print_waste(waste: "LostWork") -> None:
    lines = []
    if waste.gpu_time_kept or waste.gpu_time_lost:
        lines.append(f"GPU time in attempts that finish: {waste.gpu_time_kept:.1%}")
        lines.append(f"GPU time lost to evictions: {waste.gpu_time_lost:.1%}")
    if len(waits := waste.mean_wait_by_priority) > 1:
        shown = list(waits.items())[:_PRIORITIES_SHOWN]
        lines += [f"Mean wait of priority {priority}: {_time(wait)}" for priority, wait in shown]
    for line in ["", *lines] if lines else ():
        say(line)


def _row(name: str, figures: "Figures") -> tuple[object, ...]:
    return (
        name,
        figures.jobs,
        figures.started,
        figures.finished,
        figures.evicted_pods,
        *map(_time, (figures.mean_wait, figures.p95_wait, figures.longest_wait)),
        figures.bounded_slowdown and f"{figures.bounded_slowdown:.1f}",
        ", ".join(f"{resource} {part:.1%}" for resource, part in figures.utilisation.items()),
    )


def _time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return format_duration(round(seconds, 2) if seconds < 60 else math.floor(seconds))


def _nodes(event: dict[str, dict[str, str]]) -> str:
    nodes = sorted(set(event["pods"].values()))
    return ", ".join(nodes[:4]) + (f" and {len(nodes) - 4} more" if len(nodes) > 4 else "")
