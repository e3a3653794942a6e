"""What a job's record keeps of its workflow's state, and how to get the state back from it."""

from typing import Any

from activities.payloads import Checkpoint, Launch, PodObservation, Recorded, TaskCheckpoint
from muster.models.job import Job
from muster.models.status import Phase
from scheduler.compression import pack
from scheduler.protocol import ABANDONED, Mode
from workflows.batch_job.indexes import IndexTracker
from workflows.batch_job.round_pods import pod_suffix
from workflows.batch_job.state import Outcome, PodRun, TaskProgress, WorkflowState
from workflows.common.calls import EVENTS_PER_RUN

_LARGEST_BYTES = 96 * 1024
"""Room for the largest sweep, whichever of its elements fail."""
# The record has these in another form, or the pods show them, or they are this run's own affair.
_LEFT_OUT: dict[str, Any] = {
    **dict.fromkeys(("status", "ticket", "generation", "round_number", "pods_version"), True),
    **dict.fromkeys(("requeue_asked", "held_at", "recheck_asked", "cluster_restored"), True),
    "round": {"pods", "slots"},
    "tally": {
        **dict.fromkeys(("retries", "failure", "results", "unstored", "result_pages"), True),
        "tasks": {"__all__": {"succeeded", "failed", "launches"}},
    },
}
_LEFT_OUT_IF_LARGE = _LEFT_OUT | {
    "round": {"pods", "slots", "delayed"},
    "tally": _LEFT_OUT["tally"] | {"tasks": True},
}


def checkpoint_of(state: WorkflowState) -> str:
    """Packed. If the progress of its indexes is too large, the pods must tell that instead."""
    tasks = {name: _summary(progress) for name, progress in state.tally.tasks.items()}
    for run in state.round.pods.values():
        if not (run.stopping or run.launch.hook):
            tasks[run.launch.task].active.add(run.launch.index)
    for row in (*state.tally.results, *state.tally.unstored):
        tasks[row.task].listed.add(row.index)
    for row in state.tally.unstored:
        tasks[row.task].unstored.add(row.index)

    def packed(left_out: dict[str, Any], tasks: dict[str, TaskCheckpoint] | None) -> str:
        kept = state.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
        return pack(Checkpoint(state=kept, tasks=tasks))

    whole = packed(_LEFT_OUT, tasks)
    return whole if len(whole) <= _LARGEST_BYTES else packed(_LEFT_OUT_IF_LARGE, None)


def restored_state(job: Job, recorded: Recorded, mode: Mode) -> WorkflowState:
    """The state in which the record was last written, with the pods that there are now."""
    status, request = recorded.status, recorded.request
    stored = recorded.checkpoint.state or _implied_by_status(job, recorded)
    state = WorkflowState.model_validate({**stored, "status": status})
    state.round_number, state.pods_version = request.round, recorded.pods_version
    state.generation = request.revision // EVENTS_PER_RUN + 1
    state.tally.retries, state.tally.failure = status.retries, status.failure
    state.tally.results, state.tally.result_pages = recorded.results, recorded.result_pages
    for name, task in (recorded.checkpoint.tasks or {}).items():
        progress = state.tally.tasks.setdefault(name, TaskProgress())
        rows = (row for row in recorded.results if row.task == name)
        state.tally.unstored += (row for row in rows if row.index in task.unstored)
        progress.succeeded, progress.failed = task.succeeded, task.failed
        progress.launches = {i: n for n, indexes in task.launches.items() for i in sorted(indexes)}
    if status.reason == ABANDONED:  # The leader has begun to clear it.
        state.cancelled = status.message
        state.outcome = Outcome(phase=Phase.CANCELLED, reason=ABANDONED, message=status.message)
        state.step = "stopping"
    if state.step == "waiting" and recorded.claimed:
        state.step, state.preempted_at = "running", None
    if state.step == "running":
        wanted = {name: demand.slots for name, demand in (request.demand or {}).items()}
        state.round.slots = recorded.slots if mode is Mode.MUSTER else wanted
        _follow_pods(job, state, recorded)
    return state


def _summary(progress: TaskProgress) -> TaskCheckpoint:
    launches: dict[int, set[int]] = {}
    for index, count in progress.launches.items():
        launches.setdefault(count, set()).add(index)
    return TaskCheckpoint(succeeded=progress.succeeded, failed=progress.failed, launches=launches)


def _implied_by_status(job: Job, recorded: Recorded) -> dict[str, object]:
    """For a record without a checkpoint: it is new, or of release 0.1, or damaged."""
    status = recorded.status
    stopping = status.phase is Phase.STOPPING
    held_by_profile = job.hold and not (status.attempts or recorded.request.eligible)
    return {
        "step": "stopping" if stopping else "waiting",
        "outcome": Outcome(phase=Phase.QUEUED, reason=status.reason, message=status.message)
        if stopping
        else None,
        "round": {"running": status.phase is Phase.RUNNING},
        "held": status.reason in ("Held", "Aborted") or bool(held_by_profile and job.profile),
        "cancelled": status.message if status.reason == "Cancelled" else None,
        "dependencies_met": status.attempts > 0,
    }


def _follow_pods(job: Job, state: WorkflowState, recorded: Recorded) -> None:
    this_round, indexes = state.round, IndexTracker(job, state.tally, ())
    for pod in recorded.pods:
        launch, seen = pod.launch, PodObservation(restarts=pod.restarts)
        run = PodRun(launch=launch, since=pod.since, seen=seen, stopping=pod.stopping)
        this_round.pods[launch.unique_name(job.name)] = run
        if not launch.hook:
            launches = indexes.of(launch.task).launches
            launches[launch.index] = max(launches.get(launch.index, 0), pod.number)
    # A member that has vanished meanwhile must be missed, or its gang would run on without it.
    found = {(pod.launch.task, pod.launch.index) for pod in recorded.pods if not pod.launch.hook}
    for task in job.tasks:
        progress, stored = indexes.of(task.name), (recorded.checkpoint.tasks or {})[task.name]
        for index in sorted(stored.active - progress.succeeded - progress.failed):
            if not indexes.is_pool(task) and (task.name, index) not in found:
                suffix = pod_suffix(state.status.attempts, progress.launches.get(index, 1) - 1)
                launch = Launch(task=task.name, index=index, slot=index, suffix=suffix)
                launch.stable_name = job.stable_pod_names
                this_round.pods[launch.unique_name(job.name)] = PodRun(launch=launch, since=0)
    this_round.launched = this_round.launched or bool(recorded.pods)
    this_round.restarts = max(this_round.restarts, sum(pod.restarts for pod in recorded.pods))
    if this_round.clock_started_at is None and state.status.mode == Mode.MUSTER:
        this_round.clock_started_at = min((pod.since for pod in recorded.pods), default=None)
