"""Runs the benchmarks: `python -m benchmarks [--runs N] [NAME...]` prints a JSON line for each.

Single runs go to standard error as they end.
"""

import argparse
import asyncio
import json
import statistics
import sys
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial

from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

from benchmarks import (
    archive,
    backlog,
    binding,
    core_growth,
    core_scaling,
    core_speed,
    files,
    floor,
    growth,
    lifecycle,
)
from muster.values.base import Json

Side = Callable[[], Awaitable[Json]]

LIFECYCLE = "one-pod-jobs"
ALONE: dict[str, Side] = {
    "core-scaling": core_scaling.measure,
    "backlog": backlog.measure,
    "two-replicas": partial(lifecycle.one_pod_jobs, ours=True, replicas=2),
    "long-sweep": lifecycle.long_sweep,
    "archive-queries": archive.queries,
    "large-log": archive.large_log,
    "large-files": files.round_trip,
}
REPEATED: dict[str, Callable[[int], Coroutine[None, None, Json]]] = {
    "core": core_speed.measure,
    "many-tasks": core_growth.many_tasks,
    "busy-cluster": core_growth.busy_cluster,
    "busy-day": core_growth.busy_day,
    "first-reservation": core_growth.first_reservation,
    "foreign-pods": growth.foreign_pods,
    "long-pass": growth.long_pass,
    "restart": growth.restart,
    "last-events": growth.last_events,
}
"""Each takes the number of runs, and gives their medians."""


async def compare(sides: dict[str, Side], runs: int) -> Json:
    """Alternate the sides, each of which gives one run of every row. Reports the median runs."""
    results: dict[str, dict[str, list[Json]]] = {}
    for _ in range(runs):
        for side, measure in sides.items():
            for row, run in (await measure()).items():
                results.setdefault(row, {}).setdefault(side, []).append(run)
                print(json.dumps({row: {side: _rounded(run)}}), file=sys.stderr, flush=True)
    return {row: _side_by_side(each) for row, each in results.items()}


def _side_by_side(runs: dict[str, list[Json]]) -> Json:
    """The ratio is of rates, or for a row that has none, of P50 latencies."""
    figure = "rate" if "rate" in runs["peer"][0] else "p50"
    middle = {side: _median_run(each, figure) for side, each in runs.items()}
    peer = middle["peer"][figure]
    return {side: {"ratio": run[figure] / peer, **run} for side, run in middle.items()}


def _median_run(runs: list[Json], figure: str) -> Json:
    values = [run[figure] for run in runs]
    return runs[values.index(statistics.median_low(values))] | {f"{figure}s": values}


def _binding_sides(names: list[str], scale: float, with_floor: bool) -> dict[str, Side]:
    loads = {name: load.scaled(scale) for name, load in binding.LOADS.items() if name in names}
    return {
        "muster": partial(binding.measure, loads, ours=True),
        "peer": partial(binding.measure, loads, ours=False),
        **({"floor": partial(floor.until_bound, loads)} if with_floor else {}),
    }


def _lifecycle_sides(with_floor: bool) -> dict[str, Side]:
    async def as_row(measure: Side) -> Json:
        return {LIFECYCLE: await measure()}

    sides: dict[str, Side] = {
        "muster": partial(lifecycle.one_pod_jobs, ours=True),
        "peer": partial(lifecycle.one_pod_jobs, ours=False),
        **({"floor": floor.to_the_end} if with_floor else {}),
    }
    return {side: partial(as_row, measure) for side, measure in sides.items()}


def _print(rows: Json) -> None:
    for name, row in rows.items():
        print(json.dumps({name: _rounded(row)}), flush=True)


def _rounded(value: object) -> object:
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.4g}"))


def main() -> None:
    known = [*binding.LOADS, LIFECYCLE, *ALONE, *REPEATED]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--runs", type=int, default=5, help="for each side of a comparison")
    parser.add_argument("--scale", type=float, default=1, help="of the submit-to-bound rows' pods")
    parser.add_argument("--no-floor", dest="floor", action="store_false", help="skip the floors")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    # At full load the SDK warns of every slow task, among the results.
    quiet = LoggingConfig(TelemetryFilter(core_level="ERROR", other_level="ERROR"))
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=quiet)))
    names = arguments.names or known
    if binding.LOADS.keys() & names:
        sides = _binding_sides(names, arguments.scale, arguments.floor)
        _print(asyncio.run(compare(sides, arguments.runs)))
    if LIFECYCLE in names:
        _print(asyncio.run(compare(_lifecycle_sides(arguments.floor), arguments.runs)))
    for name in filter(REPEATED.get, names):
        _print({name: asyncio.run(REPEATED[name](arguments.runs))})
    for name in filter(ALONE.get, names):
        _print({name: asyncio.run(ALONE[name]())})  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
