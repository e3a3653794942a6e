"""The steps that end a round: stop its pods, then requeue or finish the job."""

from types import NoneType

from temporalio import workflow

from activities.payloads import LogInput, PreemptInput
from muster.models.status import RESULTS_CUT, Phase
from scheduler.protocol import EVICTION_REASONS
from workflows.batch_job.context import SAFETY_SECONDS, JobContext
from workflows.batch_job.state import Outcome, Round
from workflows.common import calls

_CAUSED_BY_A_POD = (
    "PodFailed",
    "PreExecFailed",
    "TaskFailed",
    "TooManyFailures",
    "RestartLimitExceeded",
    "DependencyNeverMet",
)


async def preempt(context: JobContext, outcome: Outcome) -> None:
    """Stop the round's pods, and wait until they have gone: attempts never overlap."""
    state = context.state
    if state.step != "stopping":
        alive = any(pod.seen.alive for pod in state.round.pods.values())
        admitted = state.step == "running"
        await _read_log_tail(context, outcome)
        if admitted and not alive and _ends_quietly(context, outcome):
            return
        state.step, state.round.pods = "stopping", {}
        if admitted:
            context.reporter.enter(Phase.STOPPING, outcome.reason, outcome.message)
        lists_work = any(map(context.job.lists_work, context.job.tasks))
        keep = outcome.phase.final or lists_work or state.ending is not None
        order = PreemptInput(report=context.report(), keep_ended=keep and not state.cancelled)
        await context.call_preempt(order, f"the gang: {outcome.reason}")
    pause = 5.0
    while (seen := await context.monitor()).lingering:
        if outcome.blames_pod and seen.dead_nodes and context.job.rerunnable is not False:
            _blame_node(context, outcome, seen.dead_nodes[0])
        pause = min(pause * 2, SAFETY_SECONDS)
        await context.sleep(workflow.time() + pause)


def _ends_quietly(context: JobContext, outcome: Outcome) -> bool:
    ended = outcome.phase in (Phase.SUCCEEDED, Phase.FAILED)
    return ended and not context.owes_epilogue(outcome)


def _blame_node(context: JobContext, outcome: Outcome, node: str) -> None:
    """Treat a pod's failure as the loss of a node, which uses no retry.

    Pods crash when a peer's node dies, well before Kubernetes reports that node as lost.
    """
    context.state.tally.retries -= outcome.used_retry
    context.state.tally.failure = None
    del context.state.tally.node_failures[-1:]
    if outcome.failed_pod and not context.ticket.legacy:
        context.gang.indexes.reopen(outcome.failed_pod.task, outcome.failed_pod.index)
    outcome.phase, outcome.reason, outcome.pause = Phase.QUEUED, "NodeLost", 0.0
    outcome.message, outcome.blames_pod = f"Node {node} was lost.", False


async def _read_log_tail(context: JobContext, outcome: Outcome) -> None:
    failure = context.state.tally.failure
    if outcome.phase is Phase.SUCCEEDED or context.state.ending:
        return
    if failure and not failure.log_tail:
        wanted = LogInput(ticket=context.ticket, pod=failure.pod, container=failure.container)
        failure.log_tail = await calls.local(
            "read_log_tail", wanted, str, "Keep the failed pod's log"
        )


async def requeue(context: JobContext, outcome: Outcome) -> None:
    state, now = context.state, workflow.time()
    if outcome.phase.final:
        state.ending, state.ending_at = outcome, now
        context.reporter.enter(Phase.QUEUED, "PostExec", "Its postExec pod waits for room.")
    elif not (outcome.phase is Phase.HELD and state.status.phase is Phase.HELD):
        context.reporter.enter(outcome.phase, outcome.reason, outcome.message)
    if outcome.reason in EVICTION_REASONS:
        state.status.preemptions += 1
        state.preempted_at = now
    if not state.ending:
        for task in context.job.tasks:
            context.gang.indexes.restart(task)
    state.tally.forget_round()
    if outcome.phase is Phase.HELD and state.eligible_since is not None:
        state.eligible_seconds += now - state.eligible_since
        state.eligible_since = None
    if outcome.phase is Phase.HELD:
        state.tally.active_since = None
    state.held = state.held or outcome.reason == "Aborted"
    state.tally.not_before, state.requeue_asked = now + outcome.pause, False
    state.step, state.outcome, state.round = "waiting", None, Round()
    state.round_number += 1
    context.gang = context.new_gang()
    report = context.report()
    await calls.local("requeue", report, NoneType, f"Back to the queue: {outcome.reason}")
    context.mark_stored(report)


async def finish(context: JobContext, outcome: Outcome) -> None:
    state = context.state
    omitted = context.reporter.status(context.gang).results_omitted
    if omitted or state.tally.result_pages.pages:
        await context.store_results(last=True)
    if omitted:
        context.reporter.warn(f"{RESULTS_CUT}: the other {omitted:,} are in the job's result pages")
    if state.ending and outcome.phase is not Phase.CANCELLED:
        if outcome.phase is Phase.FAILED:
            context.reporter.warn(f"postExec: {outcome.message}")
        outcome = state.ending
    if outcome.reason not in _CAUSED_BY_A_POD:
        state.tally.failure = None  # Any that is left caused a retry, and not this ending.
    message, failure = outcome.message, state.tally.failure
    if outcome.reason == "PodFailed" and failure and failure.pod not in message:
        code = failure.exit_code
        ending = "failed" if code is None else f"exited with code {code}"
        message += f" Pod {failure.pod} {ending}."
    context.reporter.enter(outcome.phase, outcome.reason, message)
    state.status.finished_at, state.round.pods = workflow.now(), {}
    state.status.run_id = workflow.info().run_id
    report = context.report()
    state.step = "finished"
    await calls.local("finish", report, NoneType, f"End as {outcome.phase}")
