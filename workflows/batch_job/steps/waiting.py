"""The steps of a job that has no room yet."""

from temporalio import workflow

from activities.payloads import Admitted, Queued, RehearsalInput
from muster.models.status import Phase
from scheduler.protocol import ADMITTED, WAITING, Mode
from workflows.batch_job import holds
from workflows.batch_job.context import DELETED, JobContext
from workflows.batch_job.state import Outcome
from workflows.common import calls

_LONGEST_REHEARSAL_PAUSE = 30.0


async def wait_for_admission(context: JobContext) -> Outcome | None:
    """Returns None once the gang is admitted."""
    state = context.state
    while True:
        signalled, context.woken = context.woken, False
        outcome = context.interruption() or context.drop_cancelled_elements()
        outcome = outcome or await holds.check_dependencies(context.job, state)
        if outcome:
            return outcome
        if state.tally.obstructed and workflow.time() >= state.tally.not_before:
            await _rehearse_start(context)
        if not _note_eligibility(context):
            if signalled and (await context.monitor()).deleted:
                state.cancelled = DELETED
        elif (signalled or context.ticket.mode is not Mode.MUSTER) and await admit_gang(context):
            return None
        if state.cancelled:
            continue
        await context.store_news()
        begin = context.job.begin_time.timestamp() if context.job.begin_time else 0
        await context.sleep(begin, state.tally.not_before)


async def _rehearse_start(context: JobContext) -> None:
    """Room that the job could not use is not taken for it, nor cleared."""
    tally = context.state.tally
    wanted = RehearsalInput(ticket=context.ticket, job=context.job.to_json())
    if await calls.local("rehearse_start", wanted, bool, "See whether its pods could start"):
        tally.obstructed, tally.setbacks = False, 0
    else:
        tally.setbacks += 1
        tally.not_before = workflow.time() + min(tally.setbacks, _LONGEST_REHEARSAL_PAUSE)


def _note_eligibility(context: JobContext) -> bool:
    state, status, now = context.state, context.state.status, workflow.time()
    hold = None if state.ending else holds.current_hold(context.job, state, now)
    if hold and not (state.held and status.reason == "Aborted"):
        context.reporter.enter(Phase.HELD, *hold)
    elif not hold and status.phase is Phase.HELD:
        context.reporter.enter(Phase.QUEUED, *WAITING)
    if not hold and state.eligible_since is None:
        state.eligible_since = now
    return context.eligible()


def start_admitted(context: JobContext, queued: Queued) -> None:
    """For a job whose record was created with its room claimed."""
    state = context.state
    assert queued.slots
    for field in ("phase", "reason", "message", "attempts", "timeline"):
        setattr(state.status, field, getattr(queued.status, field))
    state.step, state.round.slots = "running", queued.slots
    state.eligible_since, state.dependencies_met = workflow.time(), True
    stored = context.reporter.report(context.gang, eligible=True)
    context.reporter.stored(stored.request, queued.status)


async def admit_gang(context: JobContext) -> bool:
    """Claim what the scheduler offers, at the start of a round or to grow."""
    state, before = context.state, context.state.status
    if state.step == "waiting":
        state.status = before.model_copy(deep=True)
        state.status.attempts += not state.ending
        context.reporter.enter(Phase.ADMITTED, *ADMITTED)
    report = context.report()
    admitted = await calls.local("admit_gang", report, Admitted, "Claim any room that is offered")
    context.ticket.serial = report.request.serial if admitted.stored else context.ticket.serial
    if admitted.deleted:
        state.cancelled = DELETED
    if admitted.slots is None:
        state.status = before
        return False
    if state.step == "waiting":
        context.reporter.stored(report.request, report.status)
    state.step, state.round.slots = "running", admitted.slots
    if state.preempted_at is not None:
        state.preempted_seconds += workflow.time() - state.preempted_at
        state.preempted_at = None
    return True
