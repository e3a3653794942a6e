"""Draws a simulation: each job's timeline above the cluster's use by queue."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from scheduler.simulator.result import Result
from scheduler.simulator.run import SimulatedJob

_NAMED_JOBS = 40
_SAMPLES = 1500
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))

Colour = tuple[float, float, float, float]


def draw(result: Result, path: Path) -> None:
    """The file's extension chooses the format."""
    span = max(result.end - result.begin, 1.0)
    if any(
        run.use and run.use[-1][0] == result.end and run.ended_at is None for run in result.runs
    ):
        span *= 1.1  # Show what started at the very end.
    result = replace(result, end=result.begin + span)
    unit, seconds = next(each for each in _UNITS if span >= 20 * each[1] or each[1] == 1)
    colours = {name: colormaps["tab10"](n % 10) for n, name in enumerate(result.by_queue)}
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(12, 8), layout="constrained")
        timeline, use = figure.subplots(2, sharex=True, height_ratios=(2, 1))
        _draw_timeline(timeline, result, colours, seconds)
        _draw_use(use, result, colours, seconds)
        use.set_xlabel(f"Time ({unit})")
        use.set_xlim(result.begin / seconds, (result.begin + span) / seconds)
        figure.savefig(path, dpi=110)


def _running_spans(run: SimulatedJob, end: float) -> list[tuple[float, float]]:
    spans, pods, since = [], 0, 0.0
    for time, change, _ in run.use:
        since = since if pods else time
        pods += change
        if not pods:
            spans.append((since, time))
    return [*spans, (since, end)] if pods else spans


def _draw_timeline(axes: Axes, result: Result, colours: dict[str, Colour], seconds: int) -> None:
    runs = sorted(result.runs, key=lambda run: run.submission.submit)
    rows = {run.submission.name: row for row, run in enumerate(runs)}
    width = min(14.0, max(0.5, 250 / max(1, len(runs))))

    def bar(run: SimulatedJob, start: float, end: float) -> list[tuple[float, float]]:
        return [(time / seconds, rows[run.submission.name]) for time in (start, end)]

    waits = [
        bar(run, run.submission.submit, result.end if run.ended_at is None else run.ended_at)
        for run in runs
    ]
    axes.add_collection(LineCollection(waits, colors="0.82", linewidths=width, label="waiting"))
    for queue, members in result.by_queue.items():
        bars = [bar(run, *span) for run in members for span in _running_spans(run, result.end)]
        label = f"running in {queue}"
        axes.add_collection(
            LineCollection(bars, colors=[colours[queue]], linewidths=width, label=label)
        )
    if evictions := [event for event in result.events if event["event"] == "preempt"]:
        times = [event["time"] / seconds for event in evictions]
        at = [rows[event["job"]] for event in evictions]
        axes.scatter(times, at, marker="x", color="black", zorder=3, label="eviction ordered")
    axes.set_ylim(max(1, len(runs)) - 0.5, -0.5)
    if len(runs) <= _NAMED_JOBS:
        axes.set_yticks(list(rows.values()), list(rows))
    else:
        axes.set_ylabel("Jobs, in order of submission")
    legend = axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False)
    for line in legend.get_lines():
        line.set_linewidth(8)


def _draw_use(axes: Axes, result: Result, colours: dict[str, Colour], seconds: int) -> None:
    """Of the resource that is most in demand, averaged over each sample's span."""
    utilisation = result.summary.utilisation
    resource = max(utilisation, key=utilisation.__getitem__, default="pods")
    edges = np.linspace(result.begin, result.end, _SAMPLES + 1)
    below = np.zeros(_SAMPLES)
    for queue, runs in result.by_queue.items():
        changes = sorted((t, amounts.get(resource, 0)) for r in runs for t, _, amounts in r.use)
        times, steps = np.array([(edges[0], 0), *changes, (edges[-1], 0)], np.float64).T
        area = np.concatenate([[0], (steps.cumsum()[:-1] * np.diff(times)).cumsum()])
        level = np.diff(np.interp(edges, times, area)) / np.diff(edges)
        above = below + 100 * level / max(1, result.capacity.get(resource, 0))
        axes.stairs(above, edges / seconds, baseline=below, fill=True, color=colours[queue])
        below = above
    axes.set_ylim(0, 100)
    axes.set_ylabel(f"{resource} in use (%)")
