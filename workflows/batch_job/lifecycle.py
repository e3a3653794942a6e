"""A job's life: queue, admit gang, bind, monitor, preempt, requeue, finish."""

from workflows.batch_job.context import JobContext
from workflows.batch_job.steps.running import bind_and_monitor
from workflows.batch_job.steps.stopping import finish, preempt, requeue
from workflows.batch_job.steps.waiting import wait_for_admission


async def live(run: JobContext) -> None:
    """Take a queued job to its end, one round at a time.

    Each step can be entered afresh from the state, which is how continue-as-new resumes.
    """
    state = run.state
    while state.step != "finished":
        if state.step == "waiting":
            state.outcome = await wait_for_admission(run)
        if state.outcome is None:
            state.outcome = await bind_and_monitor(run)
        await preempt(run, state.outcome)
        if state.outcome.phase.final and not run.owes_epilogue(state.outcome):
            await finish(run, state.outcome)
        else:
            await requeue(run, state.outcome)
