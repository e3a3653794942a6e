"""What keeps a job out of the queue: its user, its begin time, or the jobs that it waits for."""

from activities.payloads import Dependencies, Dependency, DependencyInput
from muster.models import dependencies
from muster.models.dependencies import Truth
from muster.models.job import Job
from muster.models.status import Phase
from scheduler.protocol import RESUMED, Resumption
from workflows.batch_job.state import Outcome, WorkflowState
from workflows.common import calls

_NAMED_IN_MESSAGE = 5
_AS_RESUMED: dict[Resumption | None, Phase] = {
    Resumption.SUCCEEDED: Phase.SUCCEEDED,
    Resumption.POSSIBLE: Phase.RUNNING,
}


def current_hold(job: Job, state: WorkflowState, now: float) -> tuple[str, str] | None:
    """The reason and message of the first thing that holds the job."""
    if state.held:
        return "Held", "Held until it is released."
    if job.begin_time and now < job.begin_time.timestamp():
        return "BeginTime", f"Held until its begin time, {job.begin_time.isoformat()}."
    if job.depends_on and not state.dependencies_met:
        return "Dependency", f"Waits for {job.depends_on}. {_standing(state)}".strip()
    return None


async def check_dependencies(job: Job, state: WorkflowState) -> Outcome | None:
    """Look the awaited jobs up. Returns the job's failure if it can never start."""
    if state.dependencies_met or not job.depends_on:
        return None
    assert state.ticket
    condition = dependencies.parse(job.depends_on)
    asked = DependencyInput(ticket=state.ticket, jobs=sorted(condition.jobs(job.namespace)))
    found = await calls.local("read_dependencies", asked, Dependencies, "Check its dependencies")
    # A job's end is remembered past its TTL, until its name runs again.
    deleted = Dependency(progress=Phase.CANCELLED, phase=Phase.CANCELLED)
    for key, seen in state.dependencies.items():
        if seen.resumption is Resumption.POSSIBLE:
            seen.resumption = None  # It stays so only if the sweep is found again.
        elif seen.resumption is Resumption.SUCCEEDED and found.jobs[key].uid == seen.uid:
            found.jobs[key] = seen
    gone = {
        key: seen if _ended(seen) else deleted
        for key, seen in state.dependencies.items()
        if seen.phase and not (key in found.jobs and found.jobs[key].phase)
    }
    state.dependencies = found.jobs | gone
    states = {
        key: dependencies.DependencyState(seen.phase, seen.started, seen.exit_code)
        for key, seen in state.dependencies.items()
        if seen.phase
    }
    verdict = condition.evaluate(states, job.namespace)
    if verdict is not Truth.MET:
        resumed = {
            key: dependencies.DependencyState(_AS_RESUMED[seen.resumption], seen.started)
            for key, seen in state.dependencies.items()
            if seen.resumption in _AS_RESUMED
        }
        hoped = condition.evaluate(states | resumed, job.namespace)
        verdict = max(verdict, hoped, key=lambda truth: truth.value)
    if verdict is Truth.MET:
        state.dependencies_met, state.dependencies = True, {}
    elif verdict is Truth.NEVER:
        message = f"Its dependency {job.depends_on} can no longer be met. {_standing(state)}"
        return Outcome(phase=Phase.FAILED, reason="DependencyNeverMet", message=message)
    elif found.cycle:
        message = f"These jobs wait only for each other: {', '.join(found.cycle)}."
        return Outcome(phase=Phase.FAILED, reason="DependencyCycle", message=message)
    return None


def awaited_progress(state: WorkflowState) -> dict[str, str]:
    """What the leader is to watch for this job."""
    seen = state.dependencies.items()
    resumable = {
        key + RESUMED: job.resumption.value
        for key, job in seen
        if job.resumption is Resumption.POSSIBLE
    }
    return {key: job.progress for key, job in seen if not _ended(job)} | resumable


def outlasted_runs(state: WorkflowState) -> dict[str, str]:
    """The ended jobs whose names the leader is to watch for a new run."""
    return {key: seen.uid for key, seen in state.dependencies.items() if seen.uid and _ended(seen)}


def _ended(job: Dependency) -> bool:
    return bool(job.phase and job.phase.final)


def _standing(state: WorkflowState) -> str:
    words = {"Missing": "has not been submitted", "Waiting": "has not started"}
    jobs = sorted(state.dependencies.items(), key=lambda item: item[1].phase is Phase.SUCCEEDED)
    parts = [
        f"{key} {words.get(job.progress, f'has {job.progress.lower()}')}".replace(
            "has cancelled", "was cancelled"
        )
        + ", and `muster rerun --failed` can resume it" * (job.resumption is Resumption.POSSIBLE)
        for key, job in jobs[:_NAMED_IN_MESSAGE]
    ]
    if len(jobs) > _NAMED_IN_MESSAGE:
        parts.append(f"and {len(jobs) - _NAMED_IN_MESSAGE} more")
    return f"Now {'; '.join(parts)}." if parts else ""
