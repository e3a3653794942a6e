"""Runs the benchmarks: `python -m benchmarks [--runs N] [NAME...]` prints a JSON line for each."""

import argparse
import asyncio
import json
import statistics
from collections.abc import Awaitable, Callable
from functools import partial

from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

from benchmarks import archive, backlog, binding, core_scaling, core_speed, floor, lifecycle
from muster.values.base import Json

Side = Callable[..., Awaitable[Json]]

SIDE_BY_SIDE: dict[str, Side] = {
    "gangs-of-100": partial(binding.measure, 100),
    "gangs-of-8": partial(binding.measure, 8),
    "sweep": partial(binding.measure, binding.PODS),
    "latency": partial(binding.measure, 8, burst=False),
    "one-pod-jobs": lifecycle.one_pod_jobs,
}
FLOORS: dict[str, Side] = {
    "gangs-of-100": partial(floor.measure, 100, to_the_end=False),
    "gangs-of-8": partial(floor.measure, 8, to_the_end=False),
    "one-pod-jobs": partial(floor.measure, 1, to_the_end=True),
}
ALONE: dict[str, Side] = {
    "core": core_speed.measure,
    "core-scaling": core_scaling.measure,
    "backlog": backlog.measure,
    "two-replicas": partial(lifecycle.one_pod_jobs, ours=True, replicas=2),
    "long-sweep": lifecycle.long_sweep,
    "archive-queries": archive.queries,
    "large-log": archive.large_log,
}


async def compare(name: str, runs: int) -> Json:
    """Alternate the sides, and report each one's median run with its ratio to the peer's."""
    measure = SIDE_BY_SIDE[name]
    sides: dict[str, Side] = {
        "muster": partial(measure, ours=True),
        "peer": partial(measure, ours=False),
        **({"floor": FLOORS[name]} if name in FLOORS else {}),
    }
    results: dict[str, list[Json]] = {side: [] for side in sides}
    for _ in range(runs):
        for side, run in sides.items():
            results[side].append(await run())
    middle = {side: _median_run(each) for side, each in results.items()}
    return {
        side: {"ratio": run["rate"] / middle["peer"]["rate"], **run} for side, run in middle.items()
    }


def _median_run(runs: list[Json]) -> Json:
    rates = [run["rate"] for run in runs]
    return runs[rates.index(statistics.median_low(rates))] | {"rates": rates}


def _rounded(value: object) -> object:
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.4g}"))


def main() -> None:
    known = [*SIDE_BY_SIDE, *ALONE]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--runs", type=int, default=3, help="for each side of a comparison")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    # At full load the SDK warns of every slow task, among the results.
    quiet = LoggingConfig(TelemetryFilter(core_level="ERROR", other_level="ERROR"))
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=quiet)))
    for name in arguments.names or known:
        run = compare(name, arguments.runs) if name in SIDE_BY_SIDE else ALONE[name]()
        print(json.dumps({name: _rounded(asyncio.run(run))}), flush=True)  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
