"""A job's life: queue, admit gang, bind, monitor, preempt, requeue, finish."""

from activities.payloads import UNKNOWN_SERIAL
from workflows.batch_job.context import JobContext
from workflows.batch_job.steps.resuming import resume
from workflows.batch_job.steps.running import bind_and_monitor
from workflows.batch_job.steps.stopping import finish, preempt, requeue
from workflows.batch_job.steps.waiting import wait_for_admission
from workflows.common.calls import OutOfStep


async def live(context: JobContext) -> None:
    """Take a queued job to its end, one round at a time.

    Each step can be entered afresh from the state, which is how continue-as-new resumes, and how
    a workflow goes on from a record that it has parted from.
    """
    if context.ticket.serial == UNKNOWN_SERIAL:
        await resume(context)
    while context.state.step != "finished":
        try:
            await _round(context)
        except OutOfStep:
            await resume(context)


async def _round(context: JobContext) -> None:
    state = context.state
    if state.step == "waiting":
        state.outcome = await wait_for_admission(context)
    if state.outcome is None:
        state.outcome = await bind_and_monitor(context)
    await preempt(context, state.outcome)
    if state.outcome.phase.final and not context.owes_epilogue(state.outcome):
        await finish(context, state.outcome)
    else:
        await requeue(context, state.outcome)
