"""The step of a workflow that has parted from its record: it goes on from the record."""

from temporalio import workflow

from activities.payloads import Dependency, Recorded, Resumed, ResumeInput
from muster.models.job import Job
from muster.models.status import Phase
from scheduler.compression import unpack
from scheduler.protocol import ResultIndex
from workflows.batch_job.checkpoint import checkpoint_of, restored_state
from workflows.batch_job.context import JobContext
from workflows.batch_job.state import Outcome, Round, WorkflowState
from workflows.batch_job.steps import intake
from workflows.common import calls


async def resume(context: JobContext) -> None:
    """After a crash, a reset, a retry, or a restore of Temporal or etcd. Pods run on."""
    state = context.state
    # A worker that has lost the workflow to another gets past no timer, and so changes nothing.
    await workflow.sleep(0.2, summary="Go on from the job's record")
    asked = ResumeInput(
        ticket=context.ticket,
        owner=intake.this_owner(),
        job=context.job.to_json(),
        checkpoint=checkpoint_of(state),
        may_store_again=not (state.cancelled or state.status.phase.final),
        cluster_restored=state.cluster_restored,
        stopped_round=state.round_number - (state.step != "stopping"),
    )
    resumed = await calls.local("resume", asked, Resumed, "Read the job's record and pods")
    earlier = state.model_copy(deep=True)
    if resumed.recorded:
        recorded = Recorded.model_validate_json(unpack(resumed.recorded))
        context.ticket.uid = resumed.uid
        _adopt(context, recorded)
        if recorded.behind:
            _catch_up(context, earlier, recorded.stop_lost)
    else:
        await _store_again(context)
        _keep_verdict(state, earlier)
    state.cluster_restored = False
    context.gang, context.woken = context.new_gang(), True


def _adopt(context: JobContext, recorded: Recorded) -> None:
    """Only what its user has asked for outlasts the workflow's own state."""
    state, ticket = context.state, context.ticket
    if recorded.job:
        context.job = Job.model_validate(recorded.job)
    fresh = restored_state(context.job, recorded, ticket.mode)
    if recorded.behind or state.held_at == ticket.serial:
        fresh.held = state.held
    if recorded.behind:  # The jobs that it waited for may have gone with the restore.
        fresh.dependencies_met |= state.dependencies_met
        fresh.dependencies |= _ended_dependencies(state)
    fresh.status.workflow_id = workflow.info().workflow_id
    fresh.cancelled = fresh.cancelled or state.cancelled
    fresh.cancelled_elements |= state.cancelled_elements
    fresh.requeue_asked = state.requeue_asked and state.round_number == fresh.round_number
    fresh.generation = max(fresh.generation, state.generation)
    fresh.ticket, ticket.serial = ticket, recorded.request.serial
    # A pod may have gone since this workflow noted its result.
    known = (*state.tally.results, *state.tally.unstored)
    noted = {(row.task, row.index, row.succeeded): row for row in known}
    for rows in (fresh.tally.results, fresh.tally.unstored):
        rows[:] = [
            row if row.pod else noted.get((row.task, row.index, row.succeeded), row) for row in rows
        ]
    unannounced = fresh.status.started_at and not state.status.started_at
    vars(state).update(vars(fresh))
    context.reporter.stored(recorded.request, recorded.status)
    if unannounced:
        context.reporter.notify(context.job, "start")


def _catch_up(context: JobContext, earlier: WorkflowState, stop_lost: bool) -> None:
    """Put back what a restored etcd has forgotten, where the job would otherwise end wrongly."""
    state, started_at = context.state, earlier.status.started_at
    if stop_lost and state.tally.page_resets != earlier.tally.page_resets:
        state.tally.result_pages = ResultIndex()  # They hold the rows of runs that were undone.
    if started_at and not state.status.started_at and workflow.patched("keep-start"):
        state.status.started_at = started_at  # Or its pending limit would apply again.
    if state.ending:
        return
    if stop_lost and state.step == "running":
        _stop_again(context, earlier)
    _keep_verdict(state, earlier)


def _stop_again(context: JobContext, earlier: WorkflowState) -> None:
    """The record's round is over, so its clock is stopped and its tally is out of date."""
    _keep_tally(context.state, earlier)
    context.state.round.clock_started_at = None
    context.gang = context.new_gang()
    message = "Its pods had been stopped before Kubernetes was restored from an older backup."
    requeued = Outcome(phase=Phase.QUEUED, reason="Requeued", message=message)
    context.state.outcome = context.interruption() or requeued


async def _store_again(context: JobContext) -> None:
    """The job keeps its submit time and its finished work. Its pods went with its record."""
    state = context.state
    state.step, state.outcome, state.ending, state.round = "waiting", None, None, Round()
    state.round_number, state.pods_version = state.round_number + 1, 0
    context.gang = context.new_gang()
    for task in context.job.tasks:
        context.gang.indexes.restart(task)
    state.tally.forget_round()
    # The jobs that it waits for may be about to be stored again too.
    state.dependencies = _ended_dependencies(state)
    context.reporter.note("Kubernetes was restored from an older backup.", "StoredAgain")
    queued = await intake.queue(context.job, state, context.reporter)
    if not queued.owned:
        raise calls.RecordEnded(None)
    queued.ticket.edition = context.ticket.edition
    context.ticket = state.ticket = queued.ticket


def _ended_dependencies(state: WorkflowState) -> dict[str, Dependency]:
    return {key: job for key, job in state.dependencies.items() if job.phase and job.phase.final}


def _keep_verdict(state: WorkflowState, earlier: WorkflowState) -> None:
    """A job that has succeeded or failed does not run again because etcd has forgotten it."""
    verdict = earlier.ending or earlier.outcome
    if verdict is None or verdict.phase not in (Phase.SUCCEEDED, Phase.FAILED):
        return
    state.outcome = verdict
    state.step = "stopping" if state.step == "stopping" else "running"
    # Nor does it forget the run that led there, on which its postExec depends.
    for field in ("attempts", "preemptions", "started_at", "timeline"):
        setattr(state.status, field, getattr(earlier.status, field))
    _keep_tally(state, earlier)


def _keep_tally(state: WorkflowState, earlier: WorkflowState) -> None:
    if earlier.tally.result_pages.pages == state.tally.result_pages.pages:
        state.tally = earlier.tally
    else:  # Pages went with the restore, and their rows have been listed anew.
        for field in ("retries", "failure", "active_since"):
            setattr(state.tally, field, getattr(earlier.tally, field))
