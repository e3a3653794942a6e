"""Which of a job's indexes are done, which run next, and what it therefore needs."""

import heapq
from collections.abc import Iterable

from muster.manifests.checks.plugins import pods_per_job
from muster.models.job import Job, Task
from muster.models.status import Counts, PodResult
from muster.values.ranges import format_ranges
from scheduler.protocol import TaskDemand
from workflows.batch_job.results import ResultTable
from workflows.batch_job.state import Tally, TaskProgress


class IndexTracker:
    """Keeps track of each task's succeeded, failed, running and waiting indexes."""

    def __init__(self, job: Job, tally: Tally, running: Iterable[tuple[str, int]]) -> None:
        self._job = job
        self._tally = tally
        self._sizes = {task.name: len(job.indexes(task)) for task in job.tasks}
        self.results = ResultTable(tally)
        self._child_sizes = {task.name: pods_per_job(job, task) for task in job.tasks}
        self._waiting: dict[str, list[int]] = {}
        busy = set(running)
        for task in job.tasks:
            progress = tally.tasks.setdefault(task.name, TaskProgress())
            self._waiting[task.name] = [
                index
                for index in job.indexes(task)
                if not (index in progress.succeeded or index in progress.failed)
                and (task.name, index) not in busy
            ]

    def of(self, task: str) -> TaskProgress:
        return self._tally.tasks[task]

    def is_pool(self, task: Task) -> bool:
        """In a pool any slot runs any index. Otherwise slot n runs index n."""
        return bool(self._job.sweep) or self._sizes[task.name] != task.replicas

    def child(self, task: str, index: int) -> int:
        """Which of a JobSet's Jobs the index belongs to. Any other task is one such Job."""
        return index // size if (size := self._child_sizes[task]) else 0

    def is_drained(self, task: str, index: int) -> bool:
        """Whether the index serves a work queue that another pod has found empty."""
        return self.child(task, index) in self.of(task).drained

    def completed(self, task: Task) -> bool:
        """Whether all its work is done."""
        undone = (i for i in self.of(task.name).failed if not self.is_drained(task.name, i))
        return not self.unfinished(task.name) and next(undone, None) is None

    def unfinished(self, task: str) -> int:
        return self._sizes[task] - len(self.of(task).succeeded) - len(self.of(task).failed)

    def counts(self, running: int) -> Counts:
        tasks = self._tally.tasks.values()
        return Counts(
            total=sum(self._sizes.values()),
            running=running,
            succeeded=sum(len(task.succeeded) for task in tasks),
            failed=sum(len(task.failed) for task in tasks),
        )

    def failed_indexes(self) -> str:
        """Only a job with one task has one range of indexes."""
        tasks = self._job.tasks
        return format_ranges(self.of(tasks[0].name).failed) if len(tasks) == 1 else ""

    def take(self, task: Task, free_slots: set[int], now: float) -> list[tuple[int, int]]:
        """Pair waiting indexes with free slots, lowest first, as (index, slot)."""
        waiting, not_before = self._waiting[task.name], self.of(task.name).not_before
        for index in [index for index, time in not_before.items() if time <= now]:
            del not_before[index]
        if not self.is_pool(task):
            ready = free_slots.intersection(waiting).difference(not_before)
            if ready:
                waiting[:] = sorted(index for index in waiting if index not in ready)
            return [(index, index) for index in sorted(ready)]
        indexes: list[int] = []
        paused: list[int] = []
        # The Job controller keeps a slot for an index that backs off. A sweep lets others by.
        keeps_slots = bool(self._job.independent_pods)
        while waiting and len(indexes) + keeps_slots * len(paused) < len(free_slots):
            index = heapq.heappop(waiting)
            (paused if index in not_before else indexes).append(index)
        for index in paused:
            heapq.heappush(waiting, index)
        return list(zip(indexes, sorted(free_slots), strict=False))

    def put_back(self, task: str, index: int) -> None:
        heapq.heappush(self._waiting[task], index)

    def finish(self, result: PodResult) -> None:
        progress = self.of(result.task)
        (progress.succeeded if result.succeeded else progress.failed).add(result.index)
        if self._job.lists_work(
            self._job.task(result.task)
        ):  # Its finished indexes never run again.
            progress.launches.pop(result.index, None)
        for counts in (progress.retries, progress.requeues, progress.streaks, progress.backing_off):
            counts.pop(result.index, None)
        if result.succeeded and self._job.task(result.task).work_queue:
            progress.drained.add(self.child(result.task, result.index))
        self.results.add(result)

    def abandon(self, *results: PodResult) -> None:
        """End indexes that may be waiting to run."""
        ended = {(result.task, result.index) for result in results}
        for task, waiting in self._waiting.items():
            waiting[:] = sorted(index for index in waiting if (task, index) not in ended)
        for result in results:
            self.finish(result)

    def reopen(self, task: str, index: int) -> None:
        """Take back an index's failure."""
        self.of(task).failed.discard(index)
        self.of(task).last_failed = None
        self.put_back(task, index)
        self.results.drop(task, index)

    def restart(self, task: Task) -> None:
        """Run a task's finished indexes again, unless it works through a list of them."""
        if not self._job.lists_work(task):
            self.start_over(task)

    def start_over(self, task: Task) -> None:
        progress = self.of(task.name)
        for index in sorted(progress.succeeded | progress.failed):
            self.put_back(task.name, index)
        progress.succeeded, progress.failed, progress.last_failed = set(), set(), None
        progress.failures, progress.child_streaks, progress.drained = {}, {}, set()
        self.results.drop(task.name)

    def demand(self, task: Task, busy: set[int], held: set[int]) -> TaskDemand:
        """The slots that a task could use. A pool prefers those that it has."""
        progress, minimum = self.of(task.name), self._job.task_minimum(task)
        if not self.is_pool(task):
            slots = set(range(task.replicas)) - progress.succeeded - progress.failed
            return TaskDemand(slots=slots, minimum=max(minimum - task.replicas + len(slots), 0))
        wanted = min(task.replicas, self.unfinished(task.name))
        slots = set(busy)
        for slot in (*sorted(held), *range(task.replicas)):
            if len(slots) >= wanted:
                break
            slots.add(slot)
        return TaskDemand(slots=slots, minimum=min(minimum, wanted))

    def minimum(self) -> int:
        """The gang's minimum, less the members that have finished and need no room."""
        wanted = sum(min(task.replicas, self.unfinished(task.name)) for task in self._job.tasks)
        return min(max(self._job.minimum - (self._job.size - wanted), 1), wanted)
