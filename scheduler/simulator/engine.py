"""The event loop: it submits jobs, carries out the core's plans, and ends pods on time."""

import gc
import heapq
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from muster.errors import InvalidJob
from muster.models import dependencies
from muster.models.reasons import OPERATOR, word
from muster.models.status import Phase
from muster.values.base import Json
from scheduler.core import Config, Eviction, Grant, Members, Scheduler, Slot, Standing, gang_of
from scheduler.core.model.resources import Amounts, parse_amounts, plus, total
from scheduler.core.placement import WorkloadMixState
from scheduler.core.policy.run_limits import run_limit_under
from scheduler.simulator.head_start import HeadStart
from scheduler.simulator.pools import SimulatedAutoscaler, is_pool
from scheduler.simulator.result import Result
from scheduler.simulator.run import SimulatedJob
from scheduler.simulator.workload import USAGE, Workload

_FRESH = HeadStart()
_HORIZON = 1e10
"""With nothing else to come, the core's timers are followed up to this second."""


def simulate(
    workload: Workload,
    config: Config | None = None,
    *,
    until: float | None = None,
    progress: Callable[[int], None] | None = None,
) -> Result:
    """Run until that second, or until nothing more can happen. `progress` gets a count of jobs."""
    with _fewer_collections():
        return _Simulation(workload, config or workload.settings().config()).run(until, progress)


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """By default, Python would go through every job of the workload every few passes."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 20_000))
    try:
        yield
    finally:
        gc.set_threshold(*before)


class _Simulation:
    def __init__(self, workload: Workload, config: Config) -> None:
        pools = list(filter(is_pool, workload.objects))
        objects = [obj for obj in workload.objects if not is_pool(obj)]
        self._core = Scheduler(replace(config, autoscaling=bool(pools)))
        self._warnings = list(workload.warnings)
        for obj in objects:
            if fault := self._core.apply(obj):
                raise InvalidJob(f"{obj['kind']} {obj['metadata']['name']}: {fault}")
        self._nodes = {obj["metadata"]["name"] for obj in objects if obj["kind"] == "Node"}
        self._autoscaler = (
            SimulatedAutoscaler(self._core, pools, self._nodes, self._at) if pools else None
        )
        self._now = 0.0
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._serial = count()
        self._events: list[Json] = []
        self._runs = {
            each.gang.key: SimulatedJob(each, n) for n, each in enumerate(workload.submissions)
        }
        self._dependents: dict[str, list[SimulatedJob]] = defaultdict(list)
        self._checkpointing: set[SimulatedJob] = set()
        self._submitted = 0
        for run in self._runs.values():
            self._at(run.submission.submit, self._submit, run)
        # After a snapshot's jobs are in, since its workload mix has counted them already.
        self._at(0.0, self._import_usage, workload.data_of(USAGE))

    def run(self, until: float | None, progress: Callable[[int], None] | None) -> Result:
        agenda, wake_at = self._agenda, math.inf
        end = _HORIZON if until is None else until
        while (now := min(agenda[0][0] if agenda else math.inf, wake_at)) <= end:
            self._now = now
            while agenda and agenda[0][0] <= now:
                heapq.heappop(agenda)[2]()
            self._report_checkpoints()
            plan = self._core.schedule(now)
            wake_at = math.inf if plan.wake_at is None else plan.wake_at
            for decision in plan.decisions:
                if isinstance(decision, Grant):
                    self._start(self._runs[decision.job], decision.members)
                else:
                    for eviction in decision.evictions:
                        self._evict(self._runs[eviction.job], eviction, self._runs[decision.job])
            if self._autoscaler:
                wake_at = min(wake_at, self._autoscaler.step(now, more_to_come=bool(agenda)))
            if progress:
                progress(self._submitted)
        if until is None:
            times = (run.use[-1][0] if run.use else run.submission.submit for run in self._all)
            end = max(times, default=0.0)
        return self._result(end)

    @property
    def _all(self) -> Collection[SimulatedJob]:
        return self._runs.values()

    def _at(self, time: float, action: Callable[..., None], *arguments: object) -> None:
        if time < math.inf:
            task: Callable[[], None] = partial(action, *arguments)
            heapq.heappush(self._agenda, (time, next(self._serial), task))

    def _import_usage(self, data: Json) -> None:
        try:
            if "usage" in data:
                self._core.import_usage(json.loads(data["usage"]))
            if "gpuMix" in data:
                self._core.import_workload_mix(WorkloadMixState.from_text(data["gpuMix"]))
        except (TypeError, ValueError):
            self._warnings.append(f"ConfigMap {USAGE} is malformed, so past use starts at 0")

    def _standing(self, run: SimulatedJob) -> Standing:
        """Where a job stands as it joins its queue."""
        before = run.submission.head_start or _FRESH
        return Standing(
            run.submission.submit - before.waited,
            demand=run.demand(),
            preemptions=before.preemptions,
            preempted_seconds=before.preempted_seconds,
            sequence=run.sequence,
        )

    def _resume(self, run: SimulatedJob, before: HeadStart) -> bool:
        """Put a snapshot's running job back where it was, unless one of its nodes has gone."""
        if gone := {pods.node for pods in before.running} - self._nodes:
            self._warnings.append(f"job {run.key} starts again: there is no node {min(gone)}")
            return False
        members, started_at = before.members, self._now - before.ran
        standing = replace(
            self._standing(run),
            members=members,
            resized=before.resized,
            started_at=started_at,
            checkpointed_at=started_at + before.saved if before.saved else None,
        )
        self._core.set_job(run.submission.gang, standing)
        run.queue, run.blocked_by = run.submission.gang.queue or "default", None
        self._start(run, members, before.ran)
        return True

    def _submit(self, run: SimulatedJob) -> None:
        job, before = run.submission.job, run.submission.head_start
        self._submitted += 1
        if before and before.running and self._resume(run, before):
            return
        try:
            checked = self._core.check(run.submission.gang)
            run.queue, run.priority = checked.queue, checked.priority
            if limits := self._core.run_limits(run.submission.gang):
                limit = run_limit_under(limits, job.run_limit, job.active_deadline)
                job = job.model_copy(update={"run_limit": limit})
                gang = gang_of(job, run.submission.gang.submitter)
                run.submission = replace(run.submission, job=job, gang=gang)
        except InvalidJob as error:
            run.blocked_by = f"It was refused: {error}"
            return
        if job.hold:
            run.blocked_by = "It is held."
        elif job.begin_time and job.begin_time.timestamp() > self._now:
            run.blocked_by = f"It begins at second {job.begin_time.timestamp():.0f}."
            self._at(job.begin_time.timestamp(), self._await_dependencies, run)
        else:
            self._await_dependencies(run)

    def _await_dependencies(self, run: SimulatedJob) -> None:
        job = run.submission.job
        if job.depends_on:
            run.blocked_by = f"It waits for {job.depends_on}."
            for key in dependencies.parse(job.depends_on).jobs(job.namespace):
                self._dependents[key].append(run)
        self._enqueue(run)

    def _enqueue(self, run: SimulatedJob) -> None:
        job = run.submission.job
        if run.phase is not Phase.HELD:
            return
        if job.depends_on:
            condition = dependencies.parse(job.depends_on)
            states = {
                key: dependencies.DependencyState(other.phase, other.first_start is not None)
                for key in condition.jobs(job.namespace)
                if (other := self._runs.get(key))
            }
            if condition.evaluate(states, job.namespace) is not dependencies.Truth.MET:
                return
        run.phase, run.blocked_by = Phase.QUEUED, None
        self._core.set_job(run.submission.gang, self._standing(run))

    def _change(self, run: SimulatedJob, **changes: Any) -> None:
        self._core.set_job(run.submission.gang, replace(self._core.standing(run.key), **changes))

    def _enter(self, run: SimulatedJob, phase: Phase) -> None:
        run.phase = phase
        for dependent in self._dependents.get(run.key, ()):
            self._at(self._now, self._enqueue, dependent)

    def _start(self, run: SimulatedJob, members: Members, ran: float = 0.0) -> None:
        job, now = run.submission.job, self._now
        self._account(run, members, 1)
        run.begin_work(members, now)
        if run.pending is not None:
            self._start_indexes(run, members)
        else:
            self._record(run, "start", members)
        if run.phase is Phase.RUNNING:
            return
        self._enter(run, Phase.RUNNING)
        run.attempt, run.last_start = run.attempt + 1, now
        run.first_start = now if run.first_start is None else run.first_start
        if run.stopped_at is not None:
            waited = self._core.standing(run.key).preempted_seconds + now - run.stopped_at
            self._change(run, preempted_seconds=waited)
        if run.submission.checkpoint_every < math.inf and run.pending is None:
            self._checkpointing.add(run)
        left = run.submission.runtime - run.saved
        done = math.inf if run.pending is not None else now - ran + left
        stop = math.inf if job.run_limit is None or job.sweep else now - ran + job.run_limit
        if job.active_deadline is not None:
            stop = min(stop, max(now, run.first_start + job.active_deadline))
        self._at(max(now, min(done, stop)), self._finish, run, run.attempt, stop < done)

    def _report_checkpoints(self) -> None:
        """Only a pass reads them, so they are no events of their own."""
        for run in sorted(self._checkpointing, key=lambda each: each.sequence):
            standing, every = self._core.standing(run.key), run.submission.checkpoint_every
            since = max(run.last_start, standing.checkpointed_at or 0.0)
            if (worked := (self._now - since) // every * every) > 0:
                run.saved, slots = run.saved + worked, standing.members
                run.end_work(slots, since + worked, kept=True)
                run.begin_work(slots, since + worked)
                self._change(run, checkpointed_at=since + worked)

    def _start_indexes(self, run: SimulatedJob, members: Members) -> None:
        assert run.pending is not None
        job, runtime = run.submission.job, run.submission.runtime
        if job.sweep and job.run_limit is not None and job.run_limit < runtime:
            runtime, run.timed_out = job.run_limit, True
        for slot in members:
            run.indexes[slot] = (run.pending[slot.task].popleft(), self._now)
        self._record(run, "start", members)
        started = {slot: run.indexes[slot] for slot in members}
        self._at(self._now + runtime, self._finish_indexes, run, started)

    def _finish_indexes(self, run: SimulatedJob, started: dict[Slot, tuple[int, float]]) -> None:
        if run.pending is None or run.phase is not Phase.RUNNING:
            return
        members = self._core.standing(run.key).members
        done = {s: members[s] for s in started if run.indexes.get(s) == started[s] and s in members}
        if not done:
            return
        if len(done) == len(members) and not any(run.pending.values()):
            self._finish(run, run.attempt, run.timed_out)
            return
        # Each slot goes back to the queue, so that a sweep yields to fair share as it goes.
        self._record(run, "finish", done)
        self._account(run, done, -1)
        run.end_work(done, self._now, kept=None if run.timed_out else True)
        for slot in done:
            del run.indexes[slot]
        staying = {slot: place for slot, place in members.items() if slot not in done}
        self._change(run, members=staying, demand=run.demand())

    def _finish(self, run: SimulatedJob, attempt: int, timed_out: bool) -> None:
        if run.attempt != attempt or run.phase is not Phase.RUNNING:
            return
        standing = self._core.standing(run.key)
        self._record(run, "finish", standing.members, **({"timedOut": True} if timed_out else {}))
        self._account(run, standing.members, -1)
        run.end_work(standing.members, self._now, kept=None if timed_out else True)
        self._checkpointing.discard(run)
        run.ended_at = self._now
        self._enter(run, Phase.FAILED if timed_out else Phase.SUCCEEDED)
        if standing.leaving:
            self._change(run, members={}, eligible=False)
        else:
            self._core.remove_job(run.key)

    def _evict(self, run: SimulatedJob, eviction: Eviction, preemptor: SimulatedJob) -> None:
        standing = self._core.standing(run.key)
        going = {slot: standing.leaving[slot] for slot in eviction.slots}
        details = {"for": preemptor.submission.name, "reason": eviction.reason}
        self._record(run, "preempt", going, **details, message=word(eviction.message, OPERATOR))
        run.evicted += len(going)
        run.end_work(going, self._now, kept=False)
        for task in run.submission.gang.tasks:
            if slots := {slot: at for slot, at in going.items() if slot.task == task.name}:
                self._at(self._now + task.grace, self._exit, run, slots)
        if not standing.members and run.phase is Phase.RUNNING:
            run.phase, run.stopped_at = Phase.QUEUED, self._now
            self._checkpointing.discard(run)
            self._change(run, preemptions=standing.preemptions + 1)

    def _exit(self, run: SimulatedJob, slots: Members) -> None:
        standing = self._core.standing(run.key)
        self._account(run, slots, -1)
        if run.pending is not None:
            for slot in sorted(slots, reverse=True):
                run.pending[slot.task].appendleft(run.indexes.pop(slot)[0])
        leaving = {slot: at for slot, at in standing.leaving.items() if slot not in slots}
        if run.phase.final and not leaving:
            self._core.remove_job(run.key)
        else:
            since = standing.leaving_since if leaving else None
            self._change(run, leaving=leaving, leaving_since=since, demand=run.demand())

    def _account(self, run: SimulatedJob, slots: Members, sign: int) -> None:
        if self._autoscaler:
            self._autoscaler.note_pods(slots, sign, self._now)
        counts = Counter([slot.task for slot in slots])
        amounts: Amounts = {}
        for task in run.submission.gang.tasks:
            amounts = plus(amounts, task.shape.amounts, sign * counts[task.name])
        run.use.append((self._now, sign * len(slots), amounts))

    def _record(self, run: SimulatedJob, event: str, members: Members, **details: object) -> None:
        time = int(self._now) if self._now.is_integer() else self._now
        pods = {run.pod_name(slot): place.node for slot, place in members.items()}
        record: Json = {"time": time, "job": run.submission.name, "event": event, "pods": pods}
        if gpus := {run.pod_name(s): list(at.gpus) for s, at in members.items() if at.gpus}:
            record["gpus"] = gpus
        self._events.append(record | details)

    def _result(self, end: float) -> Result:
        now = max(end, self._now) if self._autoscaler else end  # It went on asking for nodes.
        runs = [run for run in self._all if run.submission.submit <= end]
        unstarted = [run for run in runs if run.phase in (Phase.HELD, Phase.QUEUED)]
        why = self._core.explain_all((run.key for run in unstarted if not run.blocked_by), now)
        waiting = {
            run.submission.name: run.blocked_by or word(why[run.key].message, OPERATOR)
            for run in unstarted
        }
        fixed = (node for node in self._core.nodes() if node.name in self._nodes)
        capacity = total(parse_amounts(node.allocatable) for node in fixed)
        for queue in self._core.queues():
            self._warnings += [f"queue {queue.name}: {text}" for text in queue.warnings or ()]
        added = self._autoscaler.lifetimes(end) if self._autoscaler else []
        return Result(
            self._events, waiting, runs, capacity, end, self._warnings, len(self._nodes), added
        )
