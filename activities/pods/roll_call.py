"""Compares a job's pods with its checkpoint, for a workflow that has lost track of them."""

from collections.abc import Mapping
from datetime import datetime

from activities.payloads import Checkpoint, FoundPod, Launch, TaskCheckpoint
from activities.pods.observations import result_of
from muster.models.job import Job
from muster.models.status import Phase, PodResult
from scheduler.protocol import Fate, Mode
from scheduler.records.pods import JobPod, read_suffix
from scheduler.records.record import JobRecord


class RollCall:
    """Tells the pods that still count from those that were replaced or are done with."""

    def __init__(
        self, job: Job, record: JobRecord, checkpoint: Checkpoint, pods: list[JobPod]
    ) -> None:
        self._record = record
        self._prepared = bool(checkpoint.state.get("round", {}).get("prepared"))
        self._work_lists = {task.name for task in job.tasks if job.lists_work(task)}
        self.tasks = {task.name: TaskCheckpoint() for task in job.tasks} | (checkpoint.tasks or {})
        """The checkpoint's, brought up to date by `sort`."""
        self._pods = [(pod, _launch(pod, record)) for pod in pods if pod.slot.task in self.tasks]
        if checkpoint.tasks is None:
            self._count_ended_work()

    def keep_work(self, newer: Checkpoint) -> None:
        """Work that was done stays done, although a restored record does not know of it."""
        for name in self._work_lists & (newer.tasks or {}).keys():
            task, done = self.tasks[name], (newer.tasks or {})[name]
            news = done.listed - task.succeeded - task.failed
            task.listed |= news
            task.unstored |= news
            task.succeeded |= done.succeeded - task.failed
            task.failed |= done.failed - task.succeeded

    def drop_undone_work(self, newer: Checkpoint) -> None:
        """A JobSet that has restarted since the backup runs its finished Jobs again."""
        for name in self._work_lists & (newer.tasks or {}).keys():
            task, done = self.tasks[name], (newer.tasks or {})[name]
            undone = (task.succeeded - done.succeeded) | (task.failed - done.failed)
            task.succeeded, task.failed = set(done.succeeded), set(done.failed)
            task.listed = (task.listed - undone) | (done.listed & undone)
            task.unstored = (task.unstored - undone) | (done.listed & undone)

    def discount_stopped(self, newer: Checkpoint) -> None:
        """A restored pod does not show that it was stopped, and may have exited with 0 at that."""
        tasks = newer.tasks or {}
        launches = _launch_counts(tasks)
        for pod, launch in self._pods:
            if launch.hook or pod.round != self._record.request.round or launch.task not in tasks:
                continue
            index, known, task = launch.index, tasks[launch.task], self.tasks[launch.task]
            launched = launches.get((launch.task, index), 0)
            counted = index in known.active or index in known.succeeded or index in known.failed
            if _number(launch) < launched or (_number(launch) == launched and not counted):
                task.active.discard(index)
                for indexes in task.launches.values():
                    indexes.discard(index)
                task.launches.setdefault(launched, set()).add(index)

    def sort(self) -> tuple[list[FoundPod], list[JobPod]]:
        """Returns the pods to follow, and the live pods to delete."""
        record = self._record
        if record.status.phase is Phase.STOPPING or not record.allocation.claimed:
            return [], [pod for pod, _ in self._pods if pod.alive]
        latest: dict[tuple[str | None, str, int], tuple[JobPod, Launch]] = {}
        for pod, launch in sorted(self._pods, key=lambda pair: _number(pair[1])):
            if pod.round == record.request.round:
                latest[launch.hook, launch.task, launch.index] = pod, launch
        launches = _launch_counts(self.tasks)
        found, kept = [], set()
        for pod, launch in latest.values():
            counts = self._counts(launch, launches.get((launch.task, launch.index), 0))
            if counts:
                kept.add(pod.uid)
            # A hook that has not been started is simply launched again, under the same name.
            if (counts or pod.alive) and not (launch.hook and launch.deferred):
                created = datetime.fromisoformat(pod.raw["metadata"]["creationTimestamp"])
                found.append(
                    FoundPod(
                        launch=launch,
                        number=_number(launch),
                        since=created.timestamp(),
                        restarts=pod.restarts,
                        stopping=not counts,
                    )
                )
        return found, [pod for pod, _ in self._pods if pod.alive and pod.uid not in kept]

    def results(self) -> list[PodResult]:
        """The rows that the checkpoint lists. One whose pod has gone has no details."""
        in_order = sorted(self._pods, key=lambda pair: (pair[0].round, _number(pair[1])))
        pods = {(launch.task, launch.index): pod for pod, launch in in_order if not launch.hook}
        rows = []
        for name, task in self.tasks.items():
            for index in sorted(task.listed):
                row = PodResult(task=name, index=index, pod="", succeeded=index in task.succeeded)
                if (pod := pods.get((name, index))) and not pod.alive:
                    row = result_of(pod, index).model_copy(update={"succeeded": row.succeeded})
                rows.append(row)
        return rows

    def _counts(self, launch: Launch, launched: int) -> bool:
        """Whether the checkpoint's workflow was following the pod, or has yet to hear of it."""
        if launch.hook:
            return launch.hook == "post" or not self._prepared
        task, number = self.tasks[launch.task], _number(launch)
        if launch.index in task.succeeded or launch.index in task.failed:
            return False
        return number > launched or (number == launched and launch.index in task.active)

    def _count_ended_work(self) -> None:
        """Pods that have done a piece of work are kept, whichever round they were of."""
        for pod, launch in self._pods:
            if launch.task in self._work_lists and pod.fate is Fate.SUCCEEDED and not launch.hook:
                self.tasks[launch.task].succeeded.add(launch.index)


def _launch_counts(tasks: Mapping[str, TaskCheckpoint]) -> dict[tuple[str, int], int]:
    return {
        (name, index): count
        for name, task in tasks.items()
        for count, indexes in task.launches.items()
        for index in indexes
    }


def _launch(pod: JobPod, record: JobRecord) -> Launch:
    labels = pod.raw["metadata"].get("labels") or {}
    hooks = (hook for hook in ("pre", "post") if labels.get("muster.sh/task") == f"{hook}-exec")
    index = labels.get("muster.sh/index", "")
    started = pod.place or (record.mode is not Mode.MUSTER and not pod.gated)
    return Launch(
        task=pod.slot.task,
        index=int(index) if index.isdecimal() else pod.slot.number,
        slot=pod.slot.number,
        suffix=read_suffix(pod.unique_name)[0],
        stable_name=pod.name != pod.unique_name or None,
        hook=next(hooks, None) if labels.get("muster.sh/task") != pod.slot.task else None,
        deferred=not started,
    )


def _number(launch: Launch) -> int:
    return read_suffix(launch.suffix)[1]
