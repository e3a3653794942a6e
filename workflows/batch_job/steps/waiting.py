"""The steps of a job that has no room yet."""

from temporalio import workflow

from activities.payloads import Admitted
from muster.models.status import Phase
from scheduler.protocol import WAITING, Mode
from workflows.batch_job import holds
from workflows.batch_job.context import DELETED, JobContext
from workflows.batch_job.state import Outcome
from workflows.common import calls


async def wait_for_admission(run: JobContext) -> Outcome | None:
    """Returns None once the gang is admitted."""
    state = run.state
    while True:
        signalled, run.woken = run.woken, False
        outcome = run.interruption() or await holds.check_dependencies(run.job, state)
        if outcome:
            return outcome
        if not _note_eligibility(run):
            if signalled and (await run.monitor()).deleted:
                state.cancelled = DELETED
        elif (signalled or run.ticket.mode is not Mode.MUSTER) and await admit_gang(run):
            return None
        if state.cancelled:
            continue
        await run.store_news()
        begin = run.job.begin_time.timestamp() if run.job.begin_time else 0
        await run.sleep(begin, state.tally.not_before)


def _note_eligibility(run: JobContext) -> bool:
    state, status, now = run.state, run.state.status, workflow.time()
    hold = None if state.ending else holds.current_hold(run.job, state, now)
    if hold and not (state.held and status.reason == "Aborted"):
        run.reporter.enter(Phase.HELD, *hold)
    elif not hold and status.phase is Phase.HELD:
        run.reporter.enter(Phase.QUEUED, *WAITING)
    if not hold and state.eligible_since is None:
        state.eligible_since = now
    return run.eligible()


async def admit_gang(run: JobContext) -> bool:
    """Claim what the scheduler offers, at the start of a round or to grow."""
    state, before = run.state, run.state.status
    if state.step == "waiting":
        state.status = before.model_copy(deep=True)
        state.status.attempts += not state.ending
        run.reporter.enter(Phase.ADMITTED, "Admitted", "Its pods are starting.")
    report = run.report()
    admitted = await calls.local("admit_gang", report, Admitted, "Claim any room that is offered")
    if admitted.deleted:
        state.cancelled = DELETED
    if admitted.slots is None:
        state.status = before
        return False
    if state.step == "waiting":
        run.reporter.stored(report.request, report.status)
    state.step, state.round.slots = "running", admitted.slots
    if state.preempted_at is not None:
        state.preempted_seconds += workflow.time() - state.preempted_at
        state.preempted_at = None
    return True
