"""What running a pod or a job again is counted against, and how long it waits first."""

import math
from collections import Counter
from typing import NamedTuple

from muster.models.policies import Event
from muster.models.status import PodResult
from workflows.batch_job import policies
from workflows.batch_job.round_pods import RoundPods
from workflows.batch_job.state import PodRun, Tally

_NODES_TO_AVOID = 16
_DEFAULT_MAX_REQUEUE = 100
_DEFAULT_TASK_RESTARTS = 3
_NO_REQUEUE = 99
"""The exit code with which, in LSF, a pre-execution command says that it never will succeed."""
_STEADY_SECONDS = 600.0
"""A pod that has lasted this long starts its back-off afresh, as a container does."""


class Restarts(NamedTuple):
    """What the restarts in place of a job's containers come to."""

    total: int
    failing: list[PodRun]
    """A pod of each task whose restarts raise TaskFailed."""


class Retries:
    """Keeps a job's counts of failures, and the back-offs that follow from them."""

    def __init__(self, gang: RoundPods, tally: Tally, now: float) -> None:
        self._gang = gang
        self._job = gang.job
        self._indexes = gang.indexes
        self._tally = tally
        self._now = now
        self._shared_backoffs: dict[tuple[str, int], float] = {}

    def use_retry(self) -> float | None:
        """Take one of the job's retries, and return its pause. None if none is left."""
        if self._tally.retries >= self._job.retries:
            return None
        self._tally.retries += 1
        return policies.retry_pause(self._job, self._tally.retries)

    def use_index_retry(self, run: PodRun) -> float | None:
        used = _increase(self._indexes.of(run.launch.task).retries, run.launch.index)
        return None if used > self._job.retries else policies.retry_pause(self._job, used)

    def use_requeue(self, run: PodRun) -> bool:
        """Count a requeue on an exit code, and return whether it is within `maxRequeue`."""
        limit = _DEFAULT_MAX_REQUEUE if self._job.max_requeue is None else self._job.max_requeue
        if policies.retries_per_index(self._job) and not self._gang.legacy:
            return _increase(self._indexes.of(run.launch.task).requeues, run.launch.index) <= limit
        self._tally.requeues += 1
        return self._tally.requeues <= limit

    def use_pre_exec_requeue(self, run: PodRun) -> float | None:
        """Count a failed preExec pod, and return the pause. None if it does not requeue the job."""
        limit = self._job.pre_exec and self._job.pre_exec.max_requeue
        if not limit or run.exit_code == _NO_REQUEUE or self._tally.pre_exec_requeues >= limit:
            return None
        self._tally.pre_exec_requeues += 1
        return policies.retry_pause(self._job, self._tally.pre_exec_requeues)

    def passes_backoff_limit(self, run: PodRun) -> bool:
        """Count a failed pod against its task's `backoffLimit`, if that has one."""
        task, index = run.launch.task, run.launch.index
        if (limit := self._job.task(task).backoff_limit) is None:
            return False
        return _increase(self._indexes.of(task).failures, self._indexes.child(task, index)) > limit

    def restarts(self, restarted: list[PodRun]) -> Restarts:
        """Kubernetes, Volcano and Kubeflow all add up the restarts of the pods that still live."""

        def group(run: PodRun) -> tuple[str, int]:
            task, index = run.launch.task, run.launch.index
            return task, index if self._job.sweep else self._indexes.child(task, index)

        sums: Counter[tuple[str, int]] = Counter()
        for run in self._gang.active:
            sums[group(run)] += run.seen.restarts if run.seen.alive else 0
        delayed = self._gang.round.delayed
        answered = {group(each.run) for each in delayed if each.event is Event.TASK_FAILED}
        latest = {group(run): run for run in restarted if group(run) not in answered}
        failing = [run for key, run in latest.items() if sums[key] >= self._task_limit(run)]
        return Restarts(sums.total(), failing)

    def legacy_restarts(self, run: PodRun, before: int) -> Restarts:
        """Release 0.1 counted ended pods' restarts too, and each pod apart for TaskFailed."""
        self._gang.round.restarts += run.seen.restarts - before
        crossed = before < self._task_limit(run) <= run.seen.restarts
        return Restarts(self._gang.round.restarts, [run] if crossed else [])

    def _task_limit(self, run: PodRun) -> float:
        limit = self._job.task(run.launch.task).max_retry
        limit = _DEFAULT_TASK_RESTARTS if limit is None else limit
        return math.inf if limit < 0 else max(limit, 1)

    def streak(self, run: PodRun, whole_job: bool) -> int:
        """Count a rerun that uses no retry, and return how many have come in quick succession."""
        if self._gang.legacy:
            return 1
        steady = self._now - run.since > _STEADY_SECONDS
        if whole_job:
            self._tally.streak = 1 if steady else self._tally.streak + 1
            return self._tally.streak
        streaks = self._indexes.of(run.launch.task).streaks
        if steady:
            streaks.pop(run.launch.index, None)
        return _increase(streaks, run.launch.index)

    def delay(self, run: PodRun, pause: float) -> None:
        self._indexes.of(run.launch.task).not_before[run.launch.index] = self._now + pause

    def back_off(self, run: PodRun, result: PodResult) -> None:
        """Delay an independent pod's replacement, by the Job controller's rule.

        Every failure since the last success doubles the pause, be it ignored or counted, and all
        of a Job's replacements wait for the latest. With retries for each index, each has its own.
        """
        task, index = run.launch.task, run.launch.index
        progress, child = self._indexes.of(task), self._indexes.child(task, index)
        per_index = policies.retries_per_index(self._job)
        failures = (
            _increase(progress.streaks, index)
            if per_index
            else _increase(progress.child_streaks, child)
        )
        self.delay(run, policies.replacement_pause(self._job, failures))
        if not per_index:
            self._shared_backoffs[task, child] = progress.not_before[index]
        if self._job.task(task).work_queue and not run.seen.alive:
            progress.backing_off[index] = result.model_copy(update={"message": None})

    def share_backoffs(self) -> None:
        """Once for all the pods that failed together, or thousands would cost their square."""
        for task in {task for task, _ in self._shared_backoffs}:
            not_before = self._indexes.of(task).not_before
            for index, time in not_before.items():
                child = self._indexes.child(task, index)
                not_before[index] = self._shared_backoffs.get((task, child), time)

    def succeeded(self, run: PodRun) -> None:
        """Finished work ends the back-off of the pods around it."""
        task = self._job.task(run.launch.task)
        progress = self._indexes.of(task.name)
        child = self._indexes.child(task.name, run.launch.index)
        if self._job.lists_work(task):
            self._tally.streak = 0
        if not progress.child_streaks.pop(child, 0):
            return
        for index, time in list(progress.not_before.items()):
            if self._indexes.child(task.name, index) == child:
                del progress.not_before[index]
                if time > self._now and index in progress.backing_off:
                    self._indexes.abandon(progress.backing_off[index])

    def first_due(self) -> float:
        """Seconds until the first index that is backing off may run."""
        times = (time for task in self._tally.tasks.values() for time in task.not_before.values())
        return max(min(times, default=0.0) - self._now, 0.0)

    def set_back(self, nodes: list[str]) -> float:
        """Count a failure to start that was not the job's fault, and return its pause."""
        tally = self._tally
        if tally.not_before <= self._now:  # Pods that fail to start together are one setback.
            tally.setbacks += 1
        tally.avoid = list(dict.fromkeys([*nodes, *tally.avoid]))[:_NODES_TO_AVOID]
        tally.not_before = self._now + policies.setback_pause(tally.setbacks)
        return policies.setback_pause(tally.setbacks)


def _increase(counts: dict[int, int], key: int) -> int:
    counts[key] = counts.get(key, 0) + 1
    return counts[key]
