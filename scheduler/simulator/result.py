"""What a simulation did, and the figures that sum it up."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from muster.values.base import Json, Model
from scheduler.core.model.resources import ANY_GPU, Amounts, with_any_gpu
from scheduler.simulator.pools import NodeLifetime
from scheduler.simulator.run import SimulatedJob

_SHORTEST_RUN = 10.0
"""Bounded slowdown counts no run as shorter, or the briefest jobs would decide the mean."""


class Figures(Model):
    """Waits, slowdown and utilisation, for one queue or for all."""

    jobs: int
    started: int
    finished: int
    evicted_pods: int
    mean_wait: float | None
    """From submission to first start, in seconds, over the jobs that started."""
    p95_wait: float | None
    longest_wait: float | None
    bounded_slowdown: float | None
    """The mean, over finished jobs, of time in the system over run time; at least 1."""
    utilisation: dict[str, float]
    """Of each requested resource, from the first submission to the end; from 0 to 1."""


class LostWork(Model):
    """What evictions cost and bought, in a window of time. GPU time is a part of the cluster's."""

    gpu_time_kept: float | None
    """In attempts that finished, or saved by a checkpoint."""
    gpu_time_lost: float | None
    """In pods that were evicted."""
    mean_wait_by_priority: dict[str, float]
    """Of the jobs submitted in the window. One that never started waits until the end."""


class Summary(Figures):
    """The figures of the whole cluster, and those of each queue."""

    end: float
    node_hours: float
    """Fixed nodes from the first submission to the end; a pool's while they boot, work or idle."""
    node_hours_by_pool: dict[str, float] | None = None
    queues: dict[str, Figures]
    waste: LostWork


@dataclass(frozen=True)
class Result:
    """The events and the jobs of one simulation."""

    events: list[Json]
    waiting: dict[str, str]
    runs: list[SimulatedJob]
    capacity: Amounts
    """Of the fixed nodes."""
    end: float
    warnings: list[str]
    fixed_nodes: int
    added_nodes: list[NodeLifetime]
    window: tuple[float, float] = (0.0, math.inf)
    """The seconds that `LostWork` covers."""

    @cached_property
    def begin(self) -> float:
        return min((run.submission.submit for run in self.runs), default=0.0)

    @cached_property
    def by_queue(self) -> dict[str, list[SimulatedJob]]:
        runs = defaultdict(list)
        for run in self.runs:
            if run.queue:
                runs[run.queue].append(run)
        return dict(sorted(runs.items()))

    @cached_property
    def summary(self) -> Summary:
        queues = {name: self._figures(runs) for name, runs in self.by_queue.items()}
        hours: dict[str, float] = defaultdict(float)
        for node in self.added_nodes:
            hours[node.pool] += (node.removed_at - node.requested_at) / 3600
        fixed = self.fixed_nodes * (self.end - self.begin) / 3600
        return Summary(
            **dict(self._figures(self.runs)),
            end=self.end,
            node_hours=round(fixed + sum(hours.values()), 3),
            node_hours_by_pool={pool: round(n, 3) for pool, n in sorted(hours.items())} or None,
            queues=queues,
            waste=self._waste(),
        )

    def _offered(self, resource: str, start: float, end: float) -> float:
        """How much of a resource the nodes had between these times, times the seconds."""
        whole = with_any_gpu(self.capacity).get(resource, 0) * (end - start)
        for node in self.added_nodes:
            seconds = min(node.removed_at, end) - max(node.ready_at, start)
            whole += with_any_gpu(node.allocatable).get(resource, 0) * max(0.0, seconds)
        return whole

    def to_json(self) -> Json:
        return {"events": self.events, "waiting": self.waiting, "summary": self.summary.to_json()}

    def _waste(self) -> LostWork:
        start, end = max(self.window[0], self.begin), min(self.window[1], self.end)
        whole = self._offered(ANY_GPU, start, end)
        worked = {True: 0.0, False: 0.0}
        waits: dict[int, list[float]] = defaultdict(list)
        for run in self.runs:
            for work in run.gpu_work:
                seconds = min(work.end, end) - max(work.start, start)
                worked[work.kept] += work.thousandths * max(0.0, seconds)
            if run.queue and start <= run.submission.submit <= end:
                started = self.end if run.first_start is None else run.first_start
                waits[run.priority].append(started - run.submission.submit)
        return LostWork(
            gpu_time_kept=round(worked[True] / whole, 5) if whole > 0 else None,
            gpu_time_lost=round(worked[False] / whole, 5) if whole > 0 else None,
            mean_wait_by_priority={
                str(priority): round(fmean(waits[priority]), 3)
                for priority in sorted(waits, reverse=True)
            },
        )

    def _figures(self, runs: Sequence[SimulatedJob]) -> Figures:
        waits = sorted(
            run.first_start - run.submission.submit for run in runs if run.first_start is not None
        )
        slowdowns = [
            max(1.0, (run.ended_at - run.submission.submit) / max(_SHORTEST_RUN, _ran(run)))
            for run in runs
            if run.ended_at is not None
        ]
        used: dict[str, float] = defaultdict(float)
        for run in runs:
            for time, _, amounts in run.use:
                for name, amount in amounts.items():
                    used[name] += amount * (self.end - time)
        return Figures(
            jobs=len(runs),
            started=len(waits),
            finished=len(slowdowns),
            evicted_pods=sum(run.evicted for run in runs),
            mean_wait=round(fmean(waits), 3) if waits else None,
            p95_wait=waits[math.ceil(0.95 * len(waits)) - 1] if waits else None,
            longest_wait=max(waits, default=None),
            bounded_slowdown=round(fmean(slowdowns), 3) if slowdowns else None,
            utilisation={
                name: round(amount / whole, 5)
                for name, amount in sorted(used.items())
                if name != "pods" and (whole := self._offered(name, self.begin, self.end))
            },
        )


def _ran(run: SimulatedJob) -> float:
    """The length of its last attempt."""
    return (run.ended_at or 0.0) - run.last_start
